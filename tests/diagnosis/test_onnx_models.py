"""An ONNX file's tensors are NCHW views of ours, and the routes speak only of the file's."""

import numpy as np
import pytest

from support.case import assert_same
from support.harness.diagnosing import answer, post, traced, with_status
from support.harness.server import assert_refused, serving
from support.models import onnx_models
from support.models.graphs import write_repository


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    model = onnx_models.quantized(onnx_models.residual(), folder, "QOperator")
    # The layouts are the same on either backend, and this one compiles nothing.
    files = {
        "net/model.onnx": model.SerializeToString(),
        "net/config.toml": 'backend = "reference"',
    }
    inputs = onnx_models.feeds_for(model, 0)
    with serving(write_repository(folder / "repository", files)) as client:
        yield client, inputs, onnx_models.inner_tensors(model, inputs)


def test_the_real_runtimes_tensors_match(rig):
    client, inputs, real = rig
    graph, ours = answer(client.get("/v2/models/net/graph")), traced(client, "net", inputs)
    listed = {each["name"]: each for each in graph["tensors"]}
    assert len(listed) == len(graph["tensors"])
    assert {name for name, each in listed.items() if each["kind"] == "computed"} == ours.keys()
    assert all(
        name in listed for x in graph["nodes"] for name in x["inputs"] + x["outputs"] if name
    )
    for name, values in real.items():
        assert_same(ours[name], values, name)
        assert listed[name]["shape"] == list(values.shape)
    verdict = answer(post(client, "net/verify", inputs, real))
    assert verdict["match"] and "onnxruntime" in verdict["explained_by"]
    internal = next(name for name, each in listed.items() if each["kind"] == "internal")
    assert_refused(post(client, "net/trace", inputs, [{"name": internal}]), 400, "internal")


def test_a_wrong_element_is_found_in_the_files_layout(rig):
    client, inputs, real = rig
    graph = answer(client.get("/v2/models/net/graph"))
    convolutions = [node for node in graph["nodes"] if "Conv" in node["op"]][:2]
    assert convolutions
    for node in convolutions:
        name = node["outputs"][0]
        wrong = real[name].copy()
        wrong[0, 3, 1, 2] ^= np.uint8(1)
        verdict = answer(post(client, "net/verify", inputs, real | {name: wrong}))
        assert with_status(verdict, "faulty") == [node["index"]]
        (example,) = verdict["nodes"][node["index"]]["tensors"][0]["examples"]
        assert example["index"] == [0, 3, 1, 2]
