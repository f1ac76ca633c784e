"""Random calls of ONNX's quantized operators, with ONNX's operands and attributes."""

from dataclasses import dataclass, field

import numpy as np

import bittrue
from bittrue import Tensor, TensorSpec

_OWN_NAMES = {"transA": "trans_a", "transB": "trans_b"}
_BROADCASTS = [
    ((9, 70), (9, 70)),
    ((40, 1), (1, 30)),
    ((1, 30), (40, 1)),
    ((40, 1, 1), (30, 1)),
    ((30, 1), (40, 1, 1)),
    ((40, 30, 1), (1,)),
    ((), (600,)),
    ((600,), ()),
    ((2, 8, 1, 1), (2, 8, 5, 7)),
]


@dataclass(frozen=True)
class NodeCase:
    """`inputs` are arrays or None. A model is fed those at the positions in `varying`."""

    op: str
    inputs: list
    output_dtypes: list
    attributes: dict = field(default_factory=dict)
    varying: tuple = (0,)

    def __repr__(self):
        shown = [x if x is None or x.size == 1 else (x.dtype.name, x.shape) for x in self.inputs]
        return f"{self.op} {self.attributes} {shown}"

    def run(self, backend="reference"):
        inputs = [None if each is None else Tensor(each) for each in self.inputs]
        attributes = {_OWN_NAMES.get(name, name): x for name, x in self.attributes.items()}
        outputs = list(map(TensorSpec, self.output_dtypes))
        return [x.data for x in bittrue.run_op(self.op, inputs, outputs, attributes, None, backend)]


def codes(rng, dtype, shape=()):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def parameters(rng, dtype, size=1.0, shape=()):
    """Scales are small multiples of one number, which makes ties common."""
    middle = (int(np.iinfo(dtype).min) + int(np.iinfo(dtype).max)) // 2
    scale = np.asarray(rng.integers(2, 9, shape) * np.float32(size * 0.013), np.float32)
    return [scale, np.asarray(middle + rng.integers(-60, 60, shape), dtype)]


def coded(rng, dtype, shape):
    return [codes(rng, dtype, shape), *parameters(rng, dtype)]


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _per_axis(rng, dtype):
    axis = _pick(rng, None, 0, 1, -1)
    shape = () if axis is None else ((3, 5, 40)[axis],)
    return parameters(rng, dtype, shape=shape), {} if axis is None else {"axis": axis}


def _quantize(rng, dtype):
    (scale, zero_point), attributes = _per_axis(rng, dtype)
    reals = (rng.integers(-500, 500, (3, 5, 40)) * np.float32(0.013)).astype(np.float32)
    reals.flat[:4] = np.inf, -np.inf, 3e9, -0.0
    return NodeCase("QuantizeLinear", [reals, scale, zero_point], [dtype], attributes)


def _dequantize(rng, dtype):
    (scale, zero_point), attributes = _per_axis(rng, dtype)
    inputs = [codes(rng, dtype, (3, 5, 40)), scale, *[zero_point] * (dtype != "int32")]
    return NodeCase("DequantizeLinear", inputs, ["float32"], attributes)


def _dynamic_quantize(rng, dtype):
    low, high = _pick(rng, (-300, 211), (1, 511), (-510, 0), (-3, 900))
    reals = rng.integers(low, high, (rng.integers(1, 9), 131)) * _pick(rng, 0.25, 0.013)
    return NodeCase("DynamicQuantizeLinear", [reals.astype(np.float32)], [dtype, "float32", dtype])


def _binary(op, size):
    def make(rng, dtype):
        first, second = (coded(rng, dtype, shape) for shape in _pick(rng, *_BROADCASTS))
        inputs = [*first, *second, *parameters(rng, dtype, size)]
        return NodeCase(op, inputs, [dtype], varying=(0, 3))

    return make


def _curve(op, size, **attributes):
    def make(rng, dtype):
        inputs = [np.arange(256).astype(dtype), *parameters(rng, dtype)]
        return NodeCase(op, [*inputs, *parameters(rng, dtype, size)], [dtype], attributes)

    return make


