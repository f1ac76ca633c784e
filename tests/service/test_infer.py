"""Right requests to models, in every form that clients send."""

import gzip
import json
import zlib

import numpy as np
import pytest

from support.harness.server import assert_refused, split_binary, with_binary
from support.models.graphs import weighing_request

WEIGH = "/v2/models/weigh/infer"
TEXT = json.dumps(weighing_request([1, 2], [3, -4]))
DATA = "[[1, 2], [3, -4]]"


def pair_request(a, b, **fields):
    inputs = [
        {"name": name, "datatype": "INT8", "shape": [len(data) // 4, 2, 2], "data": data}
        for name, data in (("a", a), ("b", b))
    ]
    return {"inputs": inputs, **fields}


def test_reply(client):
    response = client.post(WEIGH, json=weighing_request([1, 2], [3, 4], id="7"))
    assert response.headers["content-type"] == "application/json"
    assert response.json() == {
        "id": "7",
        "model_name": "weigh",
        "model_version": "2",
        "parameters": {"profile": "litert", "backend": "native"},
        "outputs": [
            {
                "name": "y",
                "datatype": "INT8",
                "shape": [2, 1],
                "quantization": {"scale": 1.0, "zero_point": 0},
                "data": [11, 25],
            }
        ],
    }


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace(DATA, "[1,2,3,-4]"),
        TEXT.replace(DATA, "[1.0, 2e0, 30e-1, -4.00]"),
        TEXT.replace("[2, 2]", "[2.0, 2]"),
        TEXT.replace("INT8", "int8"),
        TEXT.replace('"x"', '"features"'),
        TEXT.replace('"data"', '"d\\u0061ta"'),
        TEXT.replace('"name"', '"parameters": null, "name"'),
        TEXT[:-1] + ', "outputs": [], "parameters": {"priority": 1, "note": "{\\"data\\": [1]}"}}',
        TEXT[:-1] + ', "id": null, "outputs": null, "model_name": "weigh"}',
        json.dumps(json.loads(TEXT), indent="\t", sort_keys=True).replace("\n", "\r\n") + "\r\n",
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace(DATA, "[1," + " " * 300_000 + "2, 3, -4]"),
    ],
    ids=lambda content: repr(content[-45:]),
)
def test_json_as_people_write_it(client, content):
    assert client.post(WEIGH, content=content).json()["outputs"][0]["data"] == [11, -7]


@pytest.mark.parametrize(
    "content_type", ["application/x-www-form-urlencoded", "application/octet-stream", "text/plain"]
)
def test_the_content_type_does_not_matter(client, content_type):
    response = client.post(WEIGH + "/", content=TEXT, headers={"Content-Type": content_type})
    assert response.json()["outputs"][0]["data"] == [11, -7]


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("GZIP", lambda data: gzip.compress(data[:20]) + gzip.compress(data[20:])),
        ("deflate", zlib.compress),
        ("identity", bytes),
    ],
)
def test_compressed_request(client, encoding, compress):
    content = compress(TEXT.replace(DATA, "[1," + " " * 3_000_000 + "2, 3, -4]").encode())
    response = client.post(WEIGH, content=content, headers={"Content-Encoding": encoding})
    assert response.json()["outputs"][0]["data"] == [11, -7]


@pytest.mark.parametrize(
    ("accepted", "used"),
    [("gzip", "gzip"), ("br, deflate", "deflate"), ("gzip;q=0, deflate", "deflate"), ("br", None)],
)
def test_compressed_reply(client, accepted, used):
    body = weighing_request(*[[1, 2]] * 1000)
    response = client.post(WEIGH, json=body, headers={"Accept-Encoding": accepted})
    assert response.headers.get("content-encoding") == used
    assert response.json()["outputs"][0]["data"] == [11] * 1000


def test_json_and_binary_mix_in_both_directions(client):
    outputs = [{"name": "gap", "parameters": {"binary_data": True}}, {"name": "total"}]
    body = pair_request([5, 6, 7, 8], [1, 2, 3, -4], outputs=outputs)
    body["inputs"][0] |= {"data": None, "parameters": {"binary_data_size": 4}}
    body["inputs"].reverse()
    response = client.post("/v2/models/pair/infer", **with_binary(body, bytes([5, 6, 7, 8])))
    reply, binary = split_binary(response)
    assert response.headers["content-type"] == "application/octet-stream"
    gap, total = reply["outputs"]
    assert (gap["name"], gap["parameters"], "data" in gap) == (
        "gap",
        {"binary_data_size": 4},
        False,
    )
    assert (list(binary), total["data"]) == ([5, 5, 5, 13], [5, 7, 9, 3])


@pytest.mark.parametrize(
    ("model", "sent", "shape", "expected"),
    [("weigh", [1, 2], [1, 1], [11]), ("echo_int16", [1, 0, 2, 0, 3, 0], [3], [1, 0, 2, 0, 3, 0])],
)
def test_raw_binary(client, model, sent, shape, expected):
    headers = {"Inference-Header-Content-Length": "0"}
    response = client.post(f"/v2/models/{model}/infer", content=bytes(sent), headers=headers)
    reply, binary = split_binary(response)
    assert (reply["outputs"][0]["shape"], list(binary)) == (shape, expected)


