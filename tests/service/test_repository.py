"""Finding, loading, reloading and unloading models."""

import base64
import gc
import weakref

import pytest

import bittrue
from bittrue_service.repository.layout import find_models
from support.harness.server import assert_refused, serving
from support.models.graphs import pair_model, weighing_model, weighing_request, write_repository

MODEL = weighing_model()


def states(client):
    index = client.post("/v2/repository/index").json()
    return {f"{x['name']}/{x['version']}": (x["state"], x["reason"]) for x in index}


def answer(client, model="m"):
    response = client.post(f"/v2/models/{model}/infer", json=weighing_request([1, 2]))
    assert response.status_code == 200, response.text
    return response.json()["outputs"][0]["data"][0]


@pytest.mark.parametrize(
    ("files", "root", "expected"),
    [
        (
            "a.tflite b/model.tflite c/1/model.tflite c/10/model.tflite D.TFLITE e/net.tflite",
            "",
            "D/1 a/1 b/1 c/1 c/10 e/1",
        ),
        ("a.tflite notes.txt ._a.tflite .git/model.tflite __MACOSX/a.tflite a/x.bin", "", "a/1"),
        ("a/model.tflite a/old.tflite", "", "a/1"),
        ("a/model.tflite", "a", "a/1"),
        ("a/model.tflite", "a/model.tflite", "a/1"),
        ("a/2/model.tflite a/3/model.tflite", "a", "a/2 a/3"),
        ("a/2/model.tflite", "a/2/model.tflite", "a/2"),
        ("a/2/model.tflite", "a/2", "a/2"),
        ("net.v2.tflite other.tflite", "net.v2.tflite", "net.v2/1"),
        ("model.tflite other.tflite", "", "model/1 other/1"),
    ],
)
def test_layouts(tmp_path, files, root, expected):
    write_repository(tmp_path, dict.fromkeys(files.split(), b""))
    assert [f"{x.name}/{x.version}" for x in find_models(tmp_path / root)] == expected.split()


@pytest.mark.parametrize(
    ("files", "root"),
    [
        ("m.tflite n.tflite config.toml", ""),
        ("m/1/model.tflite m/1/config.toml", ""),
        ("m/model.tflite m/Config.TOML", ""),
        ("m/1/model.tflite m/config.toml", "m/1"),
        ("x/3/m.tflite x/config.toml", "x/3/m.tflite"),
    ],
)
def test_a_config_is_found_where_people_put_it(tmp_path, files, root):
    contents = {x: MODEL if x.endswith("lite") else "profile = 'xnnpack'" for x in files.split()}
    with serving(write_repository(tmp_path, contents) / root, model_control=True) as client:
        for reload in ({}, {"config": '{"max_batch_size": 8, "backend": "onnxruntime"}'}):
            assert load(client, **reload).status_code == 200
            reply = client.post("/v2/models/m/infer", json=weighing_request([1, 2])).json()
            assert reply["parameters"]["profile"] == "xnnpack"
        assert_refused(load(client, config='{"profil": "litert"}'), 400, "'profile'?")


def test_a_link_that_was_there_at_start_up_can_be_reloaded(tmp_path):
    write_repository(tmp_path, {"store/a.tflite": MODEL, "models/notes.txt": ""})
    (tmp_path / "models/m.tflite").symlink_to(tmp_path / "store/a.tflite")
    with serving(tmp_path / "models", model_control=True) as client:
        assert (load(client).status_code, answer(client)) == (200, 11)


def test_a_missing_repository_is_an_error(tmp_path):
    with pytest.raises(bittrue.InvalidInput, match=r"nowhere.*No such file"):
        find_models(tmp_path / "nowhere")


def test_a_lone_model_takes_the_name_that_it_is_given(tmp_path):
    write_repository(tmp_path, {"model.tflite": MODEL})
    with serving(tmp_path, model_name="mine") as client:
        assert answer(client, "mine") == answer(client, "model") == 11


