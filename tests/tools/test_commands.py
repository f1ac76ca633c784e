import json
import os
import pty
import re
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from bittrue import Quantization
from support.harness.command import CHAIN_NAMES, invoke, refusal, report
from support.models.graphs import GraphBuilder

COMMAND = sys.executable, "-m", "bittrue_service"


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("inspect {}", 0),
        ("run {} --seed 3 --dequantize", 0),
        ("trace {} -p xnnpack --backend reference", 0),
        ("verify {} dumps", 0),
        ("verify {} probabilities=wrong.bin --seed 0", 1),
        ("compare {} --against litert", 0),
        ("ops", 0),
        ("ops Softmax", 0),
        ("vectors Add -n 2", 0),
    ],
)
def test_a_file_and_a_server_give_the_same(models, server, line, code):
    remote = "--url", server.url, "--api-key", "secret"
    invoke("trace", "digits", "-o", "dumps", *remote)
    Path("wrong.bin").write_bytes(bytes(10))
    here = [str(models / "digits") if x == "{}" else x for x in line.split()]
    there = [*line.format("digits").split(), *remote]

    def steady(document):
        for each in (*document.get("nodes", ()), *document.get("tensors", ())):
            each.pop("seconds" if "op" in each else "index", None)
        return document

    assert steady(report(*here, code=code)) == steady(report(*there, code=code))
    drawn = invoke(*there, code=code)
    assert drawn.stdout.count("\n") > 2 and drawn.stderr == ""


def test_inspect(models):
    # A route of the protocol has that name too.
    graph = report("inspect", shutil.copy(models / "chain.tflite", "stats.tflite"))
    assert [x["op"] for x in graph["nodes"]] == ["FullyConnected", "Add", "FullyConnected"]
    assert [(x["name"], x["shape"]) for x in graph["outputs"]] == [(CHAIN_NAMES[2], [-1, 1])]
    printed = invoke("inspect", models / "chain.tflite", "--tensors").stdout
    assert re.search(r"^ +3 +computed +int8 \[1, 2\] +scale 1, zero 0 +net/twice$", printed, re.M)


def test_classes_labels_and_real_values(models):
    Path("x.json").write_text('{"a": [1, 9, 5, 9], "b": [1, 1, 1, 1]}')
    run = "run", models / "pair", "x.json", "--backend", "reference"
    assert report(*run, "--dequantize", "-o", "y.npz")["top"] == []
    assert np.load("y.npz")["gap"].tolist() == [[[0, 4], [2, 4]]]
    assert "one score for each class" in refusal(*run, "--labels", models / "pair/labels.txt")
    Path("x.json").write_text("[1, 9, 9, -5]")
    Path("labels.txt").write_bytes("background\r\na\r\n[b]é\r\nc\r\nd\r\n".encode("utf-16"))
    run = "run", models / "echo_int16.tflite", "x.json", "--labels", "labels.txt", "--top", 3
    classes = report(*run)["top"][0]["classes"]
    assert [(x["label"], x["score"]) for x in classes] == [("[b]é", 9), ("c", 9), ("a", 1)]
    assert "[b]é" in invoke(*run).stdout
    Path("labels.txt").write_text("a\nb")
    assert "2 labels, but there are 4 classes" in refusal(*run)


def test_compare_finds_where_two_profiles_part():
    # A quarter of 1 is 1 when rounded twice, as LiteRT does, and 0 in XNNPACK's floats.
    g = GraphBuilder()
    x = g.input("x", (1, 1, 1, 1))
    fours = {"quantization": Quantization(4.0)}
    y = g.node(
        "Conv2D", [x, g.constant([[[[1]]]]), g.constant([0], "int32")], "y", (1,) * 4, **fours
    )
    Path("m.tflite").write_bytes(g.model(y))
    Path("x.bin").write_bytes(b"\x01")
    compare = "compare", "m.tflite", "x.bin", "--against", "xnnpack"
    (example,) = report(*compare, code=1)["nodes"][0]["tensors"][0]["examples"]
    assert (example["expected"], example["actual"]) == (1, 0)
    assert re.search(r"0 +Conv2D +differs +1/1 +1 +1 +y", invoke(*compare, code=1).stdout)