def test_an_empty_batch(client):
    (output,) = client.post(WEIGH, json=weighing_request()).json()["outputs"]
    assert (output["shape"], output["data"]) == ([0, 1], [])


@pytest.mark.parametrize(
    ("dtype", "datatype", "sent", "expected"),
    [
        ("bool", "BOOL", "[true, false, 1, 0]", [True, False, True, False]),
        ("uint8", "UINT8", "[0, 255]", [0, 255]),
        ("int32", "INT32", "[-2147483648, 2147483647]", [-(2**31), 2**31 - 1]),
        ("int64", "INT64", f"[{-(2**63)}, {2**63 - 1}, 3.0]", [-(2**63), 2**63 - 1, 3]),
        ("int64", "INT64", f"[{2**53 + 1}]", [2**53 + 1]),
        ("uint64", "UINT64", f"[{2**64 - 1}]", [2**64 - 1]),
        ("float16", "FP16", "[0.1, 65519]", [0.0999755859375, 65504.0]),
        ("float32", "float32", "[0.1, 1e-45]", [0.10000000149011612, 2.0**-149]),
        ("float32", "FP32", "[3.4028235e38]", [(2 - 2**-23) * 2.0**127]),
        ("float32", "FP32", '[NaN, "NaN"]', ["NaN", "NaN"]),
        ("float32", "FP32", '[-Infinity, "Infinity"]', ["-Infinity", "Infinity"]),
        ("float32", "FP32", "[-0, -0.0, 0]", [-0.0, -0.0, 0.0]),
        ("float64", "FP64", f"[0.1, {10**30}]", [0.1, 1e30]),
    ],
)
def test_every_datatype_to_its_limits(client, dtype, datatype, sent, expected):
    tensor = (
        f'{{"name": "x", "datatype": "{datatype}", "shape": [{len(expected)}], "data": {sent}}}'
    )
    response = client.post(f"/v2/models/echo_{dtype}/infer", content=f'{{"inputs": [{tensor}]}}')
    assert json.dumps(response.json()["outputs"][0]["data"]) == json.dumps(expected)


def test_a_large_nested_tensor_crosses_slices_whole(client):
    rows = np.random.default_rng(0).integers(-15, 16, (60_000, 2))
    reply = client.post(WEIGH, json=weighing_request(*rows.tolist())).json()
    assert reply["outputs"][0]["data"] == (rows @ [3, 4]).tolist()


def test_real_values_in_and_out(client):
    outputs = [{"name": "total", "parameters": {"dequantize": True}}]
    body = pair_request([0.25, -0.25, 1.1, 1e6], [1, 1, 1, 1], outputs=outputs)
    body["inputs"][0]["datatype"] = "FP32"
    (total,) = client.post("/v2/models/pair/infer", json=body).json()["outputs"]
    assert total == {
        "name": "total",
        "datatype": "FP32",
        "shape": [1, 2, 2],
        "data": [0.5, -0.5, 1.0, 63.0],
    }


def test_classification(client):
    outputs = [{"name": "total", "parameters": {"classification": 9}}]
    body = pair_request([3, -128, 3, 9, 1, 2, 3, 4], [1] * 8, outputs=outputs)
    (total,) = client.post("/v2/models/pair/infer", json=body).json()["outputs"]
    assert (total["datatype"], total["shape"]) == ("BYTES", [2, 4])
    assert total["data"][:4] == ["9:3:west: far", "3:0:north", "3:2", "-128:1:east"]


def test_a_request_chooses_its_profile_and_backend(client):
    parameters = {"profile": "Conv2D=xnnpack, TFLite_Micro", "backend": "reference"}
    reply = client.post(WEIGH, json=weighing_request([1, 2], parameters=parameters)).json()
    assert reply["parameters"] == {"profile": "Conv2D=xnnpack,tflite-micro", "backend": "reference"}
    assert reply["outputs"][0]["data"] == [11]


def test_versions(client):
    body = weighing_request([1, 2])
    reply = client.post("/v2/models/weigh/versions/1/infer", json=body).json()
    assert (reply["model_version"], reply["outputs"][0]["data"]) == ("1", [3])
    assert_refused(client.post("/v2/models/weigh/versions/3/infer", json=body), 404, "'3'", "1, 2")


def test_metadata(client):
    quantization = {"scale": 1.0, "zero_point": 0}
    assert client.get("/v2/models/weigh").json() == {
        "name": "weigh",
        "versions": ["1", "2"],
        "platform": "tflite_flatbuffer",
        "inputs": [
            {"name": "x", "datatype": "INT8", "shape": [-1, 2], "quantization": quantization}
        ],
        "outputs": [
            {"name": "y", "datatype": "INT8", "shape": [-1, 1], "quantization": quantization}
        ],
    }
