"""Weighted sums built to strain the quick ways of multiplying."""

from functools import partial

import numpy as np

from bittrue import Quantization, Tensor, TensorSpec
from support.case import Case


def strained(op, shape, weight_shape, spread, dtype="int8", rarity=400, **attributes):
    """Bell-shaped weights with a few extreme runs, on inputs that are mostly at their limits.

    Any byte product that saturated in 16 bits would be off by thousands, which is several codes.
    """
    rng, limits = np.random.default_rng([spread, *weight_shape]), np.iinfo(dtype)
    weight_zero = 0 if dtype == "int8" else 101
    weights = rng.normal(weight_zero, spread, weight_shape).round()
    for start in rng.integers(0, weights.size, weights.size // rarity + 2):
        weights.flat[start : start + rng.integers(1, 9)] = rng.choice([limits.min, limits.max])
    weights = np.clip(weights, limits.min, limits.max).astype(dtype)
    codes = rng.choice([limits.min, limits.max, limits.max, limits.max - 1, 7], shape)
    axis = 3 if op == "DepthwiseConv2D" else 0
    filters = np.moveaxis(weights, axis, 0).reshape(weight_shape[axis], -1) - float(weight_zero)
    zero_point = int(codes.mean())
    inputs = [
        Tensor(codes.astype(dtype), Quantization(1, zero_point)),
        Tensor(weights, Quantization(1, weight_zero)),
        Tensor(rng.integers(-999, 999, len(filters), np.int32), Quantization(1)),
    ]
    scale = codes.std() * np.linalg.norm(filters, axis=1).mean() / 50
    output = TensorSpec(dtype, Quantization(scale, limits.min + 120))
    return Case(op, inputs, output, attributes)


_conv = partial(strained, "Conv2D", padding="SAME")

STRAINED = {
    "small weights": partial(_conv, (1, 5, 7, 204), (40, 1, 1, 204), 6, rarity=2000),
    "middling weights": partial(_conv, (1, 5, 7, 100), (37, 1, 1, 100), 24),
    "large weights": partial(_conv, (1, 5, 7, 64), (16, 1, 1, 64), 90),
    "weights beyond int8": partial(_conv, (2, 4, 5, 96), (70, 1, 1, 96), 30, "uint8"),
    "strided": partial(_conv, (1, 9, 9, 20), (24, 3, 3, 20), 12, strides=(2, 2)),
    "dilated": partial(_conv, (1, 8, 8, 30), (9, 2, 3, 30), 12, "uint8", dilations=(2, 3)),
    "grouped": partial(_conv, (1, 4, 4, 96), (36, 1, 2, 48), 10),
    "groups that fill a vector": partial(_conv, (1, 6, 6, 8), (8, 3, 3, 4), 30),
    "one row": partial(strained, "FullyConnected", (1, 333), (130, 333), 15),
    "fetched ahead": partial(strained, "FullyConnected", (30, 600), (130, 600), 20),
    "3x3, even": partial(_conv, (1, 12, 8, 32), (32, 3, 3, 32), 60),
    "3x3, odd": partial(_conv, (2, 11, 13, 34), (43, 3, 3, 34), 60),
    "3x3, valid": partial(_conv, (1, 33, 15, 64), (70, 3, 3, 64), 90, "uint8", padding="VALID"),
    "depthwise": partial(strained, "DepthwiseConv2D", (1, 9, 9, 70), (1, 3, 3, 70), 60),
    "depthwise beyond int8": partial(
        strained, "DepthwiseConv2D", (1, 9, 9, 70), (1, 3, 3, 70), 60, "uint8", strides=(2, 2)
    ),
}
