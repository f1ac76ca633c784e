"""The routes of single operators."""

import copy
import json

import numpy as np
import pytest

from bittrue.ops import built_in_operators
from support.harness.server import assert_refused, split_binary, with_binary
from support.public_models import shared

DTYPES = {"INT8": "i1", "INT32": "<i4", "FP32": "<f4"}


def operand(data, shape=None, datatype="INT8", **quantization):
    fields = {"datatype": datatype, "shape": shape or [len(data)], "data": data}
    return fields | {"quantization": {"scale": 1.0, **quantization}}


def rescaling(**fields):
    """A 1x1 convolution that divides by four: each runtime rounds it its own way."""
    return {
        "inputs": [operand([1, 2, 5, -1, -2, -6], [1, 1, 6, 1]), operand([1], [1, 1, 1, 1])],
        "outputs": [{"datatype": "INT8", "quantization": {"scale": 4}}],
        **fields,
    }


def addition():
    return {
        "inputs": [operand([1, 2, 3, 4, 5, 6], [2, 3]), operand([1, 2, 3])],
        "outputs": [{"datatype": "INT8", "quantization": {"scale": 1.0}}],
    }


def to_bytes(tensor):
    return np.array([float(x) for x in tensor["data"]]).astype(DTYPES[tensor["datatype"]]).tobytes()


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_vectors_from_the_real_runtimes(client, backend):
    files = sorted(shared("vectors").glob("*.json"))
    assert files
    for path in files:
        case = json.loads(path.read_text())
        body, url = case["request"], f"/v2/ops/{case['op']}"
        body["parameters"]["backend"] = backend
        verdict = client.post(f"{url}/verify", json=body).json()
        assert verdict.get("match"), (path.name, verdict)
        assert verdict["parameters"] == body["parameters"]
        assert body["parameters"]["profile"] in verdict["explained_by"]

        (output,) = client.post(f"{url}/infer", json=body).json()["outputs"]
        assert (output["shape"], to_bytes(output)) == (
            body["outputs"][0]["shape"],
            to_bytes(body["outputs"][0]),
        ), path.name

        blobs = [to_bytes(tensor) for tensor in body["inputs"] + body["outputs"]]
        for tensor, blob in zip(body["inputs"] + body["outputs"], blobs, strict=True):
            tensor |= {"data": None, "parameters": {"binary_data_size": len(blob)}}
        assert client.post(f"{url}/verify", **with_binary(body, *blobs)).json()["match"], path.name


@pytest.mark.parametrize("op", built_in_operators())
def test_every_example_runs_and_verifies(client, op):
    url = f"/v2/ops/{op}"
    described = client.get(url).json()
    body = described["example"]
    body["outputs"] = client.post(f"{url}/infer", json=body).json()["outputs"]
    assert any(body["outputs"][0]["data"]) != (op == "ZerosLike")
    assert client.post(f"{url}/verify", json=body).json()["match"]


def test_description(client):
    described = client.get("/v2/ops/conv_2d").json()
    assert [(x["name"], x["optional"]) for x in described["inputs"]] == [
        ("input", False),
        ("weights", False),
        ("bias", True),
    ]
    assert described["attributes"]["activation"]["enum"] == ["NONE", "RELU", "RELU1", "RELU6"]
    kernel = {"datatypes": ["INT8"] * 3, "profile": "litert", "backends": ["native", "reference"]}
    assert kernel in described["kernels"]
    listed = client.get("/v2/ops").json()["ops"]
    assert described in listed and len(listed) == len(built_in_operators())


@pytest.mark.parametrize(
    ("profile", "used", "expected"),
    [
        (None, "litert", [1, 1, 2, 0, -1, -2]),
        ("xnnpack", "xnnpack", [0, 0, 1, 0, 0, -2]),
        ("neurun,xnnpack,litert", "xnnpack", [0, 0, 1, 0, 0, -2]),
        ("Add=xnnpack,litert", "litert", [1, 1, 2, 0, -1, -2]),
        ("CONV_2D=xnnpack,litert", "xnnpack", [0, 0, 1, 0, 0, -2]),
    ],
)
def test_profile_lists(client, profile, used, expected):
    body = rescaling(parameters={"profile": profile})
    reply = client.post("/v2/ops/Conv2D/infer", json=body).json()
    assert reply["parameters"] == {"profile": used, "backend": "reference"}
    assert reply["outputs"][0]["data"] == expected


@pytest.mark.parametrize(("name", "profile"), [("Int8ToFloat", "mnn"), ("dequantize", "litert")])
def test_a_vendors_name_selects_its_profile(client, name, profile):
    reply = client.post(f"/v2/ops/{name}/infer", json={"inputs": [operand([-128], scale=0.5)]})
    assert reply.json()["parameters"]["profile"] == profile
    assert reply.json()["outputs"][0]["data"] == [-64.0]


def test_a_mismatch_is_counted_shown_and_explained(client):
    body = rescaling(id="a")
    body["outputs"][0]["data"] = [0, 0, 1, 0, 0, -2]
    verdict = client.post("/v2/ops/Conv2D/verify", json=body).json()
    assert [each["name"] for each in verdict.pop("faults")] == ["ties_even", "float_rescale"]
    assert verdict == {
        "id": "a",
        "parameters": {"profile": "litert", "backend": "reference"},
        "match": False,
        "mismatches": 4,
        "max_abs_diff": 1,
        "examples": [
            {"index": [0, 0, column, 0], "expected": expected, "actual": actual}
            for column, expected, actual in ((0, 1, 0), (1, 1, 0), (2, 2, 1), (4, -1, 0))
        ],
        "explained_by": ["onnxruntime", "onnxruntime-avx2", "onnxruntime-unoptimized", "xnnpack"],
    }
    body["outputs"][0]["data"] = [1, 1, 2, 0, -1, 127]
    verdict = client.post("/v2/ops/Conv2D/verify", json=body).json()
    assert (verdict["max_abs_diff"], verdict["explained_by"]) == (129, [])


