"""Arithmetic, activations and casts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from bittrue.arithmetic.rounding import round_away
from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats import layers
from bittrue.formats.fixed_graph import chosen
from bittrue.formats.mnn import casts
from bittrue.formats.mnn.operation import Converter, Converters, Op, Operation, QuantInfo, always
from bittrue.formats.mnn.schema import DTYPES, QUANTIZED_FLOAT
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.values import Value
from bittrue.tensor import Array, Quantization

_BINARY_NAMES = (
    "ADD SUB MUL DIV MAX_TEMP MIN_TEMP POW REALDIV MINIMUM MAXIMUM GREATER GREATER_EQUAL LESS "
    "FLOORDIV SquaredDifference EQUAL LESS_EQUAL FLOORMOD 18 MOD ATAN2 LOGICALOR NOTEQUAL "
    "BITWISE_AND BITWISE_OR BITWISE_XOR LOGICALXOR LEFTSHIFT RIGHTSHIFT MUL_SILU"
)
_IN_INT8 = {0: "Add", 1: "Sub", 2: "Mul", 14: "SquaredDifference"}
_ARITHMETIC = _IN_INT8 | {
    6: "Pow",
    7: "Div",
    8: "Minimum",
    9: "Maximum",
    13: "FloorDiv",
    17: "FloorMod",
    20: "Atan2",
}
_COMPARISONS = {
    10: "Greater",
    11: "GreaterEqual",
    12: "Less",
    15: "Equal",
    16: "LessEqual",
    22: "NotEqual",
}
_ELTWISE = {0: "Mul", 1: "Add", 2: "Maximum", 3: "Sub"}
_UNARY_NAMES = (
    "ABS NEG FLOOR CEIL SQUARE SQRT RSQRT EXP LOG SIN COS TAN ASIN ACOS ATAN RECIPROCAL LOG1P BNLL "
    "ACOSH SINH ASINH ATANH SIGN ROUND COSH ERF ERFC ERFINV EXPM1 SIGMOID TANH HARDSWISH GELU "
    "GELU_STANDARD SILU"
)
_FIRST_UNARY = "Abs Neg Floor Ceil Square Sqrt Rsqrt Exp Log Sin Cos"
_SCALE_BITS = 15


def _plain(op: str, **options: bool) -> Callable[[Builder, Value], Value]:
    return lambda builder, value: builder.elementwise(op, value, **options)


def _rounded(builder: Builder, value: Value) -> Value:
    """Ties go away from zero. The fraction is exact, and so is its double."""
    apply = builder.elementwise
    size = apply("Abs", value)
    whole = apply("Floor", size)
    carry = apply("Floor", apply("Mul", apply("Sub", size, whole), 2))
    return apply("Mul", apply("Add", whole, carry), apply("Sign", value))


_UNARY: dict[int, Callable[[Builder, Value], Value]] = {
    **{number: _plain(op) for number, op in enumerate(_FIRST_UNARY.split())},
    11: lambda b, x: b.elementwise("Div", b.elementwise("Sin", x), b.elementwise("Cos", x)),
    14: lambda b, x: b.elementwise("Atan2", x, 1),
    15: lambda b, x: b.elementwise("Div", 1, x),
    16: lambda b, x: b.elementwise("Log", b.elementwise("Add", x, 1)),
    17: layers.softplus,
    22: _plain("Sign"),
    23: _rounded,
    25: _plain("Erf"),
    26: lambda b, x: b.elementwise("Sub", 1, b.elementwise("Erf", x)),
    28: lambda b, x: b.elementwise("Sub", b.elementwise("Exp", x), 1),
    29: _plain("Logistic"),
    30: _plain("Tanh"),
    31: _plain("HardSwish"),
    32: _plain("Gelu", approximate=True),
    33: _plain("Gelu"),
    34: layers.swish,
}
# ABS, NEG and SIGN have int8 kernels that need no table.
_UNARY_IN_INT8 = (0, 1, 22)


def _binary(x: Operation) -> Value:
    builder, number, has_relu = x.builder, x.parameters.opType, x.parameters.activationType == 1
    a, b = x.inputs
    if x.info:
        op = chosen(_IN_INT8, number, "in int8, the operation", _BINARY_NAMES)
        result = builder.elementwise(op, casts.decoded(builder, a), casts.decoded(builder, b))
        # The runtime's fused ReLU stops at quantized value 0, not at the zero point.
        info = replace(x.info, low=0) if has_relu else x.info
        return casts.quantized(builder, result, info, rounds_first=True)
    if number in _COMPARISONS:
        return builder.cast(builder.elementwise(_COMPARISONS[number], a, b, dtype=bool), np.int32)
    result = builder.elementwise(chosen(_ARITHMETIC, number, "the operation", _BINARY_NAMES), a, b)
    return builder.elementwise("Maximum", result, 0) if has_relu else result


def _eltwise(x: Operation) -> Value:
    if x.parameters.coeff[:2].tolist() == [1, 0]:
        return x.input
    if x.parameters.coeff.size > 1:
        raise Unsupported("coefficients are not supported, as in the runtime")
    op = chosen(_ELTWISE, x.parameters.type, "the type")
    return reduce(partial(x.builder.elementwise, op), x.inputs[1:], x.input)


def _unary(x: Operation) -> Value:
    builder, table = x.builder, x.parameters.tableInt8
    if not x.info:
        return chosen(_UNARY, x.parameters.opType, "the operation", _UNARY_NAMES)(builder, x.input)
    if table.size != 255:
        raise Unsupported("in int8, it runs only with its table of 255 results")
    # The table starts at -127, and -128 reads as that.
    entries = builder.quantized(builder.constant(np.r_[table[:1], table]), x.info.quantization)
    indexes = builder.elementwise("Add", builder.cast(x.input, np.int32), 128)
    return builder.emit("Gather", entries, indexes.as_stored).standing_for(indexes.order)


def _unary_has_kernel(op: Op, _inputs: Sequence[QuantInfo], _output: QuantInfo) -> bool:
    return bool(op.parameters.tableInt8.size) or op.parameters.opType in _UNARY_IN_INT8


def _relu(x: Operation) -> Value:
    if slope := x.parameters.slope:
        return x.builder.elementwise("LeakyRelu", x.input, alpha=slope)
    quantization = x.input.stored.quantization
    return x.builder.elementwise(
        "Maximum", x.input, quantization.zero_points[0] if quantization else 0
    )


def _relu_has_kernel(op: Op, inputs: Sequence[QuantInfo], output: QuantInfo) -> bool:
    return inputs[0] is output and not op.parameters.slope


def _per_channel(x: Operation, values: Array) -> Value:
    return layers.along(x.builder, values, x.input, x.channel_axis)


def _prelu(x: Operation) -> Value:
    builder, slopes = x.builder, _per_channel(x, x.parameters.slope)
    if not x.info:
        return builder.elementwise("PRelu", x.input, slopes)
    result = builder.elementwise("PRelu", casts.decoded(builder, x.input), slopes)
    source = x.input_infos[0] or x.info
    info = replace(x.info, low=source.low, high=source.high)
    return casts.quantized(builder, result, info, rounds_first=True)


def _scale(x: Operation) -> Value:
    builder, scales, biases = x.builder, x.parameters.scaleData, x.parameters.biasData
    if not scales.size:
        raise InvalidInput("it has no scales")
    value, biases = x.input, biases if biases.size else np.zeros(1, np.float32)
    if x.info and (source := x.input_infos[0]):
        # A fixed-point kernel, whose results fit int8 only where the sum is exact in float32.
        value = builder.cast(casts.centered(builder, value), np.int32)
        scales, biases = (
            round_away(each * x.info.reciprocal * 2**_SCALE_BITS).astype(np.int32)
            for each in (scales * np.float32(source.scale), biases)
        )
    product = builder.elementwise("Mul", value, _per_channel(x, scales))
    result = builder.elementwise("Add", product, _per_channel(x, biases))
    if not x.info:
        return result
    floats = builder.cast(result, np.float32)
    return casts.quantized(builder, floats, x.info, 2.0**-_SCALE_BITS, rounds_first=True)


def _zero_point(x: Operation) -> int:
    zeros = set(x.parameters.floatzeros.tolist()) or {x.parameters.zeroPoint}
    if len(zeros) > 1 or min(zeros) % 1:
        raise Unsupported("zero points that differ by channel, or are not whole, are not supported")
    return int(min(zeros))


def _float_to_int8(x: Operation) -> Value:
    info = QuantInfo(1, _zero_point(x), x.parameters.clampMin, x.parameters.clampMax)
    return casts.quantized(x.builder, x.input, info, _per_channel(x, x.parameters.tensorScale))


def _int8_to_float(x: Operation) -> Value:
    builder, value, scales = x.builder, x.input, _per_channel(x, x.parameters.tensorScale).constant
    # A quantization's scales are positive, but files have 0 for a channel that is never active.
    is_usable = (scales > 0) & (scales < np.inf)
    axis = value.place(x.channel_axis)
    quantization = Quantization(np.where(is_usable, scales, 1).reshape(-1), _zero_point(x), axis)
    result = casts.dequantized(builder, builder.quantized(value.as_stored, quantization))
    result = result.standing_for(value.order)
    if is_usable.all():
        return result
    return builder.elementwise("Mul", result, _per_channel(x, np.where(is_usable, 1, scales)))


def _eltwise_int8(x: Operation) -> Value:
    """Always a sum. On x86 the runtime truncates it."""
    builder, given = x.builder, x.parameters
    if not (given.inputQuan0 and given.inputQuan1 and given.outputQuan):
        raise InvalidInput("it lacks its scales")
    a, b = (
        builder.elementwise("Mul", builder.cast(value, np.float32), _per_channel(x, of.tensorScale))
        for value, of in zip(x.inputs, (given.inputQuan0, given.inputQuan1), strict=True)
    )
    multiplier = _per_channel(x, given.outputQuan.tensorScale)
    steps = builder.elementwise("Mul", builder.elementwise("Add", a, b), multiplier)
    limited = layers.clipped(builder, steps, -127, 127)
    return builder.elementwise("Cast", limited, dtype=np.int8, quantization=Quantization(1))


def _cast(x: Operation) -> Value:
    boolean = 10
    value = x.builder.cast(x.input, bool) if x.parameters.dstT == boolean else x.input
    return x.builder.cast(value, chosen(DTYPES, x.parameters.dstT, "the data type"))


def _select(x: Operation) -> Value:
    condition, a, b = x.inputs
    return x.builder.emit("SelectV2", x.builder.cast(condition, bool), a, b)


CONVERTERS: Converters = {
    "BinaryOp": Converter(
        _binary, {"opType": (0, "i4"), "activationType": (2, "i4")}, has_int8_kernel=always
    ),
    "Eltwise": Converter(_eltwise, {"type": (0, "i1"), "coeff": (1, ["f4"])}),
    "UnaryOp": Converter(
        _unary, {"opType": (0, "i4"), "tableInt8": (2, ["i1"])}, has_int8_kernel=_unary_has_kernel
    ),
    "Sigmoid": Converter(lambda x: x.builder.elementwise("Logistic", x.input)),
    "TanH": Converter(lambda x: x.builder.elementwise("Tanh", x.input)),
    "ELU": Converter(
        lambda x: layers.elu(x.builder, x.input, x.parameters.alpha), {"alpha": (0, "f4")}
    ),
    "ReLU": Converter(_relu, {"slope": (0, "f4")}, has_int8_kernel=_relu_has_kernel),
    "ReLU6": Converter(
        lambda x: layers.clipped(x.builder, x.input, x.parameters.minValue, x.parameters.maxValue),
        {"minValue": (0, "f4"), "maxValue": (1, "f4", 6)},
    ),
    "PReLU": Converter(_prelu, {"slope": (1, ["f4"])}, has_int8_kernel=always),
    "Scale": Converter(
        _scale, {"scaleData": (1, ["f4"]), "biasData": (2, ["f4"])}, has_int8_kernel=always
    ),
    "FloatToInt8": Converter(_float_to_int8, QUANTIZED_FLOAT),
    "Int8ToFloat": Converter(_int8_to_float, QUANTIZED_FLOAT),
    "EltwiseInt8": Converter(
        _eltwise_int8,
        {
            "inputQuan0": (1, QUANTIZED_FLOAT),
            "inputQuan1": (2, QUANTIZED_FLOAT),
            "outputQuan": (3, QUANTIZED_FLOAT),
        },
    ),
    "Cast": Converter(_cast, {"dstT": (1, "i4")}),
    "Select": Converter(_select),
}
