"""A model's other signatures over HTTP, gRPC and the command line."""

import json

import numpy as np
import pytest
import tritonclient.grpc as triton

from bittrue_service.wire.response_schemas import ModelMetadata
from service.test_grpc import started
from support.harness.command import invoke, refusal, report
from support.harness.server import assert_refused, serving
from support.models.graphs import signed_model, weighing_request, write_repository

MODEL = "/v2/models/signed"
TWICE = {"name": "twice", "datatype": "INT8", "shape": [2], "data": [3, -4]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    files = {
        "signed.tflite": signed_model(),
        "chosen/model.tflite": signed_model(),
        "chosen/config.toml": 'signature = "twice"',
    }
    return write_repository(tmp_path_factory.mktemp("signed"), files)


@pytest.fixture(scope="module")
def client(root):
    with serving(root) as client:
        yield client


def body(signature, **parameters):
    return {"inputs": [TWICE], "parameters": {"signature": signature, **parameters}}


def values(response):
    return response.json()["outputs"][0]["data"]


def test_requests(client):
    for route in ("infer", "infer", "trace"):
        assert values(client.post(f"{MODEL}/{route}", json=body("twice"))) == [6, -8]
    assert values(client.post(f"{MODEL}/infer", json=weighing_request([1, 2]))) == [11]
    other = client.post(f"{MODEL}/infer", json=body("twice", backend="reference"))
    assert (values(other), other.json()["parameters"]["backend"]) == ([6, -8], "reference")


def test_a_configured_default(client):
    assert values(client.post("/v2/models/chosen/infer", json={"inputs": [TWICE]})) == [6, -8]
    first = weighing_request([1, 2], parameters={"signature": "serving_default"})
    assert values(client.post("/v2/models/chosen/infer", json=first)) == [11]


def test_refusals(client):
    for signature, status, message in (
        (None, 400, "belongs to the signature 'twice'"),
        ("thrice", 400, "unknown signature 'thrice'"),
        ("broken", 501, "signature 'broken' does not serve"),
    ):
        assert_refused(client.post(f"{MODEL}/infer", json=body(signature)), status, message)


def test_descriptions(client):
    described = ModelMetadata.model_validate(client.get(MODEL).json())
    twice, broken = described.signatures
    assert (described.signature, twice.name) == ("serving_default", "twice")
    assert (twice.inputs[0].name, twice.inputs[0].shape) == ("twice_in:0", [-1])
    assert "Softmax" in broken.error
    assert client.get(f"{MODEL}?signature=twice").json()["inputs"][0]["name"] == "twice_in:0"
    assert client.get(f"{MODEL}/graph?signature=twice").json()["nodes"][0]["op"] == "Add"


def test_the_command_line(root, tmp_path):
    file, x = root / "signed.tflite", tmp_path / "x.npy"
    np.save(x, np.int8([1, 2, 3]))
    assert report("run", file, x, "--signature", "twice")["outputs"][0]["data"] == [2, 4, 6]
    assert "belongs to the signature 'twice'" in refusal("run", file, f"twice={x}")
    assert "--signature: twice, broken" in invoke("inspect", file).stdout
    assert "unknown signature 'thrice'" in refusal("inspect", file, "--signature", "thrice")


@pytest.mark.slow
def test_grpc_and_a_remote_command(root):
    with started(root) as server:
        x = triton.InferInput("twice", [2], "INT8").set_data_from_numpy(np.int8([3, -4]))
        result = server.client.infer("signed", [x], parameters={"signature": "twice"})
        assert result.as_numpy("twice_out:0").tolist() == [6, -8]
        listed = server.client.get_model_config("signed").config.parameters["signatures"]
        assert json.loads(listed.string_value) == ["twice", "broken"]
        graph = report("inspect", "signed", "--url", server.url, "--signature", "twice")
        assert (graph["nodes"][0]["op"], graph["inputs"][0]["name"]) == ("Add", "twice_in:0")
