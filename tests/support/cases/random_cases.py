"""Seeded cases for each operator, with scales fitted so that outputs spread over the codes.

Odd seeds use scales that are powers of two. Exact ties are then common, where with arbitrary
scales they almost never occur.
"""

import math
import zlib

import numpy as np

from bittrue import Quantization, Tensor, TensorSpec
from support.case import Case, indexes

ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU6", "RELU1")
# Below, at and above the widths of vectors and blocks on every instruction set.
CHANNELS = (1, 3, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 80)


class Draw:
    """`Draw(op, seed).case()`. Keywords of the methods fix what is otherwise drawn."""

    def __init__(self, op, seed, dtype="int8"):
        self.op, self.dtype, self.ties = op, np.dtype(dtype), seed % 2 == 1
        self.rng = np.random.default_rng([zlib.crc32(op.encode()), seed])
        self.middle = 0 if self.dtype == np.int8 else 128

    def case(self, **fixed):
        return _MAKERS[self.op](self, **fixed)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def scale(self, around):
        scale = around * 2 ** self.rng.uniform(-0.7, 0.7, np.shape(around))
        return 2 ** np.round(np.log2(scale)) if self.ties else scale

    def codes(self, shape, spread=128, center=None):
        center = self.middle if center is None else center
        values = self.rng.integers(center - spread, center + spread, shape)
        return np.clip(values, self.middle - 128, self.middle + 127).astype(self.dtype)

    def activations(self, shape, scale=0.05):
        zero_point = self.middle + self.pick((-128, 127, 0, *self.rng.integers(-60, 60, 4)))
        return Tensor(self.codes(shape), Quantization(self.scale(scale), zero_point))

    def output(self, scale):
        zero_point = self.middle + self.between(-40, 40)
        return TensorSpec(self.dtype, Quantization(self.scale(scale), zero_point))

    def shape(self, rank=None):
        rank = self.between(1, 4) if rank is None else rank
        return (*(self.between(1, 5) for _ in range(rank - 1)), self.pick(CHANNELS))

    def window(self, taps, dilations=(1, 1), depth=1):
        """The shape of an image that fits the window, and the window's attributes."""
        strides = self.between(1, 3), self.between(1, 3)
        sizes = [(t - 1) * d + self.between(1, 12) for t, d in zip(taps, dilations, strict=True)]
        attributes = {"strides": strides, "padding": self.pick(("SAME", "VALID"))}
        return (self.between(1, 2), *sizes, depth), attributes

    def weighted_sum(self, shape, weight_shape, axis, attributes, per_channel=None):
        """Inputs, weights and bias whose outputs lie around [-3, 3], where activations bite."""
        channels = weight_shape[axis]
        terms = math.prod(weight_shape) // channels
        # Ties need a short shift, and so small totals.
        spread = 3 if self.ties else 128
        image = self.activations(shape)
        zero_point = image.quantization.zero_point
        if self.ties:
            image = Tensor(self.codes(shape, 8, zero_point), image.quantization)
        weight_zero_point = 0 if self.dtype == np.int8 else self.between(110, 146)
        weights = self.codes(weight_shape, spread, weight_zero_point)
        size = np.sqrt(np.mean((image.data.astype(float) - zero_point) ** 2) + 1)
        total = size * spread / math.sqrt(3) * math.sqrt(terms)
        if per_channel is None:
            per_channel = self.dtype == np.int8 and self.pick((True, True, False))
        unit = 2 / total / image.quantization.scale
        scales = np.float32(self.scale(np.full(channels if per_channel else 1, unit)))
        bias = self.rng.integers(-int(total) - 1, int(total) + 2, channels).astype(np.int32)
        inputs = [
            image,
            Tensor(weights, Quantization(scales, weight_zero_point, axis)),
            Tensor(bias, Quantization(scales * np.float32(image.quantization.scale), 0, 0)),
        ]
        output = self.output(0.2 if self.ties else 0.04)
        return Case(self.op, inputs, output, {"activation": self.pick(ACTIVATIONS), **attributes})


def _convolution(draw, taps=None, depth=None, channels=None, shape=None, per_channel=None, **fixed):
    taps = taps or draw.pick(((1, 1), (3, 3), (3, 3), (2, 3), (5, 1), (1, 4), (4, 7)))
    dilations = fixed.get("dilations") or draw.pick(((1, 1), (1, 1), (2, 1), (2, 3)))
    depth = depth or draw.pick(CHANNELS)
    drawn_shape, attributes = draw.window(taps, dilations, depth)
    attributes = {**attributes, "dilations": dilations, **fixed}
    if draw.op == "Conv2D":
        weight_shape, axis = (channels or draw.pick(CHANNELS), *taps, depth), 0
    else:
        weight_shape, axis = (1, *taps, channels or depth * draw.pick((1, 1, 1, 2, 3))), 3
    return draw.weighted_sum(shape or drawn_shape, weight_shape, axis, attributes, per_channel)


def _fully_connected(draw, rows=None, depth=None, channels=None, per_channel=None, **fixed):
    depth, channels = depth or draw.between(1, 150), channels or draw.pick(CHANNELS)
    shape = (rows, depth) if rows else (*draw.shape(draw.between(2, 3))[:-1], depth)
    attributes = {"keep_num_dims": draw.pick((False, True)), **fixed}
    return draw.weighted_sum(shape, (channels, depth), 0, attributes, per_channel)


