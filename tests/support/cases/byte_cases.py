"""Cases that cover every code, or every pair of codes, of int8 or uint8."""

import numpy as np

from support.case import Case, spec, tensor

BYTES = ("int8", "uint8")
WEIGHTED_SUMS = ("Conv2D", "DepthwiseConv2D", "FullyConnected")


def middle(dtype):
    return 128 if dtype == "uint8" else 0


def every_value(dtype):
    return np.arange(-128, 128) + middle(dtype)


def every_pair(op, dtype, scales, activation="NONE"):
    """`scales` are those of the two inputs, then the output's."""
    first, second = np.meshgrid(every_value(dtype), every_value(dtype))
    center = middle(dtype)
    inputs = [
        tensor(first, scales[0], center + 3, dtype),
        tensor(second, scales[1], center - 7, dtype),
    ]
    return Case(op, inputs, spec(scales[2], center + 1, dtype), {"activation": activation})