def test_floats_are_verified_bit_for_bit(client):
    body = {
        "inputs": [operand([0, 127, 1], scale=3e38)],
        "outputs": [{"datatype": "FP32", "data": [-0.0, "Infinity", "NaN"]}],
    }
    verdict = client.post("/v2/ops/Dequantize/verify", json=body).json()
    assert (verdict["mismatches"], verdict["max_abs_diff"]) == (2, "Infinity")
    assert verdict["examples"][1]["actual"] == "NaN"


def test_binary_output(client):
    body = addition() | {"parameters": {"binary_data_output": True}}
    assert list(split_binary(client.post("/v2/ops/Add/infer", json=body))[1]) == [2, 4, 6, 5, 7, 9]


@pytest.mark.parametrize(
    ("path", "value", "fragments"),
    [
        ("inputs", [operand([1])], ["got 1 inputs", "(a, b)"]),
        ("inputs", [operand([1])] * 3, ["got 3 inputs"]),
        ("inputs", [None, operand([1])], ["got 1 inputs"]),
        ("inputs.1.datatype", "INT16", ["input 1 (b)", "int16", "must be int8"]),
        ("inputs.1", operand([1, 2]), ["input 0 (a)", "[2, 3]", "[2]", "broadcast"]),
        ("inputs.1.data", [1, 2, 300], ["input 1", "300"]),
        ("inputs.1.quantization", None, ["input 1 (b)", "needs a quantization"]),
        ("inputs.0.quantization.scale", -1, ["input 0 (a)", "-1", "positive"]),
        ("inputs.0.quantization.scale", 0, ["input 0 (a)", "positive"]),
        ("inputs.0.quantization.scale", 1e-60, ["input 0 (a)", "positive"]),
        ("inputs.0.quantization.scale", 1e60, ["input 0 (a)", "finite"]),
        ("inputs.0.quantization.scale", float("nan"), ["input 0 (a)", "finite"]),
        ("inputs.0.quantization.scale", "Infinity", ["inputs[0].quantization.scale"]),
        ("inputs.0.quantization.scale", [], ["input 0", "scale"]),
        ("inputs.0.quantization.scale", [1, 2], ["input 0", "axis"]),
        ("inputs.0.quantization", {"scale": [1, 2], "axis": 1}, ["2 scales", "3 channels"]),
        ("inputs.0.quantization", {"scale": [1, 2], "axis": 2}, ["rank 2", "axis 2"]),
        ("inputs.0.quantization.zero_point", 128, ["input 0 (a)", "128", "-128 to 127"]),
        ("inputs.0.quantization.zero_point", 0.5, ["zero_point", "0.5"]),
        ("inputs.0.quantization.zeropoint", 1, ["zeropoint is not a known field"]),
        ("outputs", None, ["output 0", "needs a quantization"]),
        ("outputs.0.quantization.scale", 0, ["output 0", "positive"]),
        ("outputs.0.datatype", "FP32", ["output 0", "float32", "must be int8"]),
        ("outputs.0.name", "\ud800", ["outputs[0]", "name"]),
        ("outputs.0.shape", [6], ["output 0", "[6]", "[2, 3]"]),
        ("attributes", {"activation": "GELU"}, ["'activation'", "'GELU'", "RELU6"]),
        ("attributes", {"strides": [1, 1]}, ["unknown attribute 'strides'", "activation"]),
        ("parameters", {"profile": "Foo=litert"}, ["unknown operator 'Foo'"]),
    ],
)
def test_wrong_requests(client, path, value, fragments):
    body = place = addition()
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        place = place[step]
    place[last] = copy.deepcopy(value)
    response = client.post("/v2/ops/Add/infer", content=json.dumps(body))
    assert_refused(response, 400, *fragments)


def test_verify_needs_the_callers_results(client):
    assert_refused(client.post("/v2/ops/Add/verify", json=addition()), 400, "output 0", "data")


def test_unknown_and_unsupported(client):
    assert_refused(client.post("/v2/ops/Addd/infer", json=addition()), 404, "'Addd'", "mean Add")
    assert_refused(client.get("/v2/ops/Frobnicate"), 404, "'Frobnicate'")
    body = addition() | {"parameters": {"profile": "neurun"}}
    assert_refused(client.post("/v2/ops/Add/infer", json=body), 501, "'neurun'", "litert")


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Add", [operand([0] * 50_000, [50_000, 1]), operand([0] * 50_000)], {}),
        ("Add", [operand([0] * 8192, [8192, 1]), operand([0] * 8192)], {}),
        ("Pad", [operand([1]), operand([0, 2**31 - 1], [1, 2], "INT32")], {}),
        ("Conv2D", rescaling()["inputs"], {"padding": [[0, 10**6], [0, 10**6]]}),
        (
            "MaxPool2D",
            [operand([0] * 4096, [1, 64, 64, 1])],
            {"filter_size": [2000, 2000], "padding": [[1999, 1999], [1999, 1999]]},
        ),
        ("Reshape", [operand([], [0, 2**40, 2**40]), operand([0], datatype="INT32")], {}),
    ],
    ids=["Add", "reply", "Pad", "Conv2D", "MaxPool2D", "Reshape"],
)
def test_a_small_request_for_huge_work_is_refused(client, op, inputs, attributes):
    body = addition() | {"inputs": inputs, "attributes": attributes}
    assert_refused(client.post(f"/v2/ops/{op}/infer", json=body), 413, "the limit is")
