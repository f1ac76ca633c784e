"""Arithmetic, activations and casts."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from bittrue.errors import Unsupported
from bittrue.formats import layers
from bittrue.formats.fixed_graph import chosen
from bittrue.formats.flatbuffer import Fields
from bittrue.formats.mindspore.operation import (
    ACTIVATIONS,
    Converter,
    Converters,
    Operation,
    quantization_of,
)
from bittrue.formats.mindspore.schema import DTYPES
from bittrue.formats.onnx.values import Value

_FUSED: Fields = {"activation_type": (0, "i1")}
_IN_INT8 = {1: "Relu", 2: "Logistic", 3: "Relu6", 10: "Tanh"}
_UNSIGNED_OFFSET = 128


def _plain(op: str) -> Callable[[Operation], Value]:
    return lambda x: x.builder.elementwise(op, x.input, *x.inputs[1:])


def _arithmetic(op: str, x: Operation) -> Value:
    a, b = x.inputs
    # The runtime never reads the fused activation of these two.
    activation = "NONE" if op in ("Sub", "Div") else x.activation
    return x.builder.elementwise(op, a, b, quantization=x.quantization, activation=activation)


def _hard_sigmoid(x: Operation) -> Value:
    raised = layers.clipped(x.builder, x.builder.elementwise("Add", x.input, 3), 0, 6)
    return x.builder.elementwise("Div", raised, 6)


_ACTIVATIONS: dict[int, Callable[[Operation], Value]] = {
    1: lambda x: x.builder.elementwise("Maximum", x.input, 0),
    2: _plain("Logistic"),
    3: lambda x: layers.clipped(x.builder, x.input, 0, 6),
    4: lambda x: layers.elu(x.builder, x.input, x.parameters.alpha),
    5: lambda x: x.builder.elementwise("LeakyRelu", x.input, alpha=x.parameters.alpha),
    9: lambda x: layers.softplus(x.builder, x.input),
    10: _plain("Tanh"),
    12: _plain("HardSwish"),
    13: _hard_sigmoid,
    16: lambda x: layers.clipped(x.builder, x.input, x.parameters.min_val, x.parameters.max_val),
    18: lambda x: layers.swish(x.builder, x.input),
    19: lambda x: x.builder.elementwise("Gelu", x.input, approximate=x.parameters.approximate),
}


def _activation(x: Operation) -> Value:
    number = x.parameters.activation_type
    if x.is_int8:
        op = chosen(_IN_INT8, number, "in int8, the activation", ACTIVATIONS)
        return x.builder.elementwise(op, x.input, quantization=x.quantization)
    return chosen(_ACTIVATIONS, number, "the activation", ACTIVATIONS)(x)


def _eltwise(x: Operation) -> Value:
    op = chosen({0: "Mul", 1: "Add", 2: "Maximum"}, x.parameters.mode, "the mode")
    return reduce(partial(x.builder.elementwise, op), x.inputs[1:], x.input)


def _scale(x: Operation) -> Value:
    """The factors, and the offsets, line up with the input from `axis` on."""
    builder, value = x.builder, x.input
    shape = [
        *x.inputs[1].shape,
        *[1] * (value.rank - value.axis(x.parameters.axis) - x.inputs[1].rank),
    ]
    steps = list(zip(("Mul", "Add"), x.inputs[1:], strict=False))
    for number, (op, operand) in enumerate(steps, 1):
        activation = x.activation if number == len(steps) else "NONE"
        lined_up = layers.reshaped(builder, operand, shape)
        value = builder.elementwise(op, value, lined_up, activation=activation)
    return value


def _batch_norm(x: Operation) -> Value:
    apply = x.builder.elementwise
    value, gain, offset, mean, variance = x.inputs
    deviation = apply("Sqrt", apply("Add", variance, x.parameters.epsilon))
    return apply(
        "Add", apply("Mul", apply("Div", apply("Sub", value, mean), deviation), gain), offset
    )


def _power(x: Operation) -> Value:
    product = x.builder.elementwise("Mul", x.input, x.parameters.scale)
    base = x.builder.elementwise("Add", product, x.parameters.shift)
    return x.builder.elementwise("Pow", base, x.inputs[1])


def _exponential(x: Operation) -> Value:
    if (x.parameters.base, x.parameters.scale, x.parameters.shift) != (-1, 1, 0):
        raise Unsupported("a base, a scale or a shift is not supported")
    return x.builder.elementwise("Exp", x.input)


def _quantizing_cast(x: Operation) -> Value:
    builder, value = x.builder, x.input
    target = chosen(DTYPES, x.parameters.dst_t, "the data type")
    if target == "float32":
        if value.dtype == target:
            return value
        return builder.elementwise("Dequantize", value, dtype=target)
    quantization = quantization_of(x.results[0])
    if value.dtype == "float32":
        return builder.elementwise("Quantize", value, dtype=target, quantization=quantization)
    if {value.dtype.name, target} != {"int8", "uint8"}:
        raise Unsupported(f"a cast from {value.dtype} to {target} is not supported")
    shift = _UNSIGNED_OFFSET if target == "uint8" else -_UNSIGNED_OFFSET
    shifted = builder.elementwise("Add", builder.cast(value, np.int32), shift)
    return builder.elementwise("Cast", shifted, dtype=target, quantization=quantization)


def _cast(x: Operation) -> Value:
    target = chosen(DTYPES, layers.integers(x.inputs[1])[0], "the data type")
    return x.builder.cast(x.input, "float32" if target == "float16" else target)


_AS_NEUTRAL = "Abs Neg Ceil Floor Sin Cos Log Sqrt Rsqrt Square Erf Maximum Minimum"

CONVERTERS: Converters = {
    **{
        f"{op}Fusion": Converter(partial(_arithmetic, op), _FUSED, takes_int8=op != "Div")
        for op in ("Add", "Sub", "Mul", "Div")
    },
    **{
        op: Converter(_plain(op))
        for op in (*_AS_NEUTRAL.split(), "FloorDiv", "FloorMod", "SquaredDifference")
    },
    "RealDiv": Converter(_plain("Div")),
    "BiasAdd": Converter(_plain("Add")),
    "PReLUFusion": Converter(
        lambda x: x.builder.elementwise(
            "PRelu", x.input, layers.reshaped(x.builder, x.inputs[1], [-1])
        )
    ),
    "Reciprocal": Converter(lambda x: x.builder.elementwise("Div", 1, x.input)),
    "Activation": Converter(
        _activation,
        {
            **_FUSED,
            "alpha": (1, "f4"),
            "min_val": (2, "f4"),
            "max_val": (3, "f4"),
            "approximate": (4, "?"),
        },
        takes_int8=True,
    ),
    "Eltwise": Converter(_eltwise, {"mode": (0, "i1")}),
    "ScaleFusion": Converter(_scale, {"axis": (0, "i8"), "activation_type": (1, "i1")}),
    "FusedBatchNorm": Converter(_batch_norm, {"epsilon": (0, "f4", 1e-4)}),
    "ExpFusion": Converter(
        _exponential, {"base": (0, "f4", -1), "scale": (1, "f4", 1), "shift": (2, "f4")}
    ),
    "PowFusion": Converter(
        _power,
        {"scale": (0, "f4", 1), "shift": (1, "f4")},
    ),
    "QuantDTypeCast": Converter(_quantizing_cast, {"dst_t": (1, "i8")}, takes_int8=True),
    "Cast": Converter(_cast),
}
