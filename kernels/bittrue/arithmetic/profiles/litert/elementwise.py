"""The elementwise operators, and the datatypes of those in core.py that are wider than a byte."""

from dataclasses import replace

import numpy as np

from bittrue.arithmetic import exponential, fixed_point, quantize, unquantized
from bittrue.arithmetic.activation import FLOAT_LIMITS, limited
from bittrue.arithmetic.elementwise import float32, int16, quantized_math, rectifiers
from bittrue.arithmetic.elementwise.float32 import nearest
from bittrue.arithmetic.elementwise.int16 import quantized_or_integers, symmetric
from bittrue.arithmetic.elementwise.lookup import nearest_tanh, sampled, tabulated
from bittrue.arithmetic.rescale import double_rounded
from bittrue.arithmetic.rules import (
    BYTES,
    Datatypes,
    Elementwise,
    Rule,
    Table,
    binary,
    merged,
    unary,
)

_INT8, _INT16, _INT32, _FLOAT = ("int8",), ("int16",), ("int32",), ("float32",)
_WIDE = ("int32", "int64", "float32")
_QUANTIZED = (*BYTES, "int16")
_BITS = (*_QUANTIZED, "uint16", "int32", "uint32")
_CASTABLE = (*_BITS, "int64", "bool", "float16", "float32", "float64")

# Two units in the last place: LiteRT calls the C library, which need not round to the nearest.
_LIBRARY = 2.0**-22

_ADD, _MUL = unquantized.activated(np.add), unquantized.activated(np.multiply)
_ABS = unquantized.rule(np.abs)
_EXP = tabulated(lambda call, codes: sampled(call, codes, exponential.in_float32))
_LOG = tabulated(quantized_math.logarithm)
_GELU = tabulated(lambda call, codes: sampled(call, codes, float32.gelu(call)))
_ROOT = Elementwise(quantized_math.root, quantized_math.RADICAND_CHECK)
_REQUANTIZE = fixed_point.rescaled(double_rounded)


def _int8_and_int16(rule: Elementwise) -> dict[Datatypes, Rule]:
    return unary(rule, _INT8) | unary(symmetric(rule), _INT16)


def _relu(limits: tuple[float, float], has_int16: bool) -> dict[Datatypes, Rule]:
    on_quantized = rectifiers.relu(limits)
    rules = unary(on_quantized) | unary(
        unquantized.rule(lambda value: limited(value, *limits)), _FLOAT
    )
    return rules | unary(symmetric(on_quantized), _INT16 if has_int16 else ())


def _comparison(compare: np.ufunc, scaled: Datatypes, raw: Datatypes) -> dict[Datatypes, Rule]:
    return {
        **{(of, of, "bool"): quantized_math.comparison(compare) for of in scaled},
        **{(of, of, "bool"): unquantized.rule(compare) for of in (*raw, *_WIDE)},
    }


def _from_library(function: np.ufunc) -> Elementwise:
    return replace(unquantized.rule(nearest(function), _LIBRARY), needs_library=True)


def _dividing(rule: Elementwise) -> Elementwise:
    return replace(rule, check=unquantized.DIVISOR_CHECK)


def _rooting(rule: Elementwise) -> Elementwise:
    return replace(rule, check=quantized_math.RADICAND_CHECK)


_ACTIVATIONS: Table = {
    "Relu": _relu(FLOAT_LIMITS["RELU"], has_int16=True),
    "Relu6": _relu(FLOAT_LIMITS["RELU6"], has_int16=True),
    "ReluN1To1": _relu(FLOAT_LIMITS["RELU1"], has_int16=False),
    "Relu0To1": _relu((0.0, 1.0), has_int16=False),
    "LeakyRelu": unary(Elementwise(rectifiers.leaky_relu))
    | unary(symmetric(Elementwise(rectifiers.leaky_relu)), _INT16)
    | unary(Elementwise(float32.leaky_relu), _FLOAT),
    "PRelu": binary(Elementwise(rectifiers.prelu))
    | {("int16", "int8", "int16"): Elementwise(rectifiers.prelu)}
    | binary(unquantized.rule(float32.prelu), _FLOAT),
    "HardSwish": unary(tabulated(rectifiers.hard_swish))
    | unary(unquantized.rule(float32.hard_swish), _FLOAT),
    "Gelu": unary(_GELU, _QUANTIZED)
    | unary(Elementwise(float32.gelu, tolerance=2 * _LIBRARY), _FLOAT),
    "Elu": unary(tabulated(lambda call, codes: sampled(call, codes, float32.elu)), _INT8)
    | unary(unquantized.rule(float32.elu, _LIBRARY), _FLOAT),
    "Tanh": unary(symmetric(tabulated(int16.tanh)), _INT16)
    | unary(unquantized.rule(nearest_tanh, _LIBRARY), _FLOAT),
    "Logistic": unary(symmetric(tabulated(int16.logistic)), _INT16)
    | unary(unquantized.rule(float32.logistic, _LIBRARY), _FLOAT),
}

