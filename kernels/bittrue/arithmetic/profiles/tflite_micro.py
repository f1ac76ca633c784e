"""TFLite Micro's portable kernels. Most of them are LiteRT's reference kernels, without uint8."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from bittrue.arithmetic import exponential, fixed_point, quantize
from bittrue.arithmetic.activation import FLOAT_LIMITS, quantized_activation_limits
from bittrue.arithmetic.elementwise import quantized_math, rectifiers
from bittrue.arithmetic.elementwise.int16 import symmetric
from bittrue.arithmetic.elementwise.lookup import tabulated
from bittrue.arithmetic.products.weighted_sum import int16_sum, short_rounded
from bittrue.arithmetic.profiles.litert import LITERT
from bittrue.arithmetic.profiles.litert.products import MATRIX_PRODUCT, SUM_16, with_one_scale
from bittrue.arithmetic.recurrent.cell import Cell, FloatCells, Weights
from bittrue.arithmetic.recurrent.float_cells import FloatLstm
from bittrue.arithmetic.recurrent.micro_cells import Library, integer_cells, require_plain_lstm
from bittrue.arithmetic.reduction.detection import Detect
from bittrue.arithmetic.rescale import double_rounded, requantize, scaled_product, split
from bittrue.arithmetic.rounding import INT32_MAX, clamp, saturate_int32, shift_right_away
from bittrue.arithmetic.rows import RowFunction, Rowwise, running_sum
from bittrue.arithmetic.rules import (
    BYTES,
    INT8_BINARY,
    INT8_UNARY,
    Accumulate,
    Datatypes,
    Elementwise,
    Formula,
    Profile,
    Table,
    binary,
    overridden,
    unary,
)
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array

# The curves take a fixed-point number with this many bits after the point, and 4 before it.
_FRACTION_BITS = 27
# AddN and Cumsum sum on a grid that is this many bits finer than their input's.
_TOTAL_BITS = 19


def _tanh(call: Call, quantized: Array) -> Array:
    """Always at scale 1/128 and zero point 0: the runtime never reads the output's own."""

    def curve(argument: Array) -> Array:
        # Read with one more integer bit, the argument is doubled.
        inverse = _two_over_one_plus(exponential.of_negative(-np.abs(argument), 5))
        return shift_right_away(np.sign(argument) * saturate_int32(4 * (inverse - 2**29)), 24)

    return _within_reach(call, quantized, curve)


def _logistic(call: Call, quantized: Array) -> Array:
    """Always in steps of 1/256: the runtime never reads the output's scale."""
    if call.output.zero_point != -128:
        raise Unsupported(
            f"{call.output.label} has zero point {call.output.zero_point}; "
            "the runtime takes only -128"
        )

    def curve(argument: Array) -> Array:
        inverse = _two_over_one_plus(exponential.of_negative(-np.abs(argument), 4))
        upper = saturate_int32(2 * inverse)
        share = np.select([argument > 0, argument < 0], [upper, INT32_MAX - upper], 2**30)
        return shift_right_away(share, 23) - 128

    return _within_reach(call, quantized, curve)


def _two_over_one_plus(fraction: Array) -> Array:
    return exponential.reciprocal((fraction + 2**31) >> 1)


def _within_reach(call: Call, quantized: Array, curve: Callable[[Array], Array]) -> Array:
    """Inputs too large for the fixed-point argument saturate."""
    multiplier, exponent = split(call.input.scale)
    left = exponent + _FRACTION_BITS
    if left < 0:
        raise Unsupported(
            f"{call.input.label} has scale {call.input.scale:g}; "
            "the runtime has no result below 2^-28"
        )
    steps, reach = fixed_point.centered(quantized, call.input), (15 << _FRACTION_BITS) >> int(left)
    inside = curve(scaled_product(np.where(np.abs(steps) < reach, steps, 0), multiplier, left))
    return np.select([steps <= -reach, steps >= reach], [-128, 127], clamp(inside, -128, 127))


