"""Wrong requests to models. Each gets a status and a message that names the cause."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.harness.server import assert_refused, with_binary
from support.models.graphs import weighing_request

WEIGH = "/v2/models/weigh/infer"
TEXT = json.dumps(weighing_request([1, 2], [3, 4]))
DATA = "[[1, 2], [3, 4]]"


@pytest.mark.parametrize(
    ("data", "fragments"),
    [
        ("[1, 300, 3, 4]", ["'x'", "300", "index 1", "-128 to 127"]),
        ("[1, 2, 3, 128]", ["128", "index 3"]),
        ("[-129, 2, 3, 4]", ["-129"]),
        ("[1, 2, 1.5, 4]", ["1.5", "index 2", "whole"]),
        (f"[1, 2, 3, {2**64 + 1}]", [str(2**64 + 1)]),
        ("[1, 2, 3, 1e999]", ["1e999"]),
        ("[1, 2, 3, NaN]", ["NaN"]),
        ('[1, 2, 3, "NaN"]', ["NaN"]),
        ("[1, 2, 3, true]", ["true"]),
        ("[1, 2, 3, null]", ["null"]),
        ('[1, 2, 3, "4"]', ['"4"']),
        ('[1, 2, 3, "}"]', ['"}"']),
        ("[1, 2, 3, {}]", ["{}"]),
        ("[1, 2, 3]", ["3 values", "[2, 2]", "takes 4"]),
        ("[1, 2, 3, 4, 5]", ["5 values"]),
        ("[]", ["0 values"]),
        ('"1234"', ["1 values"]),
        ("[[1, 2, 3], [4]]", ["nesting", "[2, 2]"]),
        ("[[1, 2, 3, 4]]", ["nesting"]),
        ("[[[1], [2]], [[3], [4]]]", ["nesting"]),
        ("[[1, 2], 3, 4]", ["nesting"]),
        ("[1[, 2], [3, 4]]", ["nesting"]),
        ("[1, 2], [3, 4]", ["nesting"]),
        ("[1, 2, , 4]", ["not valid JSON"]),
        ("[1, 2, 3, ]", ["not valid JSON"]),
        ("[1, 2, 3, 4,]", ["ends in a comma"]),
        pytest.param("[1, 2, 3, " + "4 " * 300_000 + "]", ["without a comma"], id="no commas"),
        ("[1, 2, 3, 04]", ["not valid JSON"]),
        ("[1, 2, 3, 4 5]", ["not valid JSON"]),
        ("null", ["neither data nor"]),
    ],
)
def test_bad_data(client, data, fragments):
    assert_refused(client.post(WEIGH, content=TEXT.replace(DATA, data)), 400, *fragments)


def test_the_index_of_a_bad_value_counts_from_the_tensors_start(client):
    rows = [[1, 2]] * 50_000 + [[1, 300]]
    assert_refused(client.post(WEIGH, json=weighing_request(*rows)), 400, "300 at index 100001")


@pytest.mark.parametrize(
    ("dtype", "datatype", "value"),
    [
        ("uint8", "UINT8", "256"),
        ("uint8", "UINT8", "-1"),
        ("int32", "INT32", str(2**31)),
        ("int64", "INT64", str(2**63)),
        ("int64", "INT64", "9007199254740993.0"),
        ("uint64", "UINT64", "-1"),
        ("bool", "BOOL", "2"),
        ("float16", "FP16", "65520"),
        ("float32", "FP32", "1e39"),
        ("float32", "FP32", "true"),
        ("float64", "FP64", "1e999"),
        ("float64", "FP64", "9" * 400),
    ],
    ids=lambda value: value[:20],
)
def test_values_beyond_a_datatype(client, dtype, datatype, value):
    tensor = f'{{"name": "x", "datatype": "{datatype}", "shape": [1], "data": [{value}]}}'
    response = client.post(f"/v2/models/echo_{dtype}/infer", content=f'{{"inputs": [{tensor}]}}')
    assert_refused(response, 400, "'x'", "index 0", datatype)


@pytest.mark.parametrize(
    ("old", "new", "fragments"),
    [
        ('"x"', '"z"', ["unknown input 'z'", "'x'"]),
        ('"x"', '"\\ud800"', ["name is '\\ud800'"]),
        ('"name": "x", ', "", ["inputs[0].name is missing"]),
        ("INT8", "UINT8", ["'x'", "UINT8", "takes INT8"]),
        ("INT8", "INT7", ["'x'", "'INT7'", "must be one of"]),
        ("INT8", "BYTES", ["'x'", "BYTES"]),
        ("[2, 2]", "[1, 4]", ["'x'", "[1, 4]", "[-1, 2]"]),
        ("[2, 2]", "[4]", ["[4]", "[-1, 2]"]),
        ("[2, 2]", "[-1, 2]", ["shape[0] is -1"]),
        ("[2, 2]", "[2, true]", ["shape[1] is True"]),
        ("[2, 2]", "[2.5, 2]", ["shape[0] is 2.5"]),
        ('"data"', '"values"', ["values is not a known field"]),
        ('"data"', '"data": [0, 0, 0, 0], "data"', ["'data' twice"]),
        ('"data"', '"quantization": {"scale": 2}, "data"', ["'x'", "unlike the model's"]),
        ('"inputs"', '"input"', ["inputs is missing"]),
        ('"inputs"', '"outputs": [{"name": "q"}], "inputs"', ["unknown output 'q'", "'y'"]),
        ('"inputs"', '"outputs": [{"name": "y"}, {"name": "y"}], "inputs"', ["'y'", "twice"]),
        ('"inputs"', '"parameters": {"profile": "tpu"}, "inputs"', ["'tpu'", "litert"]),
        ('"inputs"', '"parameters": {"backend": "gpu"}, "inputs"', ["'gpu'", "native"]),
        ('"inputs"', '"parameters": {"Profile": "mnn"}, "inputs"', ["'Profile' would be ignored"]),
        ('"inputs"', '"parameters": {"dequantize": true}, "inputs"', ["an output's parameters"]),
        pytest.param("[2, 2]", str([-1] * 100_000), ["shape"], id="a long wrong shape"),
        ('"inputs"', "'inputs'", ["not valid JSON"]),
        (TEXT, "", ["empty"]),
        (TEXT, "[1]", ["must be an object"]),
        (TEXT, '{"inputs": []}', ["missing input 'x'"]),
    ],
)
def test_bad_envelope(client, old, new, fragments):
    assert_refused(client.post(WEIGH, content=TEXT.replace(old, new)), 400, *fragments)


def test_an_input_given_twice(client):
    body = weighing_request([1, 2])
    body["inputs"].append(body["inputs"][0] | {"name": "features"})
    assert_refused(client.post(WEIGH, json=body), 400, "'features'", "twice")


def test_nan_has_no_code(client):
    content = TEXT.replace("INT8", "FP32").replace("3", "NaN", 2).replace("FPNaN", "FP3")
    assert_refused(client.post(WEIGH, content=content), 400, "'x'", "NaN at index 2")


def test_json_cut_short_anywhere(client):
    for length in range(1, len(TEXT)):
        assert_refused(client.post(WEIGH, content=TEXT[:length]), 400, "truncated")


@pytest.mark.parametrize(
    ("size", "sent", "fragments"),
    [
        (4, 3, ["'x'", "truncated", "4 bytes", "3 are left"]),
        (4, 6, ["2 spare bytes"]),
        (5, 5, ["binary_data_size 5", "[2, 2]", "4 bytes"]),
    ],
)
def test_wrong_binary_sizes(client, size, sent, fragments):
    body = json.loads(
        TEXT.replace(f'"data": {DATA}', f'"parameters": {{"binary_data_size": {size}}}')
    )
    assert_refused(client.post(WEIGH, **with_binary(body, bytes(sent))), 400, *fragments)


@pytest.mark.parametrize(
    ("headers", "content", "status", "fragment"),
    [
        ({"Inference-Header-Content-Length": "9999"}, TEXT, 400, "truncated"),
        ({"Inference-Header-Content-Length": "-1"}, TEXT, 400, "'-1'"),
        ({"Inference-Header-Content-Length": "0"}, b"123", 400, "takes 2 bytes"),
        ({}, TEXT.encode() + b"\xff\xfe", 400, "Inference-Header-Content-Length"),
        ({}, gzip.compress(TEXT.encode()), 400, "Content-Encoding"),
        ({"Content-Encoding": "gzip"}, TEXT, 400, "not valid gzip"),
        ({"Content-Encoding": "gzip"}, gzip.compress(TEXT.encode())[:-4], 400, "truncated"),
        ({"Content-Encoding": "br"}, TEXT, 501, "'br'"),
    ],
    ids=range(8),
)
def test_bad_framing(client, headers, content, status, fragment):
    assert_refused(client.post(WEIGH, content=content, headers=headers), status, fragment)


def test_unknown_names_and_methods(client):
    assert_refused(client.post("/v2/models/nope/infer", content=TEXT), 404, "'nope'", "'weigh'")
    assert_refused(client.get("/v2/models/nope/ready"), 404, "'nope'")
    assert_refused(client.get("/v3/models"), 404, "/v3/models")
    assert_refused(client.get(WEIGH), 405, "GET")
    assert client.get(WEIGH).headers["allow"] == "POST"


def test_legal_but_unsupported(client):
    body = weighing_request([1, 2], parameters={"sequence_id": 4})
    assert_refused(client.post(WEIGH, json=body), 501, "sequences")
    body = weighing_request([1, 2], parameters={"profile": "neurun"})
    assert_refused(client.post(WEIGH, json=body), 501, "FullyConnected", "'neurun'", "litert")


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data())
def test_a_mangled_body_is_refused_or_read_as_json_would_read_it(client, data):
    """The data has a parser of its own, which must accept nothing that is not JSON."""
    start = data.draw(st.integers(TEXT.index(DATA) - 2, len(TEXT)))
    inserted = data.draw(st.text('[]{},:"-.e 019', max_size=3))
    text = TEXT[:start] + inserted + TEXT[start + data.draw(st.integers(0, 2)) :]
    response = client.post("/v2/models/weigh/versions/1/infer", content=text)
    assert response.status_code in (200, 400)
    if response.status_code == 200:
        rows = json.loads(text)["inputs"][0]["data"]
        assert response.json()["outputs"][0]["data"] == [min(sum(row), 127) for row in rows]