def test_bench_counts_what_the_server_saw(models, server):
    def served():
        key = {"Authorization": "Bearer secret"}
        (counts,) = server.http.get("/v2/models/chain/stats", headers=key).json()["model_stats"]
        return counts["inference_count"]

    before, flags = served(), ("--seconds", 0.2, "--batch", 3, "--concurrency", 2)
    result = report("bench", "chain", "--url", server.url, "--api-key", "secret", *flags)
    warm_ups = 3
    assert served() - before == 3 * (result["requests"] + warm_ups)
    assert result["samples_per_second"] == 3 * result["requests"] / result["seconds"]
    assert 0 < result["model_ms"] < result["latency_ms"]["max"]
    assert "2 at a time" in invoke("bench", models / "chain.tflite", *flags).stdout
    assert "does not take batches" in refusal("bench", models / "echo_bool.tflite", *flags)


def test_a_servers_settings_do_not_bind_a_local_file(models, monkeypatch):
    for name, value in {"MAX_ELEMENTS": "1", "PORT": "tcp://x", "API_KEY": "key"}.items():
        monkeypatch.setenv(f"BITTRUE_{name}", value)
    # More than a server takes by default.
    Path("x.bin").write_bytes(bytes(65 * 2**20))
    run = "run", models / "echo_uint64.tflite", "x.bin", "--top", 0, "--backend", "reference"
    assert report(*run, "-o", "y.bin")["outputs"][0]["shape"] == [65 * 2**17]


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ("inspect gone.tflite", "gone.tflite': No such file"),
        ("inspect {}/broken.tflite", "failed to load"),
        ("inspect {}", "models; name one"),
        ("inspect .", "holds no model"),
        ("inspect {}/weigh --model-version 7", "no version"),
        ("inspect {}/weigh --url localhost", "name on the server"),
        ("run {}/weigh -p nobody", "nobody"),
        ("run {}/weigh --raw", "--raw needs a folder"),
        ("run {}/weigh -o y.csv", "must be a folder, or one of"),
        ("trace {}/chain.tflite -o all.npy", "holds one tensor"),
        ("trace {}/chain.tflite --tensor 1", "tensor1 or node1"),
        ("verify {}/chain.tflite", "give a model and its dumps"),
        ("verify {}/chain.tflite gone", "'gone': No such file"),
        ("compare {}/chain.tflite", "--against"),
        ("ops Conv", "Conv2D"),
        ("ops -p nobody", "litert"),
    ],
)
def test_bad_usage_exits_2(models, line, fragment):
    assert fragment in refusal(*(word.format(models) for word in line.split()))


def test_an_unusable_server_exits_3(server, monkeypatch):
    assert "API key" in refusal("ops", "--url", server.url, code=3)
    monkeypatch.setenv("BITTRUE_API_KEY", "secret")
    assert "unknown model" in refusal("inspect", "nothing", "--url", server.url)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "no answer" in refusal(
            "ops", "--url", f"127.0.0.1:{closed.getsockname()[1]}", code=3
        )


def test_a_crash_cannot_pass_for_a_mismatch(monkeypatch):
    monkeypatch.setattr("bittrue_service.cli.target.Server.connect", lambda _: 1 / 0)
    assert "ZeroDivisionError" in invoke("ops", code=4).stderr


def test_progress_goes_to_a_terminal_and_never_into_the_json(models):
    ours, theirs = pty.openpty()
    command = *COMMAND, "run", models / "chain.tflite", "--json"
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
        assert json.load(process.stdout)["model_name"] == "chain"
    os.close(ours)
    assert b"Loading chain" in shown


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "ops"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
