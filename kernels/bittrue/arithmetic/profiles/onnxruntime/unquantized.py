"""Operators on floats, plain integers and booleans."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from bittrue.arithmetic import qlinear, unquantized
from bittrue.arithmetic.elementwise import sines
from bittrue.arithmetic.elementwise.float32_fma import Fma, FmaFunction, FmaSoftmax, erf, gelu, tanh
from bittrue.arithmetic.products import float_sum
from bittrue.arithmetic.products.matmul_fma import FmaProduct
from bittrue.arithmetic.products.packed import PackedProduct
from bittrue.arithmetic.products.vector_product import VectorProduct
from bittrue.arithmetic.profiles.litert import LITERT
from bittrue.arithmetic.reduction import float32_sums
from bittrue.arithmetic.reduction.global_average import PlaneAverage
from bittrue.arithmetic.reduction.interpolate import Resample
from bittrue.arithmetic.reduction.interpolate_fixed import FixedPointResample
from bittrue.arithmetic.reduction.layer_norm import RowNormalization
from bittrue.arithmetic.reduction.normalization import local_response
from bittrue.arithmetic.reduction.reduce import FLOAT32_AVERAGE, FLOAT32_MAX
from bittrue.arithmetic.rounding import fused_multiply_add
from bittrue.arithmetic.rows import Rowwise
from bittrue.arithmetic.rules import (
    BYTES,
    Datatypes,
    Elementwise,
    Formula,
    Rule,
    Table,
    binary,
    merged,
    unary,
)
from bittrue.call import Call
from bittrue.tensor import Array

_FLOAT, _INTEGERS = ("float32",), ("int32", "int64")
_WIDE = (*_INTEGERS, *_FLOAT)
# The runtime has polynomials of its own for functions, and blocks its sums to suit the CPU.
_FUNCTION, _SUM = 2.0**-20, 2.0**-18

_AS_LITERT = (
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
    *("LogicalAnd", "LogicalOr", "LogicalNot", "Neg", "Square", "Sqrt", "Floor", "Ceil", "Round"),
    *("LeakyRelu", "PRelu", "Relu0To1", "FloorMod", "Range"),
)
_FUNCTIONS = ("Exp", "Log", "Atan2", "Elu", "HardSwish")
_SUMS = (
    *("LogSoftmax",),
    *("ReduceProd", "Cumsum"),
)


def _from_litert(
    op: str, tolerance: float = 0.0, dtypes: Iterable[str] = _WIDE
) -> dict[Datatypes, Rule]:
    return {
        datatypes: replace(rule, tolerance=tolerance if datatypes[-1] == "float32" else 0.0)
        for datatypes, rule in LITERT.rules.get(op, {}).items()
        if set(datatypes) <= {*dtypes, "bool"}
    }


def _unbounded(function: Callable[[Array, Array], Array]) -> Elementwise:
    """Only an activation that is asked for limits the result."""
    activated = unquantized.activated(function).derive
    return Elementwise(
        lambda call: Formula(function) if call.activation == "NONE" else activated(call)
    )


def _whole_quotient(a: Array, b: Array) -> Array:
    quotient: Array = (a - np.fmod(a, b)) // b
    return quotient


def _multiply_add(a: Array, b: Array, c: Array, fma: Fma = fused_multiply_add) -> Array:
    return fma(a, b, c)


def _dividing(function: Callable[[Array, Array], Array]) -> dict[Datatypes, Rule]:
    return binary(replace(unquantized.rule(function), check=unquantized.DIVISOR_CHECK), _INTEGERS)


def _float32_sum(divides: bool) -> dict[Datatypes, Rule]:
    return unary(
        float32_sums.Float32Reduction(in_lanes=True, divides=divides, tolerance=_SUM), _FLOAT
    )


def _convolution(order: Callable[[Call], float_sum.Order]) -> dict[Datatypes, Rule]:
    return binary(float_sum.FloatSum(order, keeps_infinities=True, tolerance=_SUM), _FLOAT)


_BORROWED: Table = {
    **{op: _from_litert(op) for op in _AS_LITERT},
    **{op: _from_litert(op, _FUNCTION) for op in _FUNCTIONS},
    **{op: _from_litert(op, _SUM) for op in _SUMS},
    **{op: _from_litert(op, dtypes=_INTEGERS) for op in ("Sum", "Mean")},
    "Cast": LITERT.rules["Cast"],
}

# Unlike LiteRT's, these keep infinities and pass NaN on.
_OWN: Table = {
    "Add": binary(_unbounded(np.add), _WIDE),
    "Sub": binary(_unbounded(np.subtract), _WIDE),
    "Mul": binary(_unbounded(np.multiply), _WIDE),
    "Div": binary(replace(_unbounded(_whole_quotient), check=unquantized.DIVISOR_CHECK), _INTEGERS)
    | binary(_unbounded(np.true_divide), _FLOAT),
    "FloorDiv": _dividing(np.floor_divide),
    "TruncateMod": _dividing(np.fmod) | binary(unquantized.rule(np.fmod), _FLOAT),
    "Maximum": binary(unquantized.rule(np.maximum), _WIDE),
    "Minimum": binary(unquantized.rule(np.minimum), _WIDE),
    "Pow": binary(
        replace(
            unquantized.rule(lambda a, b: a ** np.maximum(b, 0)), check=unquantized.EXPONENT_CHECK
        ),
        _INTEGERS,
    )
    | binary(
        replace(
            unquantized.rule(unquantized.power_in_float64), needs_library=True, tolerance=_FUNCTION
        ),
        _FLOAT,
    ),
    "Abs": unary(unquantized.rule(np.abs), _WIDE),
    "Sign": unary(unquantized.rule(np.sign), _WIDE),
    "Square": unary(unquantized.rule(unquantized.square), _INTEGERS),
    "Sin": unary(replace(unquantized.rule(sines.sine), tolerance=_FUNCTION), _FLOAT),
    "Cos": unary(replace(unquantized.rule(sines.cosine), tolerance=_FUNCTION), _FLOAT),
    "Erf": unary(FmaFunction.of(erf), _FLOAT),
    "Gelu": unary(FmaFunction(gelu), _FLOAT),
    "Tanh": unary(FmaFunction.of(tanh), _FLOAT),
    "Logistic": unary(FmaFunction.of(qlinear.logistic), _FLOAT),
    "MultiplyAdd": unary(FmaFunction.of(_multiply_add), _FLOAT),
    "LayerNormalization": unary(RowNormalization(tolerance=_SUM), _FLOAT),
    "LocalResponseNormalization": unary(
        Rowwise(partial(local_response, is_centered=True), tolerance=_SUM), _FLOAT
    ),
    "GlobalAveragePool": unary(PlaneAverage(tolerance=_SUM), _FLOAT),
    "InterpolateFixedPoint": unary(FixedPointResample()),
    "Sum": _float32_sum(divides=False),
    "Mean": _float32_sum(divides=True),
    "Softmax": unary(FmaSoftmax(tolerance=_FUNCTION), _FLOAT),
    "MatMul": binary(FmaProduct(tolerance=_SUM), _FLOAT),
    "PackedMatMul": unary(PackedProduct(tolerance=_SUM), _FLOAT),
    "MatVec": binary(VectorProduct(tolerance=_SUM), _FLOAT),
    "Conv2D": _convolution(float_sum.onnxruntime_order),
    "DepthwiseConv2D": _convolution(float_sum.onnxruntime_order),
    "ConvTranspose2D": _convolution(float_sum.onnxruntime_transposed_order),
    "MaxPool2D": unary(replace(FLOAT32_MAX, keeps_infinities=True), _FLOAT),
    "AveragePool2D": unary(replace(FLOAT32_AVERAGE, keeps_infinities=True, tolerance=_SUM), _FLOAT),
    "Interpolate": unary(Resample(), (*BYTES, "int32")) | unary(Resample(tolerance=_SUM), _FLOAT),
}

RULES = merged(_BORROWED, _OWN)
