"""Seeded networks: chains and branches of many operators, on images of odd shapes.

Each output's range is calibrated on the real values that it has to hold, as a converter would do
it. Otherwise a long chain would saturate or die out, and hide every later error.
"""

import random
from typing import NamedTuple

import numpy as np

from bittrue import Tensor, TensorSpec
from bittrue.graph import Node
from support.case import Case, indexes, spec, tensor
from support.models.graphs import GraphBuilder

_SIZES = (1, 2, 3, 5, 7, 9)
_CHANNELS = (1, 3, 5, 8, 17, 33)
_MAX_ELEMENTS = 6000


class Value(NamedTuple):
    index: int
    tensor: Tensor

    @property
    def shape(self):
        return self.tensor.data.shape

    @property
    def scale(self):
        return self.tensor.quantization.scale


class RandomGraph:
    """Every step takes an image of rank 4 and gives one."""

    def __init__(self, seed, dtype, steps):
        self.draw, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.dtype, self.limits = np.dtype(dtype), np.iinfo(dtype)
        self._builder, self._unread, self.feeds = GraphBuilder(), set(), {}
        self.images = [self._input(f"x{n}") for n in range(self.draw.randint(1, 2))]
        choices = [step for step, types in _STEPS.items() if dtype in types]
        for _ in range(steps):
            is_branch = self.draw.random() < 0.3
            image = self.draw.choice(self.images) if is_branch else self.images[-1]
            result = self.draw.choice(choices)(self, image)
            data = result.tensor.data
            if data.size <= _MAX_ELEMENTS and len(np.unique(data)) > 8:
                self.images.append(result)

    def model(self):
        """Its outputs are the tensors that nothing reads, and one that later nodes may."""
        early = self._builder.nodes[len(self._builder.nodes) // 2].outputs[0]
        return self._builder.model(*sorted(self._unread | {early}))

    def codes(self, shape, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        return self.rng.integers(limits.min + 1, limits.max, shape, limits.dtype, endpoint=True)

    def covering(self, low, high):
        low, high = min(low, -1e-3), max(high, 1e-3)
        if self.dtype == np.int16:
            return spec(max(-low, high) / 32000, 0, self.dtype)
        scale = (high - low) / 255
        return spec(scale, self.limits.min + round(-low / scale), self.dtype)

    def constant(self, shape):
        return Tensor(self.codes(shape), self.covering(-1, 1.5).quantization)

    def peer(self, image):
        """An operand that broadcasts with the image: from another branch, if there is one."""
        fitting = [
            each
            for each in self.images
            if all(a == b or 1 in (a, b) for a, b in zip(each.shape, image.shape, strict=True))
            and each is not image
        ]
        return self.draw.choice([*fitting, self.constant(image.shape[3:])])

    def moved(self, op, *operands, **attributes):
        """For an operator that keeps its input's quantization."""
        first = next(each.tensor for each in operands if isinstance(each, Value))
        return self.add(op, operands, TensorSpec(self.dtype, first.quantization), attributes)

    def scaled(self, op, *operands, **attributes):
        reals = [_real(each.tensor if isinstance(each, Value) else each) for each in operands]
        result = Case(op, reals, TensorSpec("float32"), attributes).run()
        output = self.covering(*np.quantile(result, [0.01, 0.99]).tolist())
        return self.add(op, operands, output, attributes)

    def add(self, op, operands, output, attributes=None):
        g, attributes = self._builder, attributes or {}
        given = [each.tensor if isinstance(each, Value) else each for each in operands]
        results = Case(op, given, output if isinstance(output, list) else [output], attributes)
        inputs = [
            x.index if isinstance(x, Value) else g.constant(x.data, x.data.dtype, x.quantization)
            for x in operands
        ]
        values = []
        for data, each in zip(results.run(), results.output, strict=True):
            index = g.tensor(f"{op}{len(g.tensors)}", data.shape, each.dtype, each.quantization)
            values.append(Value(index, Tensor(data, each.quantization)))
        g.nodes.append(Node(op, tuple(inputs), tuple(each.index for each in values), attributes))
        self._unread = self._unread.difference(inputs) | {each.index for each in values}
        return self.draw.choice(values)

    def _input(self, name):
        height, width = self.draw.choices(_SIZES[2:], k=2)
        shape = (self.draw.choice((1, 1, 2)), height, width, self.draw.choice(_CHANNELS))
        given = self.constant(shape)
        self.feeds[name] = given.data
        options = {"dtype": self.dtype, "quantization": given.quantization}
        return Value(self._builder.input(name, shape, **options), given)


def _real(operand):
    if (quantization := operand.quantization) is None:
        return operand
    shape = [-1 if axis == quantization.axis else 1 for axis in range(operand.data.ndim)]
    offsets, scales = (np.reshape(x, shape) for x in (quantization.zero_point, quantization.scale))
    return Tensor(np.float32((operand.data - offsets) * scales))


def _layer(g, x, shape, axis):
    """Weights and a bias."""
    channels, is_uint8 = shape[axis], g.dtype == np.uint8
    scales = g.rng.uniform(0.5, 1.5, 1 if is_uint8 else channels) / 100
    scales /= np.sqrt(np.prod(shape) / channels)
    dtype = "uint8" if is_uint8 else "int8"
    weights = tensor(g.codes(shape, dtype), scales, 125 * is_uint8, dtype, axis)
    bias_type = "int64" if g.dtype == np.int16 else "int32"
    return weights, tensor(g.rng.integers(-999, 999, channels), scales * x.scale, 0, bias_type, 0)


def _window(g, x):
    size = tuple(g.draw.randint(1, min(3, n)) for n in x.shape[1:3])
    strides = tuple(g.draw.choices((1, 1, 1, 2), k=2))
    return size, {"strides": strides, "padding": g.draw.choice(("SAME", "SAME", "VALID"))}


def _activation(g):
    return g.draw.choice(("NONE", "NONE", "NONE", "RELU", "RELU6"))


def _convolution(g, x):
    size, attributes = _window(g, x)
    layer = _layer(g, x, (g.draw.choice(_CHANNELS), *size, x.shape[3]), 0)
    return g.scaled("Conv2D", x, *layer, activation=_activation(g), **attributes)


def _depthwise(g, x):
    size, attributes = _window(g, x)
    layer = _layer(g, x, (1, *size, x.shape[3] * g.draw.choice((1, 1, 2))), 3)
    return g.scaled("DepthwiseConv2D", x, *layer, activation=_activation(g), **attributes)


def _transposed(g, x):
    batch, height, width, depth = x.shape
    weights, bias = _layer(g, x, (channels := g.draw.choice(_CHANNELS[:4]), 3, 2, depth), 0)
    shape = indexes([batch, 2 * height, width, channels])
    return g.scaled("TransposeConv", shape, weights, x, bias, strides=(2, 1), padding="SAME")


def _dense(g, x):
    layer = _layer(g, x, (g.draw.choice(_CHANNELS), x.shape[3]), 0)
    return g.scaled("FullyConnected", x, *layer, keep_num_dims=True)


def _self_product(g, x):
    return g.scaled("BatchMatMul", x, x, adj_y=True)


def _pool(g, x):
    size, attributes = _window(g, x)
    return g.moved(g.draw.choice(("AveragePool2D", "MaxPool2D")), x, filter_size=size, **attributes)


def _arithmetic(g, x):
    operands = g.draw.sample([x, g.peer(x)], 2)
    return g.scaled(g.draw.choice(("Add", "Sub", "Mul")), *operands, activation=_activation(g))


def _residual(g, x):
    layer = _layer(g, x, (1, 3, 3, x.shape[3]), 3)
    return g.scaled("Add", x, g.scaled("DepthwiseConv2D", x, *layer, padding="SAME"))


def _squeeze_and_excite(g, x):
    mean = g.scaled("Mean", x, indexes([1, 2]), keep_dims=True)
    return g.scaled("Mul", x, _curve(g, mean))


def _curve(g, x):
    op = g.draw.choice(("Logistic", "Tanh", "Softmax"))
    if g.dtype == np.int16:
        return g.add(op, [x], spec(2**-15, 0, g.dtype))
    scale, zero_point = (2**-7, 128) if op == "Tanh" else (2**-8, 0)
    return g.add(op, [x], spec(scale, g.limits.min + zero_point, g.dtype))


def _rectifier(g, x):
    op = g.draw.choice(("Relu", "Relu6", "LeakyRelu"))
    return g.scaled(op, x, **({"alpha": 0.3} if op == "LeakyRelu" else {}))


def _byte_function(g, x):
    if g.draw.random() < 0.5:
        return g.scaled("HardSwish", x)
    return g.scaled("PRelu", x, g.constant((1, 1, x.shape[3])))


def _signed_function(g, x):
    op = g.draw.choice(("Abs", "Gelu", "SquaredDifference"))
    return g.scaled(op, x, *[g.peer(x)] * (op == "SquaredDifference"))


def _extreme(g, x):
    mirrored = g.moved("ReverseV2", x, indexes([g.draw.randrange(4)]))
    return g.moved(g.draw.choice(("Maximum", "Minimum")), x, mirrored)


def _choice(g, x):
    mask = g.add(g.draw.choice(("Less", "GreaterEqual")), [x, g.peer(x)], TensorSpec("bool"))
    mirrored = g.moved("ReverseV2", x, indexes([3]))
    return g.add("SelectV2", [mask, x, mirrored], TensorSpec(g.dtype, x.tensor.quantization))


def _reduction(g, x):
    op = g.draw.choice(("Mean", "Sum", "ReduceMax", "ReduceMin"))
    make = g.moved if op.startswith("Reduce") else g.scaled
    return make(op, x, indexes([g.draw.randrange(1, 4)]), keep_dims=True)


def _resize(g, x):
    op = g.draw.choice(("ResizeBilinear", "ResizeNearestNeighbor"))
    mode = g.draw.choice(({}, {"align_corners": True}, {"half_pixel_centers": True}))
    return g.moved(op, x, indexes(g.draw.choices(_SIZES[2:], k=2)), **mode)


def _requantize(g, x):
    reals = _real(x.tensor).data
    output = g.covering(0.9 * float(reals.min()), 1.2 * float(reals.max()))
    if g.draw.random() < 0.5:
        x = g.add("Neg", [g.add("Dequantize", [x], TensorSpec("float32"))], TensorSpec("float32"))
        output = g.covering(-float(reals.max()), -float(reals.min()))
    return g.add("Quantize", [x], output)


def _rearrangement(g, x):
    order = g.draw.sample(range(4), 4)
    if g.draw.random() < 0.5:
        return g.moved("Transpose", x, indexes(order))
    return g.moved("Reshape", x, indexes([x.shape[axis] for axis in order]))


def _padding(g, x):
    margins = [[0, 0], *([g.draw.randrange(min(n, 3)) for _ in "ab"] for n in x.shape[1:])]
    mode = g.draw.choice((None, "REFLECT", "SYMMETRIC"))
    if mode:
        return g.moved("MirrorPad", x, indexes(margins), mode=mode)
    return g.moved("Pad", x, indexes(margins))


def _slice(g, x):
    begin = [g.draw.randrange(min(n, 2)) for n in x.shape]
    if g.draw.random() < 0.5:
        return g.moved("Slice", x, indexes(begin), indexes([-1] * 4))
    strides = g.draw.choices((1, 1, 2), k=4)
    return g.moved("StridedSlice", x, *map(indexes, (begin, x.shape, strides)))


def _join(g, x):
    axis = g.draw.randrange(4)
    picked = g.moved("Gather", x, indexes(g.rng.integers(x.shape[axis], size=2)), axis=axis)
    return g.moved("Concatenation", picked, x, axis=axis)


def _split(g, x):
    axis = g.draw.randrange(4)
    tiled = g.moved("Concatenation", x, g.moved("ReverseV2", x, indexes([2])), axis=3 - axis)
    count = next(n for n in (3, 2, 1) if tiled.shape[axis] % n == 0)
    outputs = [TensorSpec(g.dtype, x.tensor.quantization)] * count
    return g.add("Split", [indexes(axis), tiled], outputs)


def _stack(g, x):
    stacked = g.moved("Pack", x, g.moved("ReverseV2", x, indexes([1])), axis=g.draw.randrange(5))
    return g.moved("Reshape", stacked, indexes([*x.shape[:3], -1]))


_EVERY = ("int8", "uint8", "int16")
_STEPS = {
    **dict.fromkeys((_convolution, _depthwise, _transposed, _dense, _pool, _residual), _EVERY),
    **dict.fromkeys((_arithmetic, _squeeze_and_excite, _curve, _rectifier, _extreme), _EVERY),
    **dict.fromkeys((_reduction, _resize, _requantize, _rearrangement, _padding), _EVERY),
    **dict.fromkeys((_slice, _join, _split, _stack), _EVERY),
    **dict.fromkeys((_byte_function, _choice), ("int8", "uint8")),
    _signed_function: ("int8",),
    _self_product: ("int8", "int16"),
}
