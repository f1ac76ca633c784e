"""Vectors for every operator, which keep whatever the body fixes."""

import pytest

from bittrue.runtime.catalog import built_in_catalog
from support.harness.diagnosing import answer
from support.harness.server import assert_refused, serving, with_binary


def cases_of(api, op, **body):
    return answer(api.post(f"/v2/ops/{op}/vectors", json=body))["cases"]


@pytest.mark.parametrize("op", sorted(built_in_catalog().operators))
@pytest.mark.slow
def test_every_operator_has_cases_that_verify(api, op):
    cases = cases_of(api, op, count=2, seed=3)
    assert cases[0]["inputs"] != cases[1]["inputs"]
    for case in cases:
        assert answer(api.post(f"/v2/ops/{op}/verify", json=case))["match"]


def test_a_case_depends_on_the_seed_and_its_position_alone(api):
    three = cases_of(api, "FullyConnected", count=3, seed=5)
    assert cases_of(api, "fully_connected", count=2, seed=5) == three[:2]
    assert cases_of(api, "FullyConnected", count=1, seed=6)[0]["inputs"] != three[0]["inputs"]


PER_CHANNEL = {"scale": [0.5, 0.25, 0.125], "zero_point": [0, 0, 0], "axis": 0}
HALF = {"scale": 0.5, "zero_point": 3}


@pytest.mark.parametrize(
    ("op", "body"),
    [
        ("Conv2D", {"attributes": {"strides": [3, 1], "padding": [[2, 0], [1, 1]]}}),
        ("Conv2D", {"inputs": [{"shape": [2, 2, 9, 5], "name": "image"}]}),
        ("Conv2D", {"inputs": [{}, {"quantization": PER_CHANNEL}, None]}),
        ("Conv2D", {"outputs": [{"shape": [1, 7, 2, 3], "datatype": "UINT8"}]}),
        ("Conv2D", {"inputs": [{"datatype": "INT16"}], "attributes": {"activation": "RELU"}}),
        (
            "DepthwiseConv2D",
            {"inputs": [{"datatype": "FP32"}], "attributes": {"depth_multiplier": 3}},
        ),
        ("FullyConnected", {"inputs": [{}, {"datatype": "INT8", "shape": [1, 2], "data": [3, 4]}]}),
        (
            "Add",
            {
                "inputs": [{"quantization": HALF}, {"shape": []}],
                "outputs": [{"quantization": HALF}],
            },
        ),
        ("Add", {"inputs": [{"datatype": "INT32"}], "parameters": {"profile": "neurun"}}),
        ("Sub", {"parameters": {"profile": "mindspore"}}),
        ("Quantize", {"outputs": [{"quantization": PER_CHANNEL}]}),
        (
            "AveragePool2D",
            {"outputs": [{"quantization": HALF}], "attributes": {"filter_size": [1, 4]}},
        ),
        ("Softmax", {"inputs": [{"datatype": "UINT8", "shape": [3, 2, 100]}]}),
        ("Maximum", {"outputs": [{"shape": [7, 5]}]}),
        ("RNN", {"inputs": [{}, {"shape": [1, 6]}]}),
        ("Transpose", {"inputs": [{"shape": [2, 3, 4, 5]}]}),
        ("Concatenation", {"inputs": [{}, {}, {}], "attributes": {"axis": 0}}),
        ("QLinearConv", {"inputs": [{"datatype": "UINT8", "shape": [1, 3, 6, 6]}]}),
        ("QLinearAveragePool", {"attributes": {"count_include_pad": True, "pads": [1, 1, 1, 1]}}),
        ("Softmax", {"attributes": {"beta": 2.5}}),
        ("QGemm", {"inputs": [{"shape": [4, 9]}], "attributes": {"trans_a": True}}),
    ],
)
@pytest.mark.slow
def test_what_is_fixed_is_kept(api, op, body):
    for case in cases_of(api, op, count=4, **body):
        for field in ("attributes", "parameters"):
            assert body.get(field, {}).items() <= case[field].items()
        for side in ("inputs", "outputs"):
            for given, made in zip(body.get(side, ()), case[side], strict=False):
                assert made is None if given is None else given.items() <= made.items()
        assert answer(api.post(f"/v2/ops/{op}/verify", json=case))["match"]


def test_a_real_layers_scales_still_get_their_ties(api):
    scales = ({"scale": 0.0235, "zero_point": -128}, {"scale": 0.0041}, {"scale": 0.0733})
    source, weights, output = ({"quantization": each} for each in scales)
    cases = cases_of(api, "Conv2D", count=5, inputs=[source, weights, {}], outputs=[output])
    caught = {name for case in cases for name in case["parameters"]["catches"]}
    assert {"single_rounding", "ties_even", "ties_toward_zero", "pad_with_zero"} <= caught


def test_a_verify_body_works_and_may_be_binary(api):
    tensor = {"datatype": "INT8", "shape": [2], "quantization": HALF}
    binary = tensor | {"parameters": {"binary_data_size": 2}}
    body = {"inputs": [binary, tensor | {"data": [4, 5]}], "outputs": [binary], "count": 1}
    reply = api.post("/v2/ops/Add/vectors", **with_binary(body, b"\x0a\x14", b"\0\0"))
    assert answer(reply)["cases"][0]["outputs"][0]["data"] == [11, 22]


@pytest.mark.parametrize(
    ("op", "body", "status", "fragment"),
    [
        ("Conv4D", {}, 404, "did you mean"),
        ("Add", {"count": 0}, 400, "count"),
        ("Add", {"count": 1001}, 400, "count"),
        ("Add", {"seed": -1}, 400, "seed"),
        ("Add", {"format": "csv"}, 400, "'npz'"),
        ("Add", {"case": 2}, 400, "only the format tflite"),
        ("Add", {"inputs": [{"data": [1]}]}, 400, "needs a datatype and a shape"),
        ("Add", {"inputs": [{}, None]}, 400, "they must be (a, b)"),
        ("Add", {"inputs": [{"shape": [2]}, {"shape": [3]}]}, 400, "do not broadcast"),
        ("Add", {"inputs": [{"quantization": {"scale": 0}}]}, 400, "finite and positive"),
        ("Add", {"inputs": [{"datatype": "BOOL"}]}, 400, "must be one of"),
        ("Add", {"attributes": {"strides": 1}}, 400, "unknown attribute 'strides'"),
        ("Add", {"parameters": {"profile": "mnn-npu"}}, 501, "these do"),
        ("Add", {"inputs": [{"shape": [2**40]}]}, 413, "the limit is"),
        ("Conv2D", {"inputs": [{"shape": [5]}]}, 400, "must have rank 4"),
        ("Conv2D", {"attributes": {"dilations": [2**30, 2], "padding": "VALID"}}, 413, "limit"),
        ("QLinearAdd", {"format": "tflite"}, 501, "json, npz and c can"),
    ],
)
def test_bad_requests(api, op, body, status, fragment):
    assert_refused(api.post(f"/v2/ops/{op}/vectors", json=body), status, fragment)


@pytest.mark.parametrize("limit", ["max_elements", "max_op_work", "max_reply_bytes"])
def test_the_limits_hold_for_all_cases_together(small_models, limit):
    with serving(small_models / "loop.tflite", **{limit: 4000}) as client:
        body = {"inputs": [{"shape": [100]}], "count": 2}
        assert len(cases_of(client, "Neg", **body)) == 2
        assert_refused(client.post("/v2/ops/Neg/vectors", json=body | {"count": 30}), 413, "4,000")
