#!/usr/bin/env bash
# Builds the image with buildah, and runs it as the manifests do: as its own user, with no
# capabilities and a read-only root. It needs buildah, runc and root.
#
#   scripts/check_image.sh [OPTIONS OF `buildah build`]    such as --build-arg BASE=my/python
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
name=bittrue-check-$$
clean_up() {
    runc --root "$work/runc" delete --force "$name" 2>/dev/null || true
    buildah rm "$name" >/dev/null 2>&1 || true
    buildah rmi "$name" >/dev/null 2>&1 || true
    rm -rf "$work"
}
trap clean_up EXIT

# Only Docker's format has a health check.
buildah build --format docker --network host --file deploy/Dockerfile --tag "$name" "$@" .
buildah from --quiet --pull=never --name "$name" "$name" >/dev/null
buildah inspect --type image "$name" >"$work/image.json"
root=$(buildah mount "$name")

# buildah cannot make a root read-only, so runc runs the container. Its network is its own loopback.
runc spec --bundle "$work"
python3 - "$work" "$root" <<'PYTHON'
import json, pathlib, sys

work, root = pathlib.Path(sys.argv[1]), sys.argv[2]
image = json.loads((work / "image.json").read_text())["Docker"]["config"]
spec = json.loads((work / "config.json").read_text())
user, group = map(int, image["User"].split(":"))
spec["root"] = {"path": root, "readonly": True}
spec["process"] |= {
    "terminal": False,
    "user": {"uid": user, "gid": group},
    "args": image["Entrypoint"] + image["Cmd"] + ["--strict-readiness"],
    "env": image["Env"],
    "capabilities": {},
}
cache = {"destination": "/var/cache/bittrue", "type": "tmpfs", "source": "tmpfs"}
spec["mounts"].append(cache | {"options": [f"uid={user}", "mode=700"]})
(work / "config.json").write_text(json.dumps(spec))
(work / "health").write_text("\n".join(image["Healthcheck"]["Test"][1:]))
PYTHON
mapfile -t health <"$work/health"

runc --root "$work/runc" run --bundle "$work" "$name" </dev/null &
server=$! tries=0
inside() { runc --root "$work/runc" exec "$name" "$@"; }

until inside "${health[@]}" 2>/dev/null; do
    kill -0 "$server"
    ((++tries < 120)) || { echo "the health check never passed" >&2; exit 1; }
    sleep 1
done

inside python3 - <<PYTHON
import base64, glob, os
import httpx

assert os.getuid() == 10001 and os.statvfs("/").f_flag & os.ST_RDONLY
photo = base64.b64decode("$(base64 -w0 docs/images/seven.png)")
url = "http://127.0.0.1:8000/v2/models/digits/infer?classification=1"
reply = httpx.post(url, content=photo, headers={"Content-Type": "image/png"}).json()
assert reply["outputs"][0]["data"] == ["127:7:seven"], reply
assert glob.glob("/var/cache/bittrue/*/*.code"), "no code was cached"
PYTHON

runc --root "$work/runc" kill "$name" TERM
wait "$server"
echo "The image is healthy, answers with a read-only root, and exits 0 on SIGTERM."