def _per_tensor(derive: Callable[[Call], Formula]) -> Elementwise:
    """The runtime refuses Quantize per channel, and Dequantize would read the first scale only."""

    def checked(call: Call) -> Formula:
        operand = call.output if call.op == "Quantize" else call.input
        if operand.scales.size > 1:
            raise Unsupported(
                f"{operand.label} has {operand.scales.size} scales; the runtime takes one"
            )
        return derive(call)

    return Elementwise(checked)


def _relu6(call: Call) -> Formula:
    """It clamps on the input's grid, and never reads the output's quantization."""
    low, high = quantized_activation_limits(FLOAT_LIMITS["RELU6"], call.input)
    return Formula(lambda quantized: clamp(quantized, low, high))


def _rescaled_total(call: Call) -> Callable[[Array], Array]:
    """The runtime's sum starts from the stored integer 0, and not from the zero point."""
    source, output = call.input, call.output
    ratio = np.float64(source.scale) / (2**_TOTAL_BITS * np.float64(output.scale))
    to_output = requantize(double_rounded(ratio), output.zero_point, output.type_range)
    return lambda steps: to_output((steps - source.zero_point) << _TOTAL_BITS)


def _add_n(call: Call) -> Formula:
    if any(each.quantization != call.input.quantization for each in call.inputs):
        raise Unsupported("the runtime takes only inputs of one scale and zero point")
    finish, centered = _rescaled_total(call), partial(fixed_point.centered, operand=call.input)
    return Formula(lambda *terms: finish(reduce(operator.add, map(centered, terms))))


def _cumsum(call: Call) -> RowFunction:
    finish = _rescaled_total(call)
    return lambda rows: finish(running_sum(fixed_point.centered(rows, call.input)))


def _transposed_int16(call: Call) -> Formula:
    if (bias := call.find("bias")) and bias.dtype != np.int64:
        raise Unsupported(f"{bias.label} is {bias.dtype}; the runtime would read it as int64")
    return _ALWAYS_WIDE.derive(call)


def _plain_float_lstm(call: Call, weights: Weights) -> Cell:
    require_plain_lstm(call)
    return FloatLstm(call, weights)


def _without_activation(_call: Call) -> Formula:
    """The runtime's Add of int32 ignores it."""
    return Formula(np.add)


# The reference kernels that it shares with LiteRT, by the datatype of the main input.
_AS_LITERT = {
    "int8 int16 float32": "Add Mul Abs Relu LeakyRelu PRelu AveragePool2D MaxPool2D "
    "Mean Sum Softmax",
    "int8 int16 int32 int64 float32": "Maximum Minimum Concatenation",
    "int8 int32 int64 float32": "Less LessEqual Greater GreaterEqual",
    "int8 int32 int64 float32 bool": "Equal NotEqual",
    "int8 int32 float32": "Div SquaredDifference",
    "int8 float32": "Elu HardSwish ResizeBilinear LogSoftmax L2Normalization",
    "int16 float32": "Tanh Logistic",
    "int32 float32": "Sub Mul",
    "float32": "AddN Ceil Cos Cumsum Exp Floor FloorDiv FloorMod L2Pool2D Log Neg Relu6 Round "
    "Rsqrt Sin Sqrt Square SVDF",
    "bool": "LogicalAnd LogicalOr LogicalNot",
    "int8 int16 int32 uint32 float32 bool": "Cast",
}
_INT8_AND_INT16 = ("int8", "int16")
_INT16X8 = ("int16", "int8", "int16")
_FLOAT32: Datatypes = ("float32",) * 3

_WEIGHTED_SUM = fixed_point.weighted_sum(fixed_point.float64_ratio, double_rounded)
_INT16_SUM = int16_sum(fixed_point.float64_ratio, double_rounded, short_rounded)
_ALWAYS_WIDE = replace(
    int16_sum(fixed_point.float64_ratio, short_rounded, short_rounded), is_wide=lambda _call: True
)
_LAYER: dict[Datatypes, Accumulate] = {INT8_BINARY: _WEIGHTED_SUM, _INT16X8: _INT16_SUM}
_RSQRT = replace(
    tabulated(partial(quantized_math.fixed_point_reciprocal_root, scale_type=np.float64)),
    check=quantized_math.RADICAND_CHECK,
)
_SQUARED_DIFFERENCE = symmetric(Elementwise(quantized_math.squared_difference))
_REQUANTIZE = fixed_point.rescaled(double_rounded)