def _softmax(rng, dtype):
    source = [codes(rng, dtype, (50, 3, 12)), *parameters(rng, dtype, 0.3)]
    scale = np.asarray(1 / _pick(rng, 255, 256, 600.5), np.float32)
    zero_point = np.asarray(np.iinfo(dtype).min + _pick(rng, 0, 0, 7), dtype)
    attributes = {"axis": _pick(rng, -1, 1, 0), "opset": _pick(rng, 11, 13)}
    if attributes == {"axis": 0, "opset": 11}:
        scale = scale / np.float32(50)
    return NodeCase("QLinearSoftmax", [*source, np.asarray(scale), zero_point], [dtype], attributes)


def _concat(rng, dtype):
    axis, output = _pick(rng, 0, 1, -1), parameters(rng, dtype)
    alike = [codes(rng, dtype, (8, 40)), *output]
    inputs = [*output, *coded(rng, dtype, (8, 40)), *alike, *coded(rng, dtype, (8, 40))]
    return NodeCase("QLinearConcat", inputs, [dtype], {"axis": axis}, varying=(2, 5, 8))


def _where(rng, dtype):
    condition = rng.random(_pick(rng, (8, 40), (8, 1))) < 0.5
    inputs = [condition, *coded(rng, dtype, (8, 40)), *coded(rng, dtype, (40,))]
    return NodeCase("QLinearWhere", [*inputs, *parameters(rng, dtype)], [dtype], varying=(0, 1, 4))