_ARITHMETIC: Table = {
    "Add": binary(_ADD, _WIDE)
    | binary(quantized_or_integers(int16.quantized_sum(1), _ADD), _INT16),
    "Sub": binary(unquantized.activated(np.subtract), _WIDE)
    | binary(symmetric(int16.quantized_sum(-1)), _INT16),
    "Mul": binary(_MUL, _WIDE)
    | binary(
        quantized_or_integers(fixed_point.product(fixed_point.float64_ratio, double_rounded), _MUL),
        _INT16,
    ),
    "Div": binary(Elementwise(quantized_math.quotient, quantized_math.DIVISOR_CHECK), _QUANTIZED)
    | binary(_dividing(unquantized.activated(unquantized.truncated_quotient)), _INT32)
    | binary(unquantized.activated(np.true_divide), _FLOAT),
    "FloorDiv": binary(
        _dividing(unquantized.rule(unquantized.floored_quotient)),
        ("int8", "int16", "int32", "float32"),
    ),
    "FloorMod": binary(
        _dividing(unquantized.rule(np.remainder)), ("int8", "int16", "int32", "int64")
    )
    | binary(unquantized.rule(unquantized.float_remainder), _FLOAT),
    "Pow": binary(Elementwise(unquantized.power, unquantized.EXPONENT_CHECK), _INT32)
    | binary(Elementwise(unquantized.power, needs_library=True, tolerance=_LIBRARY), _FLOAT),
    "AddN": unary(unquantized.rule(unquantized.total), ("int32", "float32")),
    "Maximum": binary(unquantized.rule(unquantized.larger), (*_QUANTIZED, *_WIDE)),
    "Minimum": binary(unquantized.rule(unquantized.smaller), (*_QUANTIZED, *_WIDE)),
    "SquaredDifference": binary(Elementwise(quantized_math.squared_difference), _INT8)
    | binary(unquantized.rule(lambda a, b: unquantized.square(a - b)), ("int32", "float32")),
}

_FUNCTIONS: Table = {
    "Abs": unary(Elementwise(rectifiers.absolute), _INT8)
    | unary(quantized_or_integers(Elementwise(rectifiers.absolute), _ABS), _INT16)
    | unary(_ABS, ("int32", "float32")),
    "Neg": unary(unquantized.rule(np.negative), ("int8", "int16", *_WIDE)),
    "Sign": unary(unquantized.rule(unquantized.sign), ("int32", "float32")),
    "Square": unary(unquantized.rule(unquantized.square), _FLOAT),
    "Sqrt": _int8_and_int16(_ROOT) | unary(unquantized.rule(np.sqrt), _FLOAT),
    "Rsqrt": unary(_rooting(tabulated(quantized_math.fixed_point_reciprocal_root)), _INT8)
    | unary(_rooting(symmetric(tabulated(quantized_math.int16_reciprocal_root))), _INT16)
    | unary(unquantized.rule(float32.reciprocal_root), _FLOAT),
    "Exp": _int8_and_int16(_EXP)
    | unary(unquantized.rule(exponential.in_float32, _LIBRARY), _FLOAT),
    "Log": _int8_and_int16(_LOG) | unary(unquantized.rule(exponential.logarithm, _LIBRARY), _FLOAT),
    "Sin": unary(_from_library(np.sin), _FLOAT),
    "Cos": unary(_from_library(np.cos), _FLOAT),
    "Atan2": binary(_from_library(np.arctan2), _FLOAT),
    "Floor": unary(unquantized.rule(np.floor), _FLOAT),
    "Ceil": unary(unquantized.rule(np.ceil), _FLOAT),
    "Round": unary(unquantized.rule(unquantized.nearest_even), _FLOAT),
}

_LOGIC: Table = {
    "Equal": _comparison(np.equal, _QUANTIZED, ("bool",)),
    "NotEqual": _comparison(np.not_equal, _QUANTIZED, ("bool",)),
    "Less": _comparison(np.less, BYTES, _INT16),
    "LessEqual": _comparison(np.less_equal, BYTES, _INT16),
    "Greater": _comparison(np.greater, BYTES, _INT16),
    "GreaterEqual": _comparison(np.greater_equal, BYTES, _INT16),
    "LogicalAnd": binary(unquantized.rule(np.bitwise_and), ("bool",)),
    "LogicalOr": binary(unquantized.rule(np.bitwise_or), ("bool",)),
    "LogicalNot": unary(unquantized.rule(np.invert), ("bool",)),
    "BitwiseXor": binary(unquantized.rule(np.bitwise_xor), _BITS),
    "RightShift": binary(unquantized.rule(unquantized.shifted_right), _BITS),
}

_CONVERSIONS: Table = {
    "Cast": {(of, to): Elementwise(unquantized.cast) for of in _CASTABLE for to in _CASTABLE},
    "FakeQuant": unary(Elementwise(unquantized.fake_quant), _FLOAT),
    "Quantize": {
        ("float32", "int16"): Elementwise(quantize.quantize_away),
        ("int16", "int16"): symmetric(_REQUANTIZE),
        **{(of, "int16"): _REQUANTIZE for of in (*BYTES, "int32")},
        **{(of, "int8"): _REQUANTIZE for of in ("int16", "int32")},
        ("int16", "int32"): _REQUANTIZE,
    },
    "Dequantize": {
        ("int16", "float32"): Elementwise(quantize.dequantize),
        ("float16", "float32"): Elementwise(unquantized.cast),
    },
}

RULES = merged(_ACTIVATIONS, _ARITHMETIC, _FUNCTIONS, _LOGIC, _CONVERSIONS)
