"""The page's files as the server gives them. No browser is needed."""

import re
import sys
import zipfile

import pytest

from support.harness.server import assert_refused, serving
from support.programs import output_of
from support.public_models import ROOT

WEB = ROOT / "service/bittrue_service/web"
FILES = {path.relative_to(WEB).as_posix(): path for path in WEB.rglob("*.*")}


@pytest.fixture(scope="module")
def locked():
    with serving(api_key="secret") as client:
        yield client


def test_every_file_is_served_without_the_key(locked):
    for name, path in FILES.items():
        response = locked.get("/" if name == "index.html" else f"/web/{name}")
        assert response.content == path.read_bytes(), name
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and not re.search(r"unsafe|\*|:", policy)


@pytest.mark.parametrize("path", ["/v2", "/web", "/web/missing.js", "/web/%2e%2e/app.py"])
def test_nothing_else_is(locked, path):
    assert_refused(locked.get(path), 401)
    if path != "/v2":
        assert_refused(locked.get(path, headers={"Authorization": "Bearer secret"}), 404)


def test_an_unchanged_file_is_not_sent_again(locked):
    tag = {"If-None-Match": locked.get("/web/main.js").headers["ETag"]}
    assert locked.get("/web/main.js", headers=tag).status_code == 304
    assert locked.get("/", headers=tag).status_code == 200


def test_the_wheel_has_them_all(tmp_path):
    output_of(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        for name, path in FILES.items():
            assert wheel.read(f"bittrue_service/web/{name}") == path.read_bytes()
