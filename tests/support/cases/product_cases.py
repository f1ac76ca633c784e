"""Seeded cases for convolutions and matrix products.

A `dtype` is that of the activations, or one of the mixed forms in `DATATYPES`. Odd seeds have
scales that are powers of two, which makes ties common.
"""

import math
from functools import partial

import numpy as np

from bittrue import Quantization, Tensor, TensorSpec
from support.case import Case, indexes
from support.cases.random_cases import ACTIVATIONS, CHANNELS, Draw

# Input, weights, bias and output.
DATATYPES = {
    "int8": ("int8", "int8", "int32", "int8"),
    "uint8": ("uint8", "uint8", "int32", "uint8"),
    "int16": ("int16", "int8", "int64", "int16"),
    "int16-bias32": ("int16", "int8", "int32", "int16"),
    "int16x16": ("int16", "int16", None, "int16"),
    "uint8-to-int16": ("uint8", "uint8", "int32", "int16"),
    "int8-to-int32": ("int8", "int8", None, "int32"),
    "hybrid": ("float32", "int8", "float32", "float32"),
    "float32": ("float32", "float32", "float32", "float32"),
}
_COMMON = ("int8", "int16", "hybrid", "float32")
DTYPES = {
    "Conv2D": (*_COMMON, "uint8", "int16-bias32"),
    "DepthwiseConv2D": (*_COMMON, "uint8"),
    "FullyConnected": (*_COMMON, "uint8", "int16-bias32", "uint8-to-int16"),
    "TransposeConv": (*_COMMON, "uint8", "int16-bias32"),
    "BatchMatMul": (*_COMMON, "int16x16", "int8-to-int32"),
}


class Product(Draw):
    """`weight_bits=4` keeps the weights within int4."""

    def __init__(self, op, seed, dtype, weight_bits=None):
        super().__init__(op, seed)
        self.types, self.weight_bits = DATATYPES[dtype], weight_bits

    def zero_point(self, dtype):
        if "int16" in (dtype, self.types[0]):
            return 0
        return self.between(-30, 30) + 128 * (dtype == "uint8")

    def values(self, shape, dtype, zero_point=0, bits=None):
        if dtype == "float32":
            if self.ties:
                # With ends of -127 and 127 or 128, a row's scale is 1 and every half is a tie.
                halves = np.clip(self.rng.integers(-400, 400, shape) / 2, -127, 127)
                return np.float32(np.where(halves == 127, self.pick((127, 128)), halves) / 64)
            return np.float32(self.rng.normal(self.pick((0, 0.7)), 1, shape))
        limits = np.iinfo(dtype)
        if self.ties or bits:
            spread = 8 if bits else 4
            return self.rng.integers(zero_point - spread, zero_point + spread, shape).astype(dtype)
        return self.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)

    def layer(self, shape, weight_shape, axis, attributes, terms=None, has_bias=True):
        """Scales are fitted so that the outputs lie around [-3, 3], where activations bite."""
        input_type, weight_type, bias_type, output_type = self.types
        channels = weight_shape[axis]
        terms = terms or math.prod(weight_shape) // channels
        is_float = input_type == "float32"
        takes_zero_point = weight_type == "uint8" or (self.op == "BatchMatMul" and not is_float)
        zero_points = (
            0 if is_float else self.zero_point(input_type),
            self.zero_point(weight_type) if takes_zero_point else 0,
        )
        image = self.values(shape, input_type, zero_points[0])
        weights = self.values(weight_shape, weight_type, zero_points[1], self.weight_bits)
        if self.types == DATATYPES["hybrid"]:
            weights = np.maximum(weights, -127)
        total = math.sqrt(terms) * math.prod(
            math.sqrt(np.mean((each.astype(float) - zero) ** 2) + 0.1)
            for each, zero in zip((image, weights), zero_points, strict=True)
        )
        input_scale = np.float32(1 if is_float else self.scale(0.05))
        per_channel = not takes_zero_point and self.pick((True, True, False))
        per_channel |= self.needs_channel_scales(shape, weight_shape)
        count = channels if per_channel else 1
        scales = np.float32(self.scale(np.full(count, 2 / total / input_scale)))
        weight_grid = Quantization(scales, zero_points[1], axis % len(weight_shape))
        inputs = [
            Tensor(image, None if is_float else Quantization(input_scale, zero_points[0])),
            Tensor(weights, None if weight_type == "float32" else weight_grid),
        ]
        if has_bias:
            bias = self.rng.uniform(-1, 1, channels) * (1 if is_float else total)
            bias_grid = None if is_float else Quantization(scales * input_scale, 0, 0)
            inputs.append(Tensor(bias.astype(bias_type), bias_grid))
        if self.op != "BatchMatMul":
            attributes = {"activation": self.pick(ACTIVATIONS), **attributes}
        if (input_type, bias_type) == ("int16", "int32"):
            attributes["quantized_bias_type"] = "INT32"
        return Case(self.op, inputs, self.fitted_output(output_type), attributes)

    def needs_channel_scales(self, shape, weight_shape):
        """LiteRT's hybrid depthwise and grouped kernels read one scale for each channel."""
        grouped = self.op == "Conv2D" and shape[-1] != weight_shape[-1]
        return self.types == DATATYPES["hybrid"] and (grouped or self.op == "DepthwiseConv2D")

    def fitted_output(self, dtype):
        if dtype in ("float32", "int32"):
            return TensorSpec(dtype)
        scale = 0.2 if self.ties else 2e-4 if dtype == "int16" else 0.04
        return TensorSpec(dtype, Quantization(self.scale(scale), self.zero_point(dtype)))


