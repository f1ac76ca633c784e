"""Less common operators, each a short formula in others."""

from collections.abc import Sequence

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.reductions import reduced
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value

_ARCTANGENT = (
    (0.112026982009, 0.729669570923, 0.810995101929),
    (0.0100917108357, 0.283185601234, 1.0, 0.810995101929),
)


def _where_above(builder: Builder, a: Value | float, b: Value | float, chosen: Value) -> Value:
    """Zero elsewhere."""
    is_above = builder.elementwise("Greater", a, b, dtype=np.bool_)
    return builder.elementwise("SelectV2", is_above, chosen, builder.constant(0, chosen.dtype))


def _celu(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    apply, alpha = builder.elementwise, node.real("alpha", 1.0)
    below = apply("Mul", apply("Sub", apply("Exp", apply("Div", inputs[0], alpha)), 1), alpha)
    return apply("Add", apply("Maximum", inputs[0], 0), apply("Minimum", below, 0))


def _swish(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    apply, alpha = builder.elementwise, node.real("alpha", 1.0 if node.op == "Swish" else 1.702)
    return apply("Mul", inputs[0], apply("Logistic", apply("Mul", inputs[0], alpha)))


def polynomial(builder: Builder, coefficients: Sequence[float], at: Value) -> Value:
    """Highest power first, with no FMA."""
    acc = builder.constant(coefficients[0], np.float32)
    for each in coefficients[1:]:
        acc = builder.elementwise("Add", builder.elementwise("Mul", at, acc), each)
    return acc


def _arctangent(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    """The runtime's ratio of polynomials, which holds up to 1."""
    apply = builder.elementwise
    size = apply("Abs", inputs[0])
    x = apply("Minimum", size, apply("Div", 1, size))
    above, below = (polynomial(builder, each, apply("Mul", x, x)) for each in _ARCTANGENT)
    near, is_far = (
        apply("Mul", x, apply("Div", above, below)),
        apply("Greater", size, 1, dtype=bool),
    )
    angle = apply("SelectV2", is_far, apply("Sub", np.pi / 2, near), near)
    return apply("Mul", angle, apply("Sign", inputs[0]))


def _is_infinite(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    # Nothing equals NaN.
    high, low = (
        builder.elementwise(
            "Equal", inputs[0], end if node.integer(name, 1) else np.nan, dtype=bool
        )
        for name, end in (("detect_positive", np.inf), ("detect_negative", -np.inf))
    )
    return builder.elementwise("LogicalOr", high, low)


def _lp_normalization(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    apply, power = builder.elementwise, node.integer("p", 2)
    if power not in (1, 2):
        raise InvalidInput(f"attribute 'p' is {power}; it must be 1 or 2")
    terms = apply("Abs" if power == 1 else "Square", inputs[0])
    norm = reduced(builder, "Sum", terms, [node.integer("axis", -1)])
    norm = norm if power == 1 else apply("Sqrt", norm)
    return _where_above(builder, norm, 0, apply("Div", inputs[0], norm))


CONVERTERS: Converters = {
    "Celu": _celu,
    "Swish": _swish,
    "com.microsoft.QuickGelu": _swish,
    "ThresholdedRelu": lambda b, node, x: _where_above(b, x[0], node.real("alpha", 1.0), x[0]),
    "Tan": lambda b, _node, x: b.elementwise(
        "Div", *(b.elementwise(op, x[0]) for op in ("Sin", "Cos"))
    ),
    "Atan": _arctangent,
    "IsInf": _is_infinite,
    "LpNormalization": _lp_normalization,
}
