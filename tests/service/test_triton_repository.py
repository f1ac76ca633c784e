"""Triton's config.pbtxt, folders that hold no model, and polling."""

import logging
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bittrue.runtime.thread_pool import WorkerPool
from bittrue_service.repository.layout import find_models
from bittrue_service.repository.polling import Poller
from bittrue_service.repository.store import Repository
from support.harness.command import report
from support.harness.server import assert_refused, serving, wait_for
from support.models.graphs import (
    echo_model,
    pair_model,
    weighing_model,
    weighing_request,
    write_repository,
)
from support.programs import output_of
from support.public_models import model_bytes, shared

VERSIONS = {f"m/{n}/model.tflite": weighing_model((n, 0)) for n in (1, 2, 10)}


def infer(client, *rows, model="m", **fields):
    return client.post(f"/v2/models/{model}/infer", json=weighing_request(*rows, **fields))


def answer(client, model="m"):
    response = infer(client, [1, 2], model=model)
    return response.is_success and response.json()["outputs"][0]["data"][0]


def index(client):
    return {x["name"]: x["reason"] for x in client.post("/v2/repository/index").json()}


def warnings_in(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("", [1, 2, 10]),
        ("version_policy: { all: {} }", [1, 2, 10]),
        ("version_policy { latest { num_versions: 2 } }", [2, 10]),
        ("version_policy { latest {} }", [10]),
        ("version_policy: { specific: { versions: [1, 2] } }  # pinned", [1, 2]),
    ],
)
@pytest.mark.parametrize("root", ["", "m"])
def test_version_policy(tmp_path, policy, expected, root):
    write_repository(tmp_path, {**VERSIONS, "m/config.pbtxt": policy})
    assert sorted(int(x.version) for x in find_models(tmp_path / root)) == expected


def test_the_fields_that_are_honoured_and_one_warning_for_the_rest(tmp_path, caplog):
    config = """
        name: "m"  platform: "tensorflow_lite"  max_batch_size: 2
        default_model_filename: "best.bin"
        version_policy: { specific: { versions: [1, 2] } }
        input [{ name: "x" data_type: TYPE_INT8 dims: [2] reshape { shape: [2] } }]
        output [{ name: "sum" data_type: TYPE_INT8 dims: [1] label_filename: "Names.txt" }]
        instance_group [{ count: 2 kind: KIND_GPU }]
        dynamic_batching { preferred_batch_size: [2] }
        from_the_future { on: true }
    """
    files = {**VERSIONS, "m/config.pbtxt": config, "m/Names.txt": "only", "m/labels.txt": "other"}
    files |= {f"m/{n}/best.bin": weighing_model((n, 10)) for n in (1, 2, 10)}
    with serving(write_repository(tmp_path, files)) as client:
        top = [{"name": "y", "parameters": {"classification": 1}}]
        assert infer(client, [1, 2], outputs=top).json()["outputs"][0]["data"] == ["22:0:only"]
        assert_refused(infer(client, [1, 2], model="m/versions/10"), 404, "no version")
        assert_refused(infer(client, *[[1, 2]] * 3), 413, "max_batch_size")
        assert client.get("/v2/models/m/config").json()["max_batch_size"] == 2
    (warning,) = warnings_in(caplog)
    named = warning.partition(": ")[2].split(", ")
    assert {"instance_group", "dynamic_batching.preferred_batch_size"} == {*named[:2]}
    assert "from_the_future" in named[2]


def test_each_output_has_its_own_labels(tmp_path, caplog):
    config = """output [{ name: "total" label_filename: "four.txt" },
                        { name: "gap" label_filename: "three.txt" }]"""
    files = {"m/1/model.tflite": pair_model(), "m/config.pbtxt": config}
    write_repository(tmp_path, files | {"m/four.txt": "a\nb\nc\nd", "m/three.txt": "x\ny\nz"})
    tensor = {"datatype": "INT8", "shape": [1, 2, 2]}
    inputs = [tensor | {"name": "a", "data": [1, 9, 1, 1]}, tensor | {"name": "b", "data": [1] * 4}]
    outputs = [{"name": name, "parameters": {"classification": 1}} for name in ("total", "gap")]
    with serving(tmp_path) as client:
        reply = client.post("/v2/models/m/infer", json={"inputs": inputs, "outputs": outputs})
    assert [each["data"] for each in reply.json()["outputs"]] == [["9:1:b"], ["9:1:y"]]
    assert warnings_in(caplog) == ["3 labels do not fit their output, 'gap'"]


