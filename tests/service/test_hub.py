"""Hugging Face folders, and hf:// against a hub of our own on loopback."""

import hashlib
import json
import logging
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import onnx
import pytest

import bittrue
from bittrue_service.repository import hub
from bittrue_service.repository.layout import find_models
from support.harness.server import Server, assert_refused, serving
from support.models.graphs import GraphBuilder, weighing_request, write_repository
from support.models.text import encoder_model, hub_files

COMMIT = "c0ffee" + "0" * 34


class Hub(BaseHTTPRequestHandler):
    """It has one repository, owner/tiny, with one revision, v2."""

    def do_GET(self):
        path, files, body = self.path.partition("?")[0], self.server.files, None
        if re.fullmatch(rf"/api/models/owner/tiny/revision/(v2|{COMMIT})", path):
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "owner/tiny", "sha": COMMIT, "siblings": siblings}).encode()
        elif path.startswith("/api/models/owner/tiny/tree/"):
            tree = [
                {"type": "file", "path": name, "size": len(x), "oid": hashlib.sha1(x).hexdigest()}
                for name, x in files.items()
            ]
            body = json.dumps(tree).encode()
        elif match := re.fullmatch(rf"/owner/tiny/resolve/{COMMIT}/(.+)", path):
            body = files[match[1]]
            self.server.fetched.add(match[1])
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(body or b"").hexdigest()}"')
        self.end_headers()
        self.wfile.write(body if body and self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def mock(tmp_path):
    """The quantized model keeps its weights in a second file."""
    root = write_repository(tmp_path / "hub", hub_files() | {"model.safetensors": "large"})
    model, path = onnx.load_from_string(encoder_model()), root / "onnx/model_quantized.onnx"
    options = {"location": f"{path.name}_data", "size_threshold": 100}
    onnx.save(model, path, save_as_external_data=True, **options)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        found = (x for x in root.rglob("*") if x.is_file())
        server.files = {x.relative_to(root).as_posix(): x.read_bytes() for x in found}
        server.fetched = set()
        server.env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "*"}
        server.env |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def embeds(client, name):
    return client.post("/v1/embeddings", json={"model": name, "input": "cat"}).status_code == 200


@pytest.mark.slow
def test_a_download_and_then_a_restart_without_the_hub(mock):
    with Server("hf://owner/tiny@v2", "--model-control", env=mock.env) as server:
        assert all(embeds(server.until_ready().http, name) for name in ("tiny", "owner/tiny"))
        assert any("and not onnx/model.onnx" in line["message"] for line in server.log)
        named = server.http.post("/v2/repository/models/hf:%2F%2Fowner%2Fother/load")
        assert named.status_code == 404
    assert mock.fetched == mock.files.keys() - {"onnx/model.onnx", "model.safetensors"}
    source, offline = "hf://owner/tiny@v2/onnx/model_quantized.onnx", {"HF_HUB_OFFLINE": "1"}
    with Server(source, "--model-name=mine", env=mock.env | offline) as server:
        assert embeds(server.until_ready().http, "mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "fragment"),
    [
        ("hf://owner/tiny@v3", "cannot download hf://owner/tiny@v3"),
        ("hf://owner/tiny@v2/other.onnx", "the repository has"),
    ],
)
def test_a_source_that_is_not_there(mock, source, fragment):
    command = sys.executable, "-m", "bittrue_service", "serve", source, "--port=0"
    env = os.environ | mock.env | {"COLUMNS": "500"}
    ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 2 and fragment in ended.stderr


def test_a_source_is_checked_before_anything_is_fetched(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(bittrue.InvalidInput, match="OWNER/REPO"):
        hub.download(Path("hf://tiny"))
    with pytest.raises(bittrue.Unsupported, match=r"bittrue\[hub\]"):
        hub.download(Path("hf://owner/tiny"))


def test_a_classifiers_labels_come_from_its_config_json(tmp_path):
    g = GraphBuilder()
    model = g.model(g.node("Relu", [g.input("x", (1, 2))], "logits", (1, 2)))
    files = {"m/model.tflite": model, "m/config.json": '{"id2label": {"1": "yes", "0": "no"}}'}
    body = weighing_request(
        [1, 2], outputs=[{"name": "logits", "parameters": {"classification": 2}}]
    )
    with serving(write_repository(tmp_path, files)) as client:
        reply = client.post("/v2/models/m/infer", json=body).json()
    assert reply["outputs"][0]["data"] == ["2:1:yes", "1:0:no"]


def test_a_local_folder_has_its_own_name_and_its_old_one(tmp_path, caplog):
    caplog.set_level(logging.INFO, "bittrue")
    files = hub_files("mini/") | {"mini/onnx/model.onnx": encoder_model()}
    with serving(write_repository(tmp_path, files) / "mini") as client:
        names = [each["name"] for each in client.post("/v2/repository/index").json()]
        assert names == ["mini", "onnx"]
        assert embeds(client, "mini") and embeds(client, "onnx")
        assert client.post("/v1/embeddings", json={"input": "cat"}).json()["model"] == "mini"
        assert_refused(client.get("/v2/models/other"), 404, "'mini'")
    assert "serving model_quantized.onnx, and not onnx/model.onnx" in caplog.text


@pytest.mark.parametrize(
    ("files", "root", "expected"),
    [
        ("onnx/model.onnx onnx/model_fp16.onnx", "a", "a: onnx/model.onnx"),
        ("onnx/model.onnx onnx/model_q4.onnx onnx/model_int8.onnx", "", "a: onnx/model_int8.onnx"),
        ("onnx/model_O3.onnx onnx/model_quint8_avx2.onnx", "a", "a: onnx/model_quint8_avx2.onnx"),
        ("model.onnx model_quantized.onnx", "", "a: model.onnx"),
        ("model.tflite model_int8.tflite", "", "a: model.tflite"),
        ("net.tflite onnx/model_int8.onnx", "", "a: net.tflite"),
        ("model_fp16.onnx model_quantized.onnx", "", "a: model_quantized.onnx"),
        ("onnx/model.onnx onnx/model_int8.onnx", "a/onnx/model.onnx", "a: onnx/model.onnx"),
    ],
)
def test_which_file_is_taken(tmp_path, files, root, expected):
    write_repository(tmp_path / "a", dict.fromkeys([*files.split(), "config.json"], ""))
    (source,) = find_models(tmp_path / root)
    assert f"{source.name}: {source.file.relative_to(tmp_path / 'a')}" == expected
    assert source.side_file("config.json") == tmp_path / "a/config.json"


@pytest.mark.parametrize(
    ("expected", "lone"),
    [
        ({"a": "onnx/model_int8.onnx", "onnx": "onnx/model.onnx"}, "onnx"),
        ({"a": "model_int8.onnx", "model": "model.onnx", "model_int8": "model_int8.onnx"}, "a"),
        ({"a": "onnx/model_int8.onnx", "model": "model.onnx"}, "a"),
    ],
)
def test_a_folders_name_takes_no_file_from_another_name(tmp_path, expected, lone):
    files = [*expected.values(), "config.json", "1_Pooling/config.json"]
    root = write_repository(tmp_path / "a", dict.fromkeys(files, ""))
    assert {x.name: x.file.relative_to(root).as_posix() for x in find_models(root)} == expected
    assert [x.file for x in find_models(root, "mine")] == [root / expected[lone]]


def test_onnx_is_an_alias_where_it_means_the_same_file(tmp_path):
    files = hub_files("mini/")
    del files["mini/onnx/model.onnx"]
    with serving(write_repository(tmp_path, files) / "mini") as client:
        assert client.get("/v2/models/onnx").json()["name"] == "mini"
