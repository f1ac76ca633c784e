"""Scales whose product is a tie in float32 but not in float64 show which one LiteRT uses."""

import numpy as np
import pytest

from support.case import Case, assert_same, indexes, spec, tensor
from support.oracles import litert

# A tie when 8-bit sums are halved, and one when a multiplier is cut to 16 bits for int16.
TIES = {"int8": 0.5, "uint8": 0.5, "int16": 28404.5 / 2**15}
LAYERS = ("Conv2D", "DepthwiseConv2D", "FullyConnected", "TransposeConv", "BatchMatMul", "Mul")


def factors_of(product):
    firsts = np.random.default_rng(0).uniform(0.3, 0.9, 12).astype(np.float32)
    pairs = [(a, b) for a, b in zip(firsts, product / firsts, strict=True) if a * b == product]
    assert {np.sign(float(a) * float(b) - product) for a, b in pairs} == {-1, 1}
    return pairs


@pytest.mark.parametrize(
    ("op", "dtype", "weight_type"),
    [
        *((op, "int8", "int8") for op in LAYERS),
        *((op, "uint8", "uint8") for op in LAYERS if op != "BatchMatMul"),
        *((op, "int16", "int8") for op in LAYERS if op != "Mul"),
        *((op, "int16", "int16") for op in ("BatchMatMul", "Mul")),
    ],
)
def test_the_product_of_scales_is_rounded_as_in_litert(op, dtype, weight_type):
    middle = 128 * (dtype == "uint8")
    codes = middle + np.arange(-128, 128).reshape(1, 16, 16, 1) * (255 if dtype == "int16" else 1)
    for first, second in factors_of(TIES[dtype]):
        shape = (1, 1) if op in ("FullyConnected", "BatchMatMul") else (1, 1, 1, 1)
        inputs = [
            tensor(codes, first, middle, dtype),
            tensor(np.ones(shape), second, 0, weight_type),
        ]
        if op.endswith("2D"):
            inputs.append(tensor([0], first * second, 0, "int64" if dtype == "int16" else "int32"))
        case = Case(op, inputs, spec(1.0, middle, dtype))
        if op == "TransposeConv":
            case = case.but(inputs=[indexes(codes.shape), *inputs[::-1]], varying=(2,))
        assert_same(case.run(), litert.run_case(case), case)