def test_a_detectors_labels_get_no_warning(tmp_path, caplog):
    labels = shared("data/images/coco_labels.txt").read_bytes()
    files = {"model.tflite": model_bytes("ssd_mobilenet_v1_uint8"), "labels.txt": labels}
    write_repository(tmp_path, files | {"config.toml": "backend = 'reference'"})
    with serving(tmp_path, model_name="m") as client:
        assert (index(client), warnings_in(caplog)) == ({"m": ""}, [])


def test_config_toml_wins(tmp_path):
    files = {"m/config.pbtxt": "max_batch_size: 2", "m/config.toml": "max_batch_size = 3"}
    with serving(write_repository(tmp_path, VERSIONS | files)) as client:
        assert [infer(client, *[[1, 2]] * n).status_code for n in (3, 4)] == [200, 413]


def test_a_batch_size_of_zero_keeps_the_first_axis_in_the_dims(tmp_path):
    config = 'max_batch_size: 0 input { name: "x" data_type: TYPE_INT8 dims: [-1, 2] }'
    with serving(write_repository(tmp_path, {**VERSIONS, "m/config.pbtxt": config})) as client:
        reported = client.get("/v2/models/m/config").json()
        assert (reported["max_batch_size"], reported["input"][0]["dims"]) == (0, [-1, 2])
        top = [{"name": "y", "parameters": {"classification": 1}}]
        assert infer(client, [1, 2], outputs=top).json()["outputs"][0]["shape"] == [1]


@pytest.mark.parametrize(("delay", "requests"), [(50_000_000, 3), (20_000, 1)])
def test_the_queue_delay_holds_requests_until_a_batch_is_full(tmp_path, delay, requests):
    config = f"max_batch_size: 3 dynamic_batching {{ max_queue_delay_microseconds: {delay} }}"
    write_repository(tmp_path, {"m/1/model.tflite": weighing_model(), "m/config.pbtxt": config})
    with serving(tmp_path) as client, ThreadPoolExecutor(3) as callers:
        if requests > 1:
            impatient = infer(client, [1, 2], parameters={"timeout": 2000})
            assert_refused(impatient, 503, "timeout")
        replies = callers.map(lambda n: infer(client, [n, 1]).json(), range(requests))
        assert [x["outputs"][0]["data"] for x in replies] == [[3 * n + 4] for n in range(requests)]
        (statistics,) = client.get("/v2/models/m/stats").json()["model_stats"]
        assert (statistics["execution_count"], statistics["inference_count"]) == (1, requests)
        assert requests > 1 or statistics["inference_stats"]["queue"]["ns"] > 15e6
        assert client.service.scheduler.bytes_held == client.service.scheduler.waiting == 0


def test_what_cannot_be_served_is_listed_with_its_reason(tmp_path):
    broken = {
        "chain": ('platform: "ensemble" ensemble_scheduling { step [] }', "an ensemble"),
        "program": ('backend: "python"', "its backend is 'python'"),
        "syntax": ("max_batch_size: many", "config.pbtxt: 1:17"),
        "negative": ("max_batch_size: -1", "config.pbtxt: max_batch_size is -1"),
        "pinned": ("version_policy { specific { versions: 7 } }", "version_policy"),
        "renamed": ('default_model_filename: "../1/model.tflite"', "default_model_filename"),
        "labels": ('output { name: "y" label_filename: "../m/secret" }', "is missing"),
    }
    files = {"m/1/model.tflite": weighing_model(), "m/secret": "", "torch/1/model.pt": ""}
    files |= {"lost+found/1/model.tflite": "", ".cache/model.tflite": ""}
    for name, (config, _) in broken.items():
        files |= {f"{name}/config.pbtxt": config, f"{name}/1/model.tflite": weighing_model()}
    with serving(write_repository(tmp_path, files)) as client:
        reasons = index(client)
        assert reasons.keys() == {"m", "torch", *broken}
        assert "only model.pt" in reasons["torch"]
        for name, (_, reason) in broken.items():
            assert reason in reasons[name]
            assert_refused(infer(client, [1, 2], model=name), 400, reason)
        assert answer(client) == 11