def _binary(draw, shapes=None, **fixed):
    if shapes is None:
        full = draw.shape()
        shapes = [full, full]
        for side in draw.pick(((), (), (0,), (1,), (0, 1))):
            thinned = [draw.pick((size, size, 1)) for size in full]
            shapes[side] = tuple(thinned[draw.between(0, len(full) - 1) :])
    scale = 0.015 if draw.op == "Mul" else 0.02
    inputs = [
        Tensor(
            draw.codes(shape), Quantization(draw.scale(scale), draw.middle + draw.between(-9, 9))
        )
        for shape in shapes
    ]
    output = draw.output(0.025 if draw.op == "Mul" else 0.05)
    if draw.op == "Mul" and draw.ties:
        inputs = [
            Tensor(draw.codes(x.data.shape, 16), Quantization(2.0**-3, x.quantization.zero_point))
            for x in inputs
        ]
        output = draw.output(2.0**-4)
    return Case(draw.op, inputs, output, {"activation": draw.pick(ACTIVATIONS), **fixed})


def _pool(draw, **fixed):
    taps = draw.between(1, 4), draw.between(1, 4)
    shape, attributes = draw.window(taps, depth=draw.pick(CHANNELS))
    # A maximum is usually high, so it needs room under an activation's upper limit.
    zero_point = draw.middle + (100 if draw.op == "MaxPool2D" else draw.between(-30, 30))
    image = Tensor(draw.codes(shape), Quantization(draw.scale(0.05), zero_point))
    attributes = {**attributes, "filter_size": taps, "activation": draw.pick(ACTIVATIONS), **fixed}
    return Case(draw.op, [image], TensorSpec(draw.dtype, image.quantization), attributes)


def _mean(draw, shape=None, axes=None, **fixed):
    shape = shape or draw.shape(draw.between(2, 4))
    rank = len(shape)
    if axes is None:
        axes = draw.rng.integers(-rank, rank, draw.between(1, rank - 1))
    zero_point = draw.middle + draw.between(-20, 20)
    values = Tensor(draw.codes(shape), Quantization(draw.scale(0.05), zero_point))
    output = draw.pick((draw.output(0.04), TensorSpec(draw.dtype, values.quantization)))
    attributes = {"keep_dims": draw.pick((False, True)), **fixed}
    return Case("Mean", [values, indexes(axes)], output, attributes)


def _softmax(draw, shape=None, **fixed):
    shape = shape or (*draw.shape()[:-1], draw.pick((2, 5, 10, 17, 40)))
    logits = draw.activations(shape, draw.pick((0.005, 0.01, 0.02)))
    output = TensorSpec(draw.dtype, Quantization(1 / 256, draw.middle - 128))
    return Case("Softmax", [logits], output, {"beta": draw.pick((1.0, 1.0, 0.5, 1.7)), **fixed})


def _quantize(draw, source=None):
    source = source or draw.pick(("float32", "float32", "int8", "uint8"))
    output = draw.output(0.1)
    if source == "float32":
        # Every tie, and the floats on either side of it.
        ties = np.float32(np.arange(-180, 180) + 0.5) * np.float32(output.quantization.scale)
        values = Tensor(np.stack([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]))
    else:
        zero_point = draw.between(-20, 20) + (128 if source == "uint8" else 0)
        quantization = Quantization(draw.scale(draw.pick((0.03, 0.1, 0.2))), zero_point)
        values = Tensor(np.arange(256).astype(source), quantization)
    return Case("Quantize", [values], output)


def _dequantize(draw):
    codes = Tensor(np.arange(256).astype(draw.dtype), draw.activations(()).quantization)
    return Case("Dequantize", [codes], TensorSpec("float32"))


def _curve(draw):
    codes = Tensor(np.arange(256).astype(draw.dtype), draw.activations((), 0.02).quantization)
    scale, zero_point = (1 / 128, 0) if draw.op == "Tanh" else (1 / 256, -128)
    output = TensorSpec(draw.dtype, Quantization(scale, draw.middle + zero_point))
    return Case(draw.op, [codes], output)


def _movement(draw):
    first = draw.activations(draw.shape())
    shape = first.data.shape
    rank, attributes = len(shape), {}
    if draw.op == "Reshape":
        others = [indexes([shape[-1], -1])]
    elif draw.op == "Transpose":
        others = [indexes(draw.rng.permutation(rank))]
    elif draw.op == "Pad":
        others = [indexes(draw.rng.integers(0, 3, (rank, 2)))]
    else:
        attributes = {"axis": draw.between(-rank, rank - 1)}
        axis = attributes["axis"] % rank
        shapes = [(*shape[:axis], draw.between(1, 40), *shape[axis + 1 :]) for _ in range(2)]
        others = [Tensor(draw.codes(each), first.quantization) for each in shapes]
    return Case(draw.op, [first, *others], TensorSpec(draw.dtype, first.quantization), attributes)


_MAKERS = {
    "Conv2D": _convolution,
    "DepthwiseConv2D": _convolution,
    "FullyConnected": _fully_connected,
    **dict.fromkeys(("Add", "Sub", "Mul"), _binary),
    **dict.fromkeys(("AveragePool2D", "MaxPool2D"), _pool),
    "Mean": _mean,
    "Softmax": _softmax,
    **dict.fromkeys(("Tanh", "Logistic"), _curve),
    "Quantize": _quantize,
    "Dequantize": _dequantize,
    **dict.fromkeys(("Reshape", "Transpose", "Pad", "Concatenation"), _movement),
}
OPS = tuple(_MAKERS)
MOVEMENT_OPS = ("Reshape", "Transpose", "Pad", "Concatenation")
