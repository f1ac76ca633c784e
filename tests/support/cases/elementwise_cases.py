"""Random cases of the elementwise operators. A `dtype` is that of the main input."""

from functools import partial

import numpy as np

from bittrue import Quantization, Tensor, TensorSpec
from support.case import Case

CODES = ("int8", "uint8", "int16")
CASTABLE = (*CODES, "uint16", "int32", "uint32", "int64", "bool", "float16", "float32", "float64")
COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
# The main input's datatypes that LiteRT's kernels take, and so must we.
DATATYPES = {
    op: tuple(datatypes.split())
    for datatypes, ops in {
        "float32": "Square Sin Cos Floor Ceil Round Atan2 FakeQuant",
        "bool": "LogicalNot LogicalAnd LogicalOr",
        "int8 float32": "Elu",
        "int32 float32": "Sign AddN Pow",
        "int8 uint8 float32": "HardSwish ReluN1To1 Relu0To1",
        "int8 int16 float32": "Sqrt Rsqrt Exp Log",
        "int8 int32 float32": "SquaredDifference",
        "int8 uint8 int16 float16": "Dequantize",
        "int8 uint8 int16 float32": "Relu Relu6 Tanh Logistic Gelu LeakyRelu PRelu",
        "int8 int16 int32 float32": "FloorDiv Abs",
        "int8 uint8 int16 int32 float32": "Div Quantize",
        "int8 int16 int32 int64 float32": "Neg FloorMod",
        "int8 uint8 int16 uint16 int32 uint32": "BitwiseXor RightShift",
        "int8 uint8 int16 int32 int64 float32": "Add Sub Mul Maximum Minimum "
        "Less LessEqual Greater GreaterEqual",
        "int8 uint8 int16 int32 int64 float32 bool": "Equal NotEqual Select SelectV2",
        " ".join(CASTABLE): "Cast",
    }.items()
    for op in ops.split()
}
# LiteRT calls the platform's library for these, which may be two float32 ulps off. Gelu multiplies
# such a result further.
FLOAT_TOLERANCES = {
    **dict.fromkeys(
        ("Elu", "Sin", "Cos", "Exp", "Log", "Tanh", "Logistic", "Atan2", "Pow"), 2**-22
    ),
    "Gelu": 2**-21,
}
SPECIAL_FLOATS = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.5,
    1,
    -1,
    0.49999997,
    1e-40,
    -1e-40,
    3e38,
    -3e38,
]
SPECIAL_FLOATS += [np.inf, -np.inf, np.nan, 2.0**31, -(2.0**31), 2.0**63, 255.9, 65504]
_SHAPES = [
    ((7, 67), (7, 67)),
    ((3, 5, 33), (33,)),
    ((2, 9, 3, 8), (2, 1, 3, 1)),
    ((301,), ()),
    ((19, 1), (1, 21)),
    ((2, 1, 3, 2, 17), (4, 1, 1, 17)),
]
_ACTIVATIONS = ("NONE", "RELU", "NONE", "RELU6", "RELU1")