@pytest.mark.parametrize("layout", ["model.tflite", "1/model.tflite", "net.tflite", "a/net.tflite"])
def test_stray_folders_do_not_stop_a_lone_model(tmp_path, monkeypatch, layout):
    files = {layout: weighing_model(), "lost+found/x": "", "private/x": "", "assets/notes.md": ""}
    listing = Path.iterdir

    def as_a_user(folder):
        if folder.name in ("private", "lost+found"):
            raise PermissionError(13, "Permission denied", str(folder))
        return listing(folder)

    monkeypatch.setattr(Path, "iterdir", as_a_user)
    with serving(write_repository(tmp_path, files), model_name="m") as client:
        assert (answer(client), index(client)) == (11, {"m": ""})


@pytest.mark.parametrize(
    ("labels", "best", "warns"),
    [("background\na\nb\nc", "b", False), ("background\na\nb", "a", False), ("a\nb", "b", True)],
)
def test_a_background_line_is_skipped_if_the_model_lacks_it(tmp_path, caplog, labels, best, warns):
    files = {"m/model.tflite": echo_model("int32", 3), "m/labels.txt": labels}
    tensor = {"name": "x", "datatype": "INT32", "shape": [3], "data": [1, 9, 2]}
    body = {"inputs": [tensor], "outputs": [{"name": "y", "parameters": {"classification": 1}}]}
    with serving(write_repository(tmp_path, files)) as client:
        reply = client.post("/v2/models/m/infer", json=body).json()
    assert reply["outputs"][0]["data"] == [f"9:1:{best}"]
    assert warnings_in(caplog) == ["2 labels fit no output: 'y' [3]"] * warns


def test_a_poll_waits_until_a_file_has_stopped_changing(tmp_path, caplog):
    write_repository(tmp_path, {"m/1/model.tflite": weighing_model(), "n.tflite": weighing_model()})
    repository = Repository(tmp_path, None, WorkerPool(1))
    poller = Poller(repository)
    repository.load_all()
    untouched, content = repository.entry("n", None).served, weighing_model((5, 6))

    def after_a_poll():
        poller.poll()
        return repository.entry("m", None).require().default.run({"x": [[1, 2]]})["y"].item()

    for size in (10, 100, 200):
        write_repository(tmp_path, {"m/2/model.tflite": content[:size]})
        assert after_a_poll() == 11
    assert not warnings_in(caplog)
    # The copy stalls. One attempt fails, and the old version goes on.
    assert [after_a_poll() for _ in range(3)] == [11] * 3
    assert len(warnings_in(caplog)) == 1
    write_repository(tmp_path, {"m/2/model.tflite": content})
    assert [after_a_poll(), after_a_poll()] == [11, 17]
    write_repository(tmp_path, {"m/config.pbtxt": "version_policy { specific { versions: 1 } }"})
    assert [after_a_poll(), after_a_poll()] == [17, 11]
    assert repository.entry("n", None).served is untouched


def test_a_lone_file_is_not_reloaded_for_its_neighbours(tmp_path):
    write_repository(tmp_path, {"m.tflite": weighing_model()})
    repository = Repository(tmp_path / "m.tflite", None, WorkerPool(1))
    poller = Poller(repository)
    repository.load_all()
    for name, is_kept in (("server.log", True), ("labels.txt", False)):
        before = repository.entry("m", None).served
        write_repository(tmp_path, {name: "text"})
        assert poller.poll() == poller.poll() == []
        assert (repository.entry("m", None).served is before) == is_kept


@pytest.mark.slow
def test_polling_follows_the_folder(tmp_path):
    with serving(tmp_path, poll=0.02) as client:
        write_repository(tmp_path, {"m/model.tflite": weighing_model()})
        wait_for(lambda: answer(client) == 11, "the new model")
        file = tmp_path / "m/model.tflite"
        before = file.stat()
        # As `cp -p` leaves it: the same size and time.
        file.write_bytes(weighing_model((5, 6)))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        wait_for(lambda: answer(client) == 17, "the changed model")
        shutil.rmtree(tmp_path / "m")
        wait_for(lambda: not index(client), "the model to go")