def convolution(draw, taps=None, depth=None, groups=None):
    taps = taps or draw.pick(((1, 1), (3, 3), (2, 3), (5, 1), (1, 4)))
    dilations = draw.pick(((1, 1), (1, 1), (2, 1), (2, 3)))
    depth = depth or draw.pick(CHANNELS[:10])
    if draw.op == "Conv2D":
        groups = groups or draw.pick((1, 1, 2, 3))
        weight_shape, axis = (groups * draw.pick(CHANNELS), *taps, depth), 0
    else:
        groups, weight_shape, axis = 1, (1, *taps, depth * draw.pick((1, 1, 2, 3))), 3
    shape, attributes = draw.window(taps, dilations, depth * groups)
    return draw.layer(shape, weight_shape, axis, {**attributes, "dilations": dilations})


def fully_connected(draw, depth=None):
    depth = depth or draw.between(1, 150)
    shape = (*draw.shape(draw.between(2, 3))[:-1], depth)
    flags = {
        name: draw.pick((False, True)) for name in ("keep_num_dims", "asymmetric_quantize_inputs")
    }
    # From bytes to int16, LiteRT crashes without a bias.
    has_bias = draw.pick((True, True, False)) or draw.types[0] != draw.types[3]
    return draw.layer(shape, (draw.pick(CHANNELS), depth), 0, flags, has_bias=has_bias)


def transposed_convolution(draw, depth=None):
    taps = draw.pick(((1, 1), (2, 2), (3, 3), (4, 4), (2, 5), (7, 1)))
    wanted, attributes = draw.window(taps, depth=draw.pick(CHANNELS[:12]))
    sizes = [
        (size - (1 if attributes["padding"] == "SAME" else tap)) // stride + 1
        for size, tap, stride in zip(wanted[1:3], taps, attributes["strides"], strict=True)
    ]
    depth = depth or draw.pick(CHANNELS[:10])
    terms = depth * math.prod(-(-t // s) for t, s in zip(taps, attributes["strides"], strict=True))
    shapes = (wanted[0], *sizes, depth), (wanted[3], *taps, depth)
    case = draw.layer(*shapes, 0, attributes, terms, has_bias=draw.pick((True, True, False)))
    image, weights, *bias = case.inputs
    return case.but(inputs=[indexes(wanted), weights, image, *bias], varying=(2,))


def batch_matmul(draw, depth=None, batches=None):
    rows, depth, columns = draw.between(1, 40), depth or draw.between(1, 70), draw.pick(CHANNELS)
    flags = {
        name: draw.pick((False, True)) for name in ("adj_x", "adj_y", "asymmetric_quantize_inputs")
    }
    is_hybrid = draw.types == DATATYPES["hybrid"]
    layouts = [((), ()), ((3,), ()), ((2,), (2,)), ((), (2,)), ((1, 3), (3,)), ((2, 1), (1, 3))]
    layouts += [] if is_hybrid else [((2, 3), (2, 3)), ((2, 1, 2), (3, 2))]
    batches = batches or draw.pick(layouts)
    x = (*batches[0], *((depth, rows) if flags["adj_x"] else (rows, depth)))
    y = (*batches[1], *((columns, depth) if flags["adj_y"] else (depth, columns)))
    case = draw.layer(x, y, -1 - flags["adj_y"], flags, depth, has_bias=False)
    return case.but(varying=(0,) if is_hybrid else draw.pick(((0,), (0, 1))))


_BUILDERS = {
    "Conv2D": convolution,
    "DepthwiseConv2D": convolution,
    "FullyConnected": fully_connected,
    "TransposeConv": transposed_convolution,
    "BatchMatMul": batch_matmul,
}


def make(op, seed, dtype, weight_bits=None, **fixed):
    return _BUILDERS[op](Product(op, seed, dtype, weight_bits), **fixed)


MAKERS = {op: partial(make, op) for op in _BUILDERS}
