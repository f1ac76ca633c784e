"""Arithmetic, activations, comparisons and casts."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from bittrue.errors import Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converter, Converters, Inputs
from bittrue.formats.onnx.source import SourceNode, datatype
from bittrue.formats.onnx.values import Value

_UNARY = {
    **{op: op for op in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log")},
    **{op: op for op in ("Neg", "Round", "Sign", "Sin", "Sqrt", "Tanh")},
    "Sigmoid": "Logistic",
    "Not": "LogicalNot",
}
_BINARY = {
    **{op: op for op in ("Add", "Sub", "Mul", "Div")},
    "And": "LogicalAnd",
    "Or": "LogicalOr",
    "Xor": "NotEqual",
}
_COMPARISONS = {
    **{op: op for op in ("Equal", "Greater", "Less")},
    "GreaterOrEqual": "GreaterEqual",
    "LessOrEqual": "LessEqual",
}


def widened(builder: Builder, value: Value) -> Value:
    """The neutral operators read narrow integers as quantized values, which ONNX's are not."""
    if value.dtype == np.uint64:
        raise Unsupported(f"{value.stored.label!r:.200} is uint64, which has no arithmetic")
    return builder.cast(value, np.int64) if value.dtype.kind in "iu" else value


def _numeric(builder: Builder, op: str, *values: Value) -> Value:
    result = builder.elementwise(op, *(widened(builder, each) for each in values))
    return builder.cast(result, values[0].dtype)


def _direct(op: str) -> Converter:
    return lambda builder, _node, inputs: _numeric(builder, op, *inputs.all())


def _chained(op: str) -> Callable[[Builder, SourceNode, Inputs], Value]:
    return lambda builder, _node, inputs: reduce(partial(_numeric, builder, op), inputs.all())


def _comparison(op: str) -> Converter:
    def lower(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
        a, b = (widened(builder, each) for each in inputs.all())
        return builder.elementwise(op, a, b, dtype=np.bool_)

    return lower


def _mean(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    return builder.elementwise("Div", _chained("Add")(builder, node, inputs), len(inputs.values))


def _power(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    base, exponent = inputs.all()
    if base.dtype == np.float32:
        is_number = exponent.is_constant and exponent.shape in ((), (1,)[: base.rank])
        if is_number and exponent.constant in (2, 3):
            square = builder.elementwise("Mul", base, base)
            return square if exponent.constant == 2 else builder.elementwise("Mul", square, base)
        return builder.elementwise("Pow", base, builder.cast(exponent, np.float32))
    if exponent.dtype.kind == "f":
        raise Unsupported(f"the base is {base.dtype}; a float exponent needs a float32 base")
    return _numeric(builder, "Pow", base, exponent)


def _modulo(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    return _numeric(
        builder, "TruncateMod" if node.integer("fmod", 0) else "FloorMod", *inputs.all()
    )


def _clip(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    value = inputs[0]
    for op, limit in (("Maximum", inputs.get(1)), ("Minimum", inputs.get(2))):
        value = _numeric(builder, op, value, limit) if limit else value
    return value


def _relu(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    return _numeric(builder, "Maximum", inputs[0], builder.constant(0, inputs[0].dtype))


def _hard_sigmoid(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    return _ramp(builder, inputs[0], node.real("alpha", 0.2), node.real("beta", 0.5))


def _ramp(builder: Builder, value: Value, slope: float, middle: float) -> Value:
    apply = builder.elementwise
    return apply("Relu0To1", apply("Add", apply("Mul", value, slope), middle))


def _elu(builder: Builder, value: Value, alpha: float) -> Value:
    below = builder.elementwise("Elu", builder.elementwise("Minimum", value, 0))
    above = builder.elementwise("Maximum", value, 0)
    return builder.elementwise("Add", above, builder.elementwise("Mul", below, alpha))


def _selu(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    unit = _elu(builder, inputs[0], node.real("alpha", 1.6732632))
    return builder.elementwise("Mul", unit, node.real("gamma", 1.050701))


def _softplus(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    """As max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    apply = builder.elementwise
    small = apply("Exp", apply("Neg", apply("Abs", inputs[0])))
    return apply("Add", apply("Maximum", inputs[0], 0), apply("Log", apply("Add", small, 1)))


def _mish(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    gate = builder.elementwise("Tanh", _softplus(builder, node, inputs))
    return builder.elementwise("Mul", inputs[0], gate)


def _softsign(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    apply = builder.elementwise
    return apply("Div", inputs[0], apply("Add", apply("Abs", inputs[0]), 1))


def _gelu(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """The runtime's own forms take a bias."""
    apply, value = builder.elementwise, inputs[0]
    value = apply("Add", value, inputs[1]) if inputs.get(1) else value
    if node.op.endswith("FastGelu") or node.text("approximate", "none") == "tanh":
        return apply("Gelu", value, approximate=True)
    gate = apply("Add", apply("Erf", apply("Mul", value, 0.5**0.5)), 1)
    return apply("Mul", apply("Mul", value, 0.5), gate)


def where(builder: Builder, condition: Value, a: Value, b: Value) -> Value:
    if a.stored.quantization != b.stored.quantization:
        a, b = builder.quantized(a, None), builder.quantized(b, None)
    return builder.elementwise("SelectV2", condition, a, b)


def _dropout(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value]:
    if (training := inputs.get(2)) and training.constant.any():
        raise Unsupported("training mode is not supported")
    if not any(node.outputs[1:]):
        return [inputs[0]]
    return [inputs[0], builder.emit("BroadcastTo", np.True_, builder.sizes(inputs[0]))]


CONVERTERS: Converters = {
    **{name: _direct(op) for name, op in (_UNARY | _BINARY).items()},
    **{name: _comparison(op) for name, op in _COMPARISONS.items()},
    "Sum": _chained("Add"),
    "Max": _chained("Maximum"),
    "Min": _chained("Minimum"),
    "Mean": _mean,
    "Pow": _power,
    "Mod": _modulo,
    "Reciprocal": lambda b, _node, x: b.elementwise("Div", 1, x[0]),
    "Clip": _clip,
    "Relu": _relu,
    "LeakyRelu": lambda b, node, x: b.elementwise(
        "LeakyRelu", x[0], alpha=node.real("alpha", 0.01)
    ),
    "PRelu": lambda b, _node, x: b.elementwise("PRelu", x[0], x[1]),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda b, _node, x: b.elementwise("Mul", x[0], _ramp(b, x[0], 1 / 6, 0.5)),
    "Elu": lambda b, node, x: _elu(b, x[0], node.real("alpha", 1.0)),
    "Selu": _selu,
    "Softplus": _softplus,
    "Softsign": _softsign,
    "Mish": _mish,
    "Gelu": _gelu,
    **{f"com.microsoft.{op}": _gelu for op in ("Gelu", "BiasGelu", "FastGelu")},
    "IsNaN": lambda b, _node, x: b.elementwise("NotEqual", x[0], x[0], dtype=np.bool_),
    "Where": lambda b, _node, x: where(b, *x.all()),
    "Cast": lambda b, node, x: b.cast(x[0], datatype(node.integer("to"), "its output")),
    "CastLike": lambda b, _node, x: b.cast(x[0], x[1].dtype),
    "Identity": lambda _b, _node, x: x[0],
    "Dropout": _dropout,
}