@pytest.mark.slow
def test_config_pbtxt_needs_no_extra(tmp_path):
    write_repository(tmp_path, {**VERSIONS, "m/config.pbtxt": "version_policy { latest {} }"})
    script = (
        "import sys; sys.modules['grpc'] = None; from pathlib import Path\n"
        "from bittrue_service.repository.layout import find_models\n"
        "print(*(each.version for each in find_models(Path(sys.argv[1]))))"
    )
    assert output_of(sys.executable, "-c", script, tmp_path).split() == ["10"]


def test_side_files_in_an_unknown_encoding_are_read_whole(tmp_path):
    comment = "# 設定、モデル。\n".encode("shift_jis")
    files = {
        "m/config.toml": comment + b"max_batch_size = 3",
        "m/config.pbtxt": comment + b"version_policy { specific { versions: 2 } }",
        "m/labels.txt": b"only\x81",
    }
    with serving(write_repository(tmp_path, VERSIONS | files)) as client:
        assert client.get("/v2/models/m/config").json()["max_batch_size"] == 3
        top = [{"name": "y", "parameters": {"classification": 1}}]
        assert infer(client, [1, 2], outputs=top).json()["outputs"][0]["data"] == ["2:0:only\x81"]


@pytest.mark.parametrize(
    ("batch", "sides", "sent", "received", "dims"),
    [
        (0, ("[2] reshape { shape: [1, 2] }", "[1] reshape { shape: [1, 1] }"), [2], [1], [2]),
        (
            4,
            ("[2, 1] reshape { shape: 2 }", "[1, 1] reshape { shape: 1 }"),
            [1, 2, 1],
            [1] * 3,
            [2, 1],
        ),
    ],
)
def test_clients_see_the_dims_of_a_reshape(tmp_path, caplog, batch, sides, sent, received, dims):
    config = 'max_batch_size: {} input {{ name: "x" dims: {} }} output {{ name: "y" dims: {} }}'
    files = {"m/1/model.tflite": weighing_model(), "m/config.pbtxt": config.format(batch, *sides)}
    with serving(write_repository(tmp_path, files)) as client:
        for shape in (sent, [1, 2]):
            body = {"inputs": [{"name": "x", "datatype": "INT8", "shape": shape, "data": [1, 2]}]}
            (output,) = client.post("/v2/models/m/infer", json=body).json()["outputs"]
            assert (output["shape"], output["data"]) == (received, [11])
            assert client.post("/v2/models/m/trace", json=body).status_code == 200
        assert client.get("/v2/models/m/config").json()["input"][0]["dims"] == dims
        assert client.get("/v2/models/m").json()["inputs"][0]["shape"] == [-1] * bool(batch) + dims
    assert report("run", tmp_path / "m")["outputs"][0]["shape"] == received
    assert not warnings_in(caplog)


def test_listed_tensors_that_the_model_contradicts_get_a_warning(tmp_path, caplog):
    config = """input [{ name: "other" }, { name: "x" data_type: TYPE_FP32 }]
                output { name: "y" dims: 3 reshape { shape: [1, 1] } }"""
    files = {"m/1/model.tflite": weighing_model(), "m/config.pbtxt": config}
    with serving(write_repository(tmp_path, files)) as client:
        assert answer(client) == 11
    name, datatype, reshape = warnings_in(caplog)
    assert "'other'" in name and "FP32, but the model's is INT8" in datatype
    assert "'y' has a reshape with no effect" in reshape


def test_a_version_policy_in_a_load_gets_a_warning(tmp_path, caplog):
    body = {"parameters": {"config": '{"version_policy": {"latest": {}}}'}}
    with serving(write_repository(tmp_path, VERSIONS), model_control=True) as client:
        assert client.post("/v2/repository/models/m/load", json=body).status_code == 200
    assert warnings_in(caplog) == ["version_policy has no effect in a load's config"]