_SHARED = overridden(
    {},
    *(
        {
            op: {
                key: rule
                for key, rule in LITERT.rules[op].items()
                if {*key} <= {*types.split(), "bool"}
            }
        }
        for types, ops in _AS_LITERT.items()
        for op in ops.split()
    ),
    *(
        {op: {_FLOAT32: LITERT.rules[op][_FLOAT32]}}
        for op in ("Conv2D", "DepthwiseConv2D", "FullyConnected", "BatchMatMul")
    ),
)

_OWN: Table = {
    "Conv2D": {key: replace(rule, takes_groups=True) for key, rule in _LAYER.items()},
    "DepthwiseConv2D": _LAYER,
    "FullyConnected": _LAYER,
    "TransposeConv": {
        ("int32", *INT8_BINARY): replace(_WEIGHTED_SUM, takes_stored_shape=True),
        ("int32", "int8", "int16", "int16"): replace(
            _ALWAYS_WIDE, derive=_transposed_int16, takes_stored_shape=True
        ),
        ("int32", *_FLOAT32): LITERT.rules["TransposeConv"]["int32", *_FLOAT32],
    },
    "BatchMatMul": {
        INT8_BINARY: with_one_scale(MATRIX_PRODUCT),
        ("int16",) * 3: with_one_scale(SUM_16),
    },
    "Add": {
        ("int16",) * 3: fixed_point.without_gain(fixed_point.aligned_sum(1)),
        ("int32",) * 3: Elementwise(_without_activation),
    },
    "Sub": binary(fixed_point.without_gain(fixed_point.aligned_sum(-1)), _INT8_AND_INT16),
    "Mul": {("int16",) * 3: fixed_point.product(fixed_point.float64_ratio, double_rounded)},
    "AddN": {INT8_UNARY: Elementwise(_add_n)},
    "Cumsum": {INT8_UNARY: Rowwise(_cumsum)},
    "SquaredDifference": {("int16",) * 3: _SQUARED_DIFFERENCE},
    "Relu6": unary(Elementwise(_relu6), _INT8_AND_INT16),
    "Rsqrt": {INT8_UNARY: _RSQRT, ("int16", "int16"): symmetric(_RSQRT)},
    "HardSwish": {INT8_UNARY: tabulated(partial(rectifiers.hard_swish, scale_type=np.float64))},
    "Tanh": {INT8_UNARY: tabulated(_tanh)},
    "Logistic": {INT8_UNARY: tabulated(_logistic)},
    "Quantize": {
        **{("float32", to): _per_tensor(quantize.quantize_away) for to in _INT8_AND_INT16},
        **{(of, to): _REQUANTIZE for of in _INT8_AND_INT16 for to in (*_INT8_AND_INT16, "int32")},
        **{("int32", to): _REQUANTIZE for to in _INT8_AND_INT16},
        ("int8", "uint8"): _REQUANTIZE,
        ("uint8", "int8"): _REQUANTIZE,
    },
    "Dequantize": {(of, "float32"): _per_tensor(quantize.dequantize) for of in (*BYTES, "int16")},
    "EmbeddingLookup": {
        ("int32", "int8", "float32"): LITERT.rules["EmbeddingLookup"]["int32", "int8", "float32"]
    },
    "DetectionPostProcess": {_FLOAT32: Detect(takes_several_classes=False)},
    "UnidirectionalSequenceLSTM": {_FLOAT32: FloatCells(_plain_float_lstm, tolerance=1e-5)},
}

TFLITE_MICRO = Profile(
    name="tflite-micro",
    follows="TFLite Micro's portable kernels",
    checked_against="tflite-micro 0.dev20261023182759",
    rules=overridden(_SHARED, _OWN, integer_cells(Library(double_rounded))),
)

PROFILES = (TFLITE_MICRO,)