def values(rng, shape, dtype, small=False):
    """Integers cover their type, or half of them stay small. Floats are of order 3."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "f":
        return np.asarray(rng.normal(0, 3, shape), dtype)
    info = np.iinfo(dtype)
    result = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    near_zero = rng.integers(max(info.min, -9), 10, shape, dtype)
    return np.where(rng.random(shape) < 0.5, near_zero, result) if small else np.asarray(result)


def _quantization(rng, dtype, reach):
    """Codes that cover about +-reach."""
    if dtype not in CODES:
        return None
    steps = 2**15 if dtype == "int16" else 128
    zero_point = 0 if dtype == "int16" else rng.integers(-30, 30) + 128 * (dtype == "uint8")
    return Quantization(reach * rng.uniform(0.7, 1.4) / steps, zero_point)


def _operand(rng, shape, dtype, reach=None):
    """Without a reach, integers are not codes."""
    quantization = _quantization(rng, dtype, reach) if reach else None
    return Tensor(values(rng, shape, dtype, small=quantization is None), quantization)


def _changed(tensor, data):
    return Tensor(np.asarray(data).astype(tensor.data.dtype), tensor.quantization)


def _zero(tensor):
    return tensor.quantization.zero_point if tensor.quantization else 0


def _unary(op, reach, output_reach, seed, dtype, attributes=None):
    rng = np.random.default_rng(seed)
    source = _operand(rng, (3, 701), dtype, reach)
    if op in ("Sqrt", "Rsqrt") or (op == "Log" and seed % 2):
        source = _changed(source, np.maximum(source.data, _zero(source)))
    output = TensorSpec(dtype, _quantization(rng, dtype, output_reach) if reach else None)
    return Case(op, [source], output, attributes or {})


def _leaky_relu(seed, dtype):
    alpha = (0.2, 0.01, -0.5, 1.7, 0.0)[seed % 5]
    return _unary("LeakyRelu", 4, 4, seed, dtype, {"alpha": alpha})


def _gelu(seed, dtype):
    return _unary("Gelu", 4, 4, seed, dtype, {"approximate": bool(seed % 2)})


def _abs(seed, dtype):
    return _unary("Abs", None if dtype == "int16" and seed % 3 == 2 else 4, 4, seed, dtype)


def _curve(op, seed, dtype):
    case = _unary(op, 8, 1, seed, dtype)
    if dtype == "float32":
        return case
    if dtype != "int16":
        return case.but(output=TensorSpec(dtype, Quantization(1 / 256, np.iinfo(dtype).min)))
    scale = (case.inputs[0].quantization.scale, 2**-12, 2**-11, 2**-12 * 1.0003, 3e-6)[seed % 5]
    source = Tensor(case.inputs[0].data, Quantization(scale))
    return Case(op, [source], TensorSpec(dtype, Quantization(2**-15)))


def _fake_quant(seed, dtype):
    rng = np.random.default_rng(seed)
    low = rng.uniform(-6, 0.5)
    attributes = {"min": low, "max": low + rng.uniform(1, 9), "num_bits": (8, 4, 16, 2)[seed % 4]}
    return _unary("FakeQuant", None, None, seed, dtype, attributes)


def _binary(op, reach, output_reach, seed, dtype):
    rng = np.random.default_rng(seed)
    inputs = [_operand(rng, shape, dtype, reach) for shape in _SHAPES[seed % len(_SHAPES)]]
    if op in ("Div", "FloorDiv", "FloorMod"):
        divisor = inputs[1]
        is_zero = divisor.data == _zero(divisor)
        inputs[1] = _changed(divisor, np.where(is_zero, _zero(divisor) + 3, divisor.data))
    output = TensorSpec(dtype, _quantization(rng, dtype, output_reach) if reach else None)
    return Case(op, inputs, output, varying=(0, 1))


def _activated(op, output_reach, seed, dtype):
    is_plain = dtype == "int16" and op in ("Add", "Mul") and seed % 7 == 5
    case = _binary(op, None if is_plain else 4, output_reach, seed, dtype)
    return case.but(attributes={"activation": _ACTIVATIONS[seed % 5]})


def _sum(op, seed, dtype):
    case = _activated(op, 7, seed, dtype)
    if dtype != "int16" or seed % 2:
        return case
    # Powers of two. LiteRT's Add does not broadcast with them.
    rng = np.random.default_rng(seed)
    exponents = rng.permutation([-12, -12 - rng.integers(0, 8)])
    inputs = [Tensor(values(rng, (5, 67), dtype), Quantization(2.0**each)) for each in exponents]
    attributes = case.attributes | {"pot_scale_int16": seed % 6 != 4}
    return Case(op, inputs, TensorSpec(dtype, Quantization(2.0**-12)), attributes)


def _pow(seed, dtype):
    case = _binary("Pow", None, None, seed, dtype)
    base, exponent = case.inputs
    if dtype == "int32":
        return case.but(inputs=[base, _changed(exponent, exponent.data % 12)])
    if exponent.data.size == 1:
        whole = Tensor(np.float32((7, 2, 3.000001)[seed // len(_SHAPES) % 3]))
        return case.but(inputs=[base, whole], varying=(0,))
    return case.but(inputs=[_changed(base, np.abs(base.data) + 0.5), exponent])


def _atan2(seed, dtype):
    """LiteRT does not broadcast it."""
    return _binary("Atan2", None, None, seed * len(_SHAPES), dtype)


def _prelu(seed, dtype):
    rng = np.random.default_rng(seed)
    shape, alpha_shape = _SHAPES[seed % 4]
    alpha = _operand(rng, alpha_shape, "int8" if dtype == "int16" else dtype, 1)
    output = TensorSpec(dtype, _quantization(rng, dtype, 4))
    return Case("PRelu", [_operand(rng, shape, dtype, 4), alpha], output)


def _comparison(op, seed, dtype):
    """Reaches from 0.1, where neighbouring codes compare as equal, to scales near 1."""
    reach = (4, 0.1, 30, 90)[seed % 4]
    case = _binary(op, reach, 1, seed, dtype)
    first, second = case.inputs
    if seed % 3 == 0:
        second = Tensor(second.data, first.quantization)
    if first.data.shape == second.data.shape:
        nearby = first.data if dtype not in CODES else first.data ^ (second.data & 1)
        second = _changed(
            second, np.where(second.data > np.median(second.data), nearby, second.data)
        )
    return case.but(inputs=[first, second], output=TensorSpec("bool"))


def _add_n(seed, dtype):
    rng, count = np.random.default_rng(seed), 2 + seed % 5
    inputs = [_operand(rng, (5, 37), dtype) for _ in range(count)]
    return Case("AddN", inputs, TensorSpec(dtype), varying=tuple(range(count)))


def _select(op, seed, dtype):
    rng = np.random.default_rng(seed)
    shapes = [((6, 6, 37), (6,), ())[seed % 3], (6, 6, 37), (6, 6, 37)]
    if op == "SelectV2":
        shapes = rng.permutation(np.array([*_SHAPES[seed % len(_SHAPES)], (1,), None], object)[:3])
    inputs = [
        _operand(rng, shape, of) for shape, of in zip(shapes, ("bool", dtype, dtype), strict=True)
    ]
    return Case(op, inputs, TensorSpec(dtype), varying=(0, 1, 2))


def _cast(seed, dtype):
    """The seed picks the output's type."""
    data = values(np.random.default_rng(seed), 201, dtype, small=True)
    if data.dtype.kind == "f":
        with np.errstate(over="ignore"):
            data = np.concatenate([data, data * 90, SPECIAL_FLOATS]).astype(dtype)
    return Case("Cast", [Tensor(data)], TensorSpec(CASTABLE[seed % len(CASTABLE)]))


