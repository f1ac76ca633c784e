"""State over HTTP, and a model's format."""

import pytest

from bittrue.formats import read_model
from bittrue.formats.tflite.writer import write_tflite
from bittrue_service.wire.response_schemas import ModelMetadata
from support.harness.server import assert_refused, serving
from support.models.graphs import weighing_model, write_repository
from support.models.stateful import add_count, loop_model, streaming_model

INFER = "/v2/models/stream/infer"
UNIT = {"scale": 1.0, "zero_point": 0}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    files = {
        "stream.tflite": streaming_model(),
        "loop.tflite": loop_model(add_count),
        "weigh.circle": write_tflite(read_model(weighing_model())[0], circle=True),
    }
    with serving(write_repository(tmp_path_factory.mktemp("stateful"), files)) as client:
        yield client


def rows(name, *data, datatype="INT8"):
    return {"name": name, "datatype": datatype, "shape": [len(data), len(data[0])], "data": data}


def results(reply):
    return {each["name"]: each["data"] for each in reply.json()["outputs"]}


def test_metadata(client):
    described = client.get("/v2/models/stream").json()
    ModelMetadata.model_validate(described)
    assert [each["name"] for each in described["inputs"] + described["outputs"]] == ["x", "y"]
    past = {"name": "past", "datatype": "INT8", "shape": [-1, 2], "quantization": UNIT}
    assert (described["states"], described["platform"]) == ([past], "tflite_flatbuffer")
    stateless = client.get("/v2/models/weigh").json()
    assert "states" not in stateless and stateless["platform"] == "circle_flatbuffer"


def test_state_goes_to_the_client_and_back(client):
    asked = [{"name": "y"}, {"name": "past"}]
    first = client.post(INFER, json={"inputs": [rows("x", [1], [2])], "outputs": asked})
    assert results(first) == {"y": [22, 25], "past": [7, 1, 7, 2]}
    second = client.post(INFER, json={"inputs": [first.json()["outputs"][1], rows("x", [0], [0])]})
    assert results(second) == {"y": [9, 11]}
    assert results(client.post(INFER, json={"inputs": [rows("x", [1])]})) == {"y": [22]}


def test_state_in_floats(client):
    inputs = [rows("x", [0]), rows("past", [1.2, 2.9], datatype="FP32")]
    asked = [{"name": "past", "parameters": {"dequantize": True}}]
    assert results(client.post(INFER, json={"inputs": inputs, "outputs": asked})) == {
        "past": [3, 0]
    }


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([rows("x", [0]), rows("past", [1, 2], [3, 4])], "state 'past' has shape [2, 2]"),
        ([rows("x", [0]), rows("past", [1, 2], datatype="INT16")], "has datatype INT16"),
        ([rows("past", [1, 2])], "missing input 'x'"),
    ],
)
def test_wrong_state(client, inputs, message):
    assert_refused(client.post(INFER, json={"inputs": inputs}), 400, message)


def test_an_endless_loop_is_over_the_limit(client):
    counts = {"datatype": "INT32", "shape": [1], "data": [-1]}
    body = {"inputs": [counts | {"name": name} for name in ("count", "value")]}
    assert_refused(client.post("/v2/models/loop/infer", json=body), 413, "65,536 iterations")
