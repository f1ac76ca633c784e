"""Operators on float32 and plain integers, where we follow a runtime only to a tolerance."""

from dataclasses import replace

from bittrue.arithmetic.profiles.litert import LITERT
from bittrue.arithmetic.profiles.onnxruntime import ONNXRUNTIME
from bittrue.arithmetic.rules import Datatypes, Rule, Table

_UNQUANTIZED = {"float32", "int32", "bool"}
# IEEE 754 fixes these results.
_EXACT = (
    *("Add", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "Maximum", "Minimum", "Abs", "Neg"),
    *("Sign", "Square", "Sqrt", "Floor", "Ceil", "SquaredDifference", "LeakyRelu", "PRelu"),
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "Range", "MaxPool2D"),
)
_SUMS = (
    *("Conv2D", "DepthwiseConv2D", "ConvTranspose2D", "FullyConnected", "MatMul"),
    *("AveragePool2D", "Mean", "ReduceProd"),
)
_FUNCTIONS = (
    *("Exp", "Log", "Sin", "Cos", "Atan2", "Pow", "Rsqrt", "Erf", "Elu", "Gelu", "HardSwish"),
    *("Tanh", "Logistic", "Softmax", "LogSoftmax"),
)
_SUM_TOLERANCE = 1e-5


def unquantized_rules(function_tolerance: float) -> Table:
    """Each runtime has polynomials of its own for functions, and so its own tolerance."""
    return {
        **{op: _borrowed(op, 0.0) for op in _EXACT},
        **{op: _borrowed(op, _SUM_TOLERANCE) for op in _SUMS},
        **{op: _borrowed(op, function_tolerance) for op in _FUNCTIONS},
        # From the first value to the last, as these runtimes' pooling adds.
        "Sum": _borrowed("Sum", _SUM_TOLERANCE, LITERT.rules),
        "Cast": LITERT.rules["Cast"],
    }


def _borrowed(
    op: str, tolerance: float, preferred: Table = ONNXRUNTIME.rules
) -> dict[Datatypes, Rule]:
    rules = {**LITERT.rules.get(op, {}), **preferred.get(op, {})}
    return {
        datatypes: replace(rule, tolerance=tolerance if datatypes[-1] == "float32" else 0.0)
        for datatypes, rule in rules.items()
        if _UNQUANTIZED.issuperset(datatypes)
    }
