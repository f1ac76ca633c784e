"""Faults that users of other runtimes have reported, each as a small input and its answer."""

import numpy as np
import pytest

from bittrue import Tensor, TensorSpec
from support.case import Case, assert_every_engine_gives, indexes, spec, tensor

QUARTERED = [1, 2, 5, -1, -2, -6]


def convolution(values, weight_scale=1.0, bias=0, output=None):
    inputs = [
        tensor(np.reshape(values, (1, 1, -1, 1))),
        tensor([[[[1]]]], weight_scale),
        tensor([bias], weight_scale, dtype="int32"),
    ]
    return Case("Conv2D", inputs, output or spec())


def quantize(values, output):
    return Case("Quantize", [Tensor(np.float32(values))], output)


TWO_ROUNDINGS = convolution([0], 0.0014402703931141053, 7984)
BY_FOUR = convolution(QUARTERED, output=spec(4))
MEANS = Case(
    "Mean", [tensor([[total, 0, 0, 0, 0] for total in (2, 7, -2, -7)]), indexes([1])], spec()
)
TIES = [0.25, 0.75, 1.25, 1.75]
PADDED = Case(
    "Conv2D",
    [tensor(np.full((1, 2, 2, 1), -127), 1, -128), tensor(np.ones((1, 3, 3, 1)))],
    spec(),
    {"padding": "SAME"},
)


def dense(values, weights, output, dtype="int8"):
    return Case(
        "FullyConnected", [tensor(values, dtype=dtype), tensor(weights, dtype=dtype)], output
    )


CASES = {
    "two roundings give 12": (TWO_ROUNDINGS, "litert", [12]),
    "one float rounding gives 11": (TWO_ROUNDINGS, "xnnpack", [11]),
    "convolution, reference": (BY_FOUR, "litert", [1, 1, 2, 0, -1, -2]),
    "convolution, micro": (BY_FOUR, "tflite-micro", [1, 1, 2, 0, -1, -2]),
    "convolution, default": (BY_FOUR, "xnnpack", [0, 0, 1, 0, 0, -2]),
    "mul rounds twice": (
        Case("Mul", [tensor(QUARTERED), tensor([1])], spec(4)),
        "litert",
        [1, 1, 2, 0, -1, -2],
    ),
    "fully connected rounds once": (
        dense(np.reshape(QUARTERED, (6, 1)), [[1]], spec(4)),
        "litert",
        [0, 1, 1, 0, -1, -2],
    ),
    "mean, reference": (MEANS, "litert", [1, 2, -1, -2]),
    "mean, default": (MEANS, "xnnpack", [0, 1, 0, -1]),
    "quantize ties to even": (quantize(TIES, spec(0.5)), "xnnpack", [0, 2, 2, 4]),
    "the zero point comes after the tie": (quantize(TIES, spec(0.5, 1)), "xnnpack", [1, 3, 3, 5]),
    "quantize ties away": (quantize(TIES, spec(0.5)), "litert", [1, 2, 3, 4]),
    "quantize reaches -128 and saturates": (
        quantize([-129, -128, 128, 3e9, np.inf], spec()),
        "litert",
        [-128, -128, 127, 127, 127],
    ),
    "pairs of products do not saturate": (
        dense([[255, 255]], [[127, 127]], spec(512, dtype="uint8"), "uint8"),
        "litert",
        [127],
    ),
    "results clamp and do not wrap": (
        dense([[100]], [[100]], spec(0.2, dtype="uint8"), "uint8"),
        "litert",
        [255],
    ),
    "the winner of a softmax stays on top": (
        Case("Softmax", [tensor([127, -128, -128, -128], 0.1)], spec(1 / 256, -128)),
        "litert",
        [127, -128, -128, -128],
    ),
    "padding is the zero point": (PADDED, "litert", [4, 4, 4, 4]),
    "no bias": (dense([[1, 2]], [[3, 4]], spec()), "litert", [11]),
    "a weight scale of zero": (convolution([100], 0, output=spec(1, 5)), "litert", [5]),
    "a subnormal weight scale": (convolution([100], 1e-40, output=spec(1, 5)), "litert", [5]),
    "an infinite real value": (
        Case("Dequantize", [tensor([127], 3e38)], TensorSpec("float32")),
        "litert",
        [np.inf],
    ),
}


@pytest.mark.parametrize(("case", "profile", "answer"), CASES.values(), ids=CASES)
def test_reported_fault(case, profile, answer):
    shape = case.run(profile).shape
    assert_every_engine_gives(case, np.reshape(answer, shape).astype(case.output.dtype), profile)
