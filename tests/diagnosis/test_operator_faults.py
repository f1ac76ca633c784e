"""An operator's `verify` names the faults in published reports, and no fault for noise."""

import numpy as np
import pytest

from bittrue.conformance.faults.rounding import divided, rounded
from support.harness.diagnosing import answer, fault_names


def coded(values, shape, scale=1, zero_point=0, datatype="INT8", **axis):
    quantization = {"scale": scale, "zero_point": zero_point, **axis}
    return {"datatype": datatype, "shape": shape, "data": values, "quantization": quantization}


def plain(values, shape, datatype):
    return {"datatype": datatype, "shape": shape, "data": values}


ONE, HALF = plain([1], [], "FP32"), plain([0.5], [], "FP32")
UNSIGNED_ZERO, SQUARE = plain([0], [], "UINT8"), [1, 2, 2, 1]
REPORTS = {
    "single_rounding": (
        "Conv2D",
        [
            coded([0], [1] * 4),
            coded([1], [1] * 4, 0.0014402703931141053),
            plain([7984], [1], "INT32"),
        ],
        coded([11], None),
    ),
    "ties_away": (
        "QuantizeLinear",
        [plain([0.25, 0.75, 1.25, -1.25], [4], "FP32"), HALF],
        plain([1, 2, 3, -3], None, "INT8"),
    ),
    "zero_point_before_rounding": (
        "QuantizeLinear",
        [plain([0.25, 0.75, 1.25, 1.75], [4], "FP32"), HALF, plain([1], [], "INT8")],
        plain([2, 2, 4, 4], None, "INT8"),
    ),
    "saturating_pairs": (
        "MatMulInteger",
        [plain([255, 255, 9, 9], [1, 4], "UINT8"), plain([127, 127, 1, 1], [4, 1], "INT8")],
        plain([32767 + 18], None, "INT32"),
    ),
    "wrap": (
        "QLinearMatMul",
        [
            *[plain([100], [1, 1], "UINT8"), ONE, UNSIGNED_ZERO] * 2,
            plain([0.2], [], "FP32"),
            UNSIGNED_ZERO,
        ],
        plain([80], None, "UINT8"),
    ),
    "pad_with_zero": (
        "Conv2D",
        [coded([-127] * 4, SQUARE, 1, -128), coded([1] * 9, [1, 3, 3, 1])],
        coded([81] * 4, None, 8),
        {"padding": "SAME"},
    ),
    "padding_counted": (
        "AveragePool2D",
        [coded([19] * 4, SQUARE, 1, 10)],
        coded([14] * 4, None, 1, 10),
        {"padding": "SAME", "filter_size": [3, 3]},
    ),
    "last_scale": (
        "Dequantize",
        [coded([4, 4, 4], [3], [4, 1, 0.5], axis=0)],
        plain([2, 2, 2], None, "FP32"),
    ),
    "mean_scale": (
        "DepthwiseConv2D",
        [coded([4, 4], [1, 1, 1, 2]), coded([10, 10], [1, 1, 1, 2], [1, 0.5], axis=3)],
        coded([30, 30], None),
    ),
}


def verified(api, op, inputs, output, attributes=None):
    body = {"inputs": inputs, "outputs": [output], "attributes": attributes}
    return answer(api.post(f"/v2/ops/{op}/verify", json=body))


@pytest.mark.parametrize("name", REPORTS)
def test_the_fault_is_named(api, name):
    verdict = verified(api, *REPORTS[name])
    assert not verdict["match"] and name in fault_names(verdict)
    assert all(each["description"].endswith(".") for each in verdict["faults"])


def test_a_softmax_whose_winner_wraps(api):
    inputs = [coded([127, -128, -128, -128], [1, 4], 0.1)]
    verdict = verified(api, "Softmax", inputs, coded([-128] * 4, None, 1 / 256, -128))
    assert fault_names(verdict) == ["wrap"]


@pytest.mark.parametrize("op", ["Conv2D", "Add", "Quantize", "AveragePool2D", "QLinearConv"])
def test_one_wrong_element_fits_no_fault(api, op):
    case = answer(api.post(f"/v2/ops/{op}/vectors", json={"count": 1}))["cases"][0]
    assert answer(api.post(f"/v2/ops/{op}/verify", json=case))["faults"] == []
    case["outputs"][0]["data"][5] ^= 1
    verdict = answer(api.post(f"/v2/ops/{op}/verify", json=case))
    assert (verdict["mismatches"], verdict["faults"]) == (1, [])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("away", [-3, -2, -1, 0, 1, 2, 2, 3]),
        ("even", [-2, -2, -1, 0, 0, 2, 2, 2]),
        ("up", [-2, -1, -1, 0, 1, 2, 2, 3]),
        ("down", [-3, -2, -1, 0, 0, 1, 2, 2]),
        ("toward_zero", [-2, -1, -1, 0, 0, 1, 2, 2]),
        ("floor", [-3, -2, -1, -1, 0, 1, 2, 2]),
        ("trunc", [-2, -1, 0, 0, 0, 1, 2, 2]),
    ],
)
def test_each_rounding(mode, expected):
    quarters = np.array([-10, -6, -3, -1, 2, 6, 8, 10])
    assert divided(quarters, 4, mode).tolist() == rounded(quarters / 4, mode).tolist() == expected