def test_models_that_fail_are_reported_and_the_others_serve(tmp_path):
    files = {
        "m.tflite": MODEL,
        "cut.tflite": MODEL[:90],
        "lfs.tflite": "version https://git-lfs.github.com/spec/v1\n",
        "twice.tflite": MODEL,
        "twice/model.tflite": MODEL,
        **{f"{name}/model.tflite": MODEL for name in ("typo", "syntax", "profile", "lacking")},
        "typo/config.toml": "profil = 'litert'",
        "syntax/config.toml": "profile = litert",
        "profile/config.toml": "profile = 'tpu'",
        "lacking/config.toml": "profile = 'neurun'",
    }
    reasons = {
        "cut": "truncated",
        "lfs": "Git LFS",
        "twice": "keep one",
        "typo": "config.toml: profil is not a known field",
        "syntax": "config.toml: Invalid value (at line 1",
        "profile": "unknown profile 'tpu'",
        "lacking": "FullyConnected",
    }
    with serving(write_repository(tmp_path, files)) as client:
        assert answer(client) == 11
        assert client.get("/v2/health/ready").status_code == 200
        assert client.get("/v2/models/m/ready").json() == {"name": "m", "ready": True}
        assert len(client.post("/v2/repository/index", json={"ready": True}).json()) == 1
        for name, reason in reasons.items():
            state, reported = states(client)[f"{name}/1"]
            assert state == "UNAVAILABLE" and reason in reported
            ready = client.get(f"/v2/models/{name}/ready")
            assert (ready.status_code, ready.json()["ready"]) == (503, False)
            assert reason in ready.json()["error"]
            status = 501 if name == "lacking" else 400
            assert_refused(client.post(f"/v2/models/{name}/infer"), status, name, reason)


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [
        ("utf-8", "\n"),
        ("utf-8-sig", "\r\n"),
        ("utf-16", "\r\n"),
        ("cp1252", "\r\n"),
        ("utf-8", "\r"),
    ],
)
def test_sidecars_as_editors_save_them(tmp_path, encoding, newline):
    def saved(*lines):
        return newline.join(lines).encode(encoding)

    files = {
        "m/model.tflite": MODEL,
        "m/labels.txt": saved("café ", ""),
        "m/config.toml": saved("# é", 'profile = "XNNPACK"', 'backend = "reference"'),
    }
    body = weighing_request([1, 2], outputs=[{"name": "y", "parameters": {"classification": 1}}])
    with serving(write_repository(tmp_path, files)) as client:
        reply = client.post("/v2/models/m/infer", json=body).json()
    assert reply["parameters"] == {"profile": "xnnpack", "backend": "reference"}
    assert reply["outputs"][0]["data"] == ["11:0:café"]


@pytest.mark.parametrize("action", ["load", "unload"])
def test_control_is_off_by_default(client, action):
    assert_refused(client.post(f"/v2/repository/models/weigh/{action}"), 403, "--model-control")


@pytest.fixture
def controlled(tmp_path):
    root = write_repository(tmp_path / "models", {"m/model.tflite": MODEL, "n.tflite": MODEL})
    with serving(root, model_control=True) as client:
        client.root = root
        yield client


def load(client, name="m", **parameters):
    return client.post(f"/v2/repository/models/{name}/load", json={"parameters": parameters})


def test_a_reload_swaps_the_model_and_a_failed_one_keeps_it(controlled):
    write_repository(controlled.root, {"m/model.tflite": weighing_model((5, 6))})
    assert answer(controlled) == 11
    assert load(controlled).status_code == 200
    assert answer(controlled) == 17
    write_repository(controlled.root, {"m/model.tflite": MODEL, "m/2/model.tflite": MODEL[:50]})
    assert_refused(load(controlled), 400, "truncated", "still serves")
    assert answer(controlled) == 17


def test_a_new_model_can_be_loaded(controlled):
    assert_refused(load(controlled, "new"), 404, "'new'")
    write_repository(controlled.root, {"new.tflite": weighing_model((1, 1))})
    assert states(controlled)["new/1"] == ("UNAVAILABLE", "not loaded")
    assert load(controlled, "new").status_code == 200
    assert answer(controlled, "new") == 3


def test_an_unload_frees_the_model(controlled):
    answer(controlled)
    executor = weakref.ref(controlled.service.repository.entry("m", None).served.default)
    assert controlled.post("/v2/repository/models/m/unload").status_code == 200
    gc.collect()
    assert executor() is None
    assert states(controlled)["m/1"] == ("UNAVAILABLE", "unloaded")
    assert_refused(controlled.post("/v2/models/m/infer"), 404, "unloaded")
    assert load(controlled).status_code == 200
    assert answer(controlled) == 11


def test_loading_never_leaves_the_repository(controlled, tmp_path):
    write_repository(tmp_path, {"outside/model.tflite": MODEL, "outside/secret": "text"})
    for name in ("%2e%2e", "..%2Foutside", "..%5Coutside", "%00"):
        assert load(controlled, name).status_code == 404
    (controlled.root / "link").symlink_to(tmp_path / "outside")
    assert_refused(load(controlled, "link"), 400, "outside the repository")
    (controlled.root / "m/labels.txt").symlink_to(tmp_path / "outside/secret")
    assert_refused(load(controlled), 400, "outside the repository")
    upload = {"config": "{}", "file:../../x.tflite": base64.b64encode(MODEL).decode()}
    assert_refused(load(controlled, **upload), 400, "file:1/model.tflite")


def test_an_upload_is_served_from_memory(controlled):
    before = sorted(controlled.root.rglob("*"))
    files = {"file:7/model.tflite": base64.b64encode(pair_model()).decode()}
    assert_refused(load(controlled, "up", **files), 400, "'config'")
    assert_refused(load(controlled, "up", config="[]", **files), 400, "'config'")
    assert load(controlled, "up", config='{"max_batch_size": 3}', **files).status_code == 200
    assert controlled.get("/v2/models/up/versions/7/config").json()["max_batch_size"] == 3
    assert sorted(controlled.root.rglob("*")) == before
    controlled.post("/v2/repository/models/up/unload")
    assert list(states(controlled)) == ["m/1", "n/1"]