def _sliding(rng, rank):
    taps = rng.integers(1, 5, rank)
    attributes = {"kernel_shape": taps.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if rng.random() < 0.3:
        return attributes | {"auto_pad": _pick(rng, "VALID", "SAME_UPPER", "SAME_LOWER")}
    return attributes | {"pads": rng.integers(0, np.tile(taps, 2)).tolist()}


def _average(rng, dtype):
    rank, channels_last = _pick(rng, 1, 2, 2), _pick(rng, 0, 1)
    attributes, sizes = _sliding(rng, rank), rng.integers(4, 12, rank).tolist()
    if rng.random() < 0.2:
        sizes = attributes["kernel_shape"]
        attributes = {"kernel_shape": sizes}
    attributes |= {name: _pick(rng, 0, 1) for name in ("ceil_mode", "count_include_pad")}
    shape = (2, *sizes, 40) if channels_last else (2, 40, *sizes)
    inputs = [*coded(rng, dtype, shape), *parameters(rng, dtype)]
    attributes["channels_last"] = channels_last
    return NodeCase("QLinearAveragePool", inputs, [dtype], attributes)


def _global_average(rng, dtype):
    channels_last, sizes = _pick(rng, 0, 1), rng.integers(1, 6, _pick(rng, 1, 2, 3))
    shape = (3, *sizes, 90) if channels_last else (3, 90, *sizes)
    inputs = [*coded(rng, dtype, shape), *parameters(rng, dtype)]
    return NodeCase("QLinearGlobalAveragePool", inputs, [dtype], {"channels_last": channels_last})


def _weights(rng, input_dtype, shape, channels, mixes_signs=False):
    """The runtime multiplies int8 by uint8 only where the sum is the result."""
    signed_only = input_dtype == "int8" and not mixes_signs
    dtype = "int8" if signed_only else _pick(rng, "int8", "uint8")
    return [codes(rng, dtype, shape), *parameters(rng, dtype, shape=_pick(rng, (), (channels,)))]


def _convolution_parts(rng, dtype, mixes_signs=False):
    rank = _pick(rng, 1, 2, 2)
    groups, depth, filters = _pick(rng, (1, 5, 9), (3, 4, 2), (10, 1, 1), (4, 1, 3))
    attributes = _sliding(rng, rank) | {"group": groups}
    if "pads" in attributes:
        attributes["dilations"] = rng.integers(1, 3, rank).tolist()
    source = coded(rng, dtype, (2, groups * depth, *rng.integers(7, 12, rank)))
    shape = (groups * filters, depth, *attributes["kernel_shape"])
    return source, _weights(rng, dtype, shape, shape[0], mixes_signs), attributes


def _convolution(rng, dtype):
    source, weights, attributes = _convolution_parts(rng, dtype)
    bias = _pick(rng, [], [rng.integers(-9000, 9000, len(weights[0]), np.int32)])
    inputs = [*source, *weights, *parameters(rng, dtype, 30), *bias]
    return NodeCase("QLinearConv", inputs, [dtype], attributes)


def _integer_convolution(rng, dtype):
    (x, _, x_zero), (w, _, w_zero), attributes = _convolution_parts(rng, dtype, mixes_signs=True)
    if dtype == "int8":
        # The runtime makes x its right operand. Without VNNI, pairs saturate unless |x| <= 64.
        x = x >> 1
    zero_points = [x_zero, np.asarray(w_zero.flat[0])][: rng.integers(3)]
    return NodeCase("ConvInteger", [x, w, *zero_points], ["int32"], attributes)


def _factors(rng, dtype, mixes_signs=False):
    rows, depth, columns = rng.integers(2, 40, 3).tolist()
    left, right = _pick(
        rng,
        ((rows, depth), (depth, columns)),
        ((2, rows, depth), (depth, columns)),
        ((2, 1, rows, depth), (3, depth, columns)),
        ((depth,), (depth, columns)),
        ((rows, depth), (depth,)),
    )
    weights = _weights(rng, dtype, right, columns, mixes_signs)
    if len(right) != 2:
        weights[1:] = (np.asarray(each.flat[0]) for each in weights[1:])
    return coded(rng, dtype, left), weights


def _product(rng, dtype):
    left, right = _factors(rng, dtype)
    return NodeCase("QLinearMatMul", [*left, *right, *parameters(rng, dtype, 30)], [dtype])


def _integer_product(rng, dtype):
    (a, _, a_zero), (b, _, b_zero) = _factors(rng, dtype, mixes_signs=True)
    return NodeCase("MatMulInteger", [a, b, *[a_zero, b_zero][: rng.integers(3)]], ["int32"])


def _gemm(rng, dtype):
    rows, depth, columns = rng.integers(2, 40, 3).tolist()
    swaps_a, swaps_b = _pick(rng, 0, 1), _pick(rng, 0, 1)
    left = coded(rng, dtype, (depth, rows) if swaps_a else (rows, depth))
    right = _weights(rng, dtype, (columns, depth) if swaps_b else (depth, columns), columns)
    bias = rng.integers(-9000, 9000, _pick(rng, (), (columns,), (1, columns)), np.int32)
    output = _pick(rng, [], parameters(rng, dtype, 30))
    inputs = [*left, *right, _pick(rng, bias, bias, None), *output]
    attributes = {"transA": swaps_a, "transB": swaps_b, "alpha": _pick(rng, 1.0, 0.7)}
    return NodeCase("QGemm", inputs, [dtype if output else "float32"], attributes)


_MAKERS = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "QLinearAdd": _binary("QLinearAdd", 2),
    "QLinearMul": _binary("QLinearMul", 4),
    "QLinearSigmoid": _curve("QLinearSigmoid", 0.1),
    "QLinearLeakyRelu": _curve("QLinearLeakyRelu", 1, alpha=0.25),
    "QLinearSoftmax": _softmax,
    "QLinearConcat": _concat,
    "QLinearWhere": _where,
    "QLinearAveragePool": _average,
    "QLinearGlobalAveragePool": _global_average,
    "QLinearConv": _convolution,
    "ConvInteger": _integer_convolution,
    "QLinearMatMul": _product,
    "MatMulInteger": _integer_product,
    "QGemm": _gemm,
}
DTYPES = dict.fromkeys(_MAKERS, ("int8", "uint8")) | {
    "QuantizeLinear": ("int8", "uint8", "int16", "uint16"),
    "DequantizeLinear": ("int8", "uint8", "int16", "uint16", "int32"),
    "DynamicQuantizeLinear": ("uint8",),
}


def make(op, seed, dtype):
    return _MAKERS[op](np.random.default_rng(seed), dtype)