def _quantize(seed, dtype):
    """The seed picks the output's type."""
    rng = np.random.default_rng(seed)
    targets = {"int16": ("int8", "int16", "int32"), "int32": ("int8", "int16")}.get(dtype, CODES)
    target, source = targets[seed % len(targets)], _operand(rng, (3, 167), dtype, 4)
    wide = Quantization(rng.uniform(1, 2) * 2.0**-29, rng.integers(-99, 99))
    if dtype == "int32":
        source = Tensor(values(rng, (3, 167), dtype) // 2, wide)
    output = Quantization(wide.scale * 4, wide.zero_point) if target == "int32" else None
    return Case("Quantize", [source], TensorSpec(target, output or _quantization(rng, target, 4)))


def _dequantize(seed, dtype):
    source = _operand(np.random.default_rng(seed), (3, 167), dtype, 4)
    return Case("Dequantize", [source], TensorSpec("float32"))


_UNARY_REACHES = {
    **dict.fromkeys(("Relu", "Relu6", "HardSwish", "Elu"), (8, 8)),
    **dict.fromkeys(("ReluN1To1", "Relu0To1"), (2, 1.5)),
    **dict.fromkeys(("Neg", "Sign", "Square", "Sin", "Cos"), (None, None)),
    **dict.fromkeys(("Floor", "Ceil", "Round", "LogicalNot"), (None, None)),
    "Sqrt": (9, 3),
    "Rsqrt": (4, 3),
    "Exp": (3, 15),
    "Log": (9, 4),
}
_BINARY_REACHES = {
    **dict.fromkeys(("FloorDiv", "FloorMod", "BitwiseXor", "RightShift"), (None, None)),
    **dict.fromkeys(("LogicalAnd", "LogicalOr"), (None, None)),
    **dict.fromkeys(("Maximum", "Minimum"), (4, 4)),
    "SquaredDifference": (3, 30),
}

MAKERS = {
    **{op: partial(_unary, op, *reaches) for op, reaches in _UNARY_REACHES.items()},
    **{op: partial(_binary, op, *reaches) for op, reaches in _BINARY_REACHES.items()},
    **{op: partial(_comparison, op) for op in COMPARISONS},
    **{op: partial(_curve, op) for op in ("Tanh", "Logistic")},
    **{op: partial(_select, op) for op in ("Select", "SelectV2")},
    **{op: partial(_sum, op) for op in ("Add", "Sub")},
    "Mul": partial(_activated, "Mul", 12),
    "Div": partial(_activated, "Div", 8),
    "Abs": _abs,
    "AddN": _add_n,
    "Atan2": _atan2,
    "Cast": _cast,
    "Dequantize": _dequantize,
    "FakeQuant": _fake_quant,
    "Gelu": _gelu,
    "LeakyRelu": _leaky_relu,
    "PRelu": _prelu,
    "Pow": _pow,
    "Quantize": _quantize,
}


def with_special_floats(case):
    """The same operator on every combination of zeros, ties, extremes, infinities and NaN."""
    floats = [n for n, each in enumerate(case.inputs) if each.data.dtype == np.float32][:2]
    grids = np.meshgrid(*[np.array(SPECIAL_FLOATS, np.float32)] * len(floats))
    inputs = [Tensor(grid) for grid in grids]
    if case.op == "FloorDiv":
        inputs[1] = Tensor(np.where(grids[1] == 0, 3, grids[1]))
    return case.but(inputs=inputs, varying=tuple(range(len(inputs))))
