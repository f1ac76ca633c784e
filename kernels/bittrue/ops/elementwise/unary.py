"""Elementwise activations, mathematical functions and casts."""

from dataclasses import replace

from pydantic import Field

from bittrue.call import Call
from bittrue.ops.attributes import Activated, Attributes, Positive, Real
from bittrue.ops.elementwise.base import (
    binary_operator,
    broadcast_shape,
    common_shape,
    unary_operator,
)
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, MATRIX, Example, codes, int8, plain
from bittrue.ops.operator import ANY_TYPE, NUMBERS, Slot
from bittrue.tensor import Shape, TensorSpec


class LeakyReluAttributes(Attributes):
    alpha: Real = Field(0.0, description="The slope below zero")


class GeluAttributes(Attributes):
    approximate: bool = Field(False, description="Use the form with tanh in place of erf")


class FakeQuantAttributes(Attributes):
    min: Real = Field(description="The lowest value, before the range is moved to hit zero")
    max: Real = Field(description="The highest value, likewise")
    num_bits: Positive = Field(8, le=16)


def _gelu_work(call: Call) -> int:
    # Quantized values are looked up, but each float goes through the interpreter's own erfc.
    return call.input.size * (128 if call.input.dtype.kind == "f" else 2)


def _prelu_shape(call: Call) -> Shape:
    source, alpha = call.inputs
    if broadcast_shape(call) != source.shape:
        raise alpha.invalid(
            f"has shape {list(alpha.shape)}; it must broadcast to the {list(source.shape)} "
            f"of {source.label}"
        )
    return source.shape


_ACTIVATIONS = ("Relu", "Relu6", "ReluN1To1", "Relu0To1", "HardSwish", "Elu")
_ON_POSITIVES = ("Sqrt", "Rsqrt", "Log")
_ON_FLOAT32 = ("Sign", "Square", "Sin", "Cos", "Floor", "Ceil", "Round")
_ON_INTEGERS = ("Div", "FloorDiv", "FloorMod", "Pow")

OPERATORS = (
    *(
        unary_operator(name, NUMBERS)
        for name in (*_ACTIVATIONS, *_ON_POSITIVES, *_ON_FLOAT32, "Abs", "Exp")
    ),
    unary_operator("LeakyRelu", NUMBERS, attributes=LeakyReluAttributes),
    replace(unary_operator("Gelu", NUMBERS, attributes=GeluAttributes), work=_gelu_work),
    unary_operator("FakeQuant", ("float32",), attributes=FakeQuantAttributes),
    unary_operator("Cast", ANY_TYPE, ANY_TYPE),
    replace(unary_operator("Neg", NUMBERS), keeps_quantization=True),
    *(replace(binary_operator(name), keeps_quantization=True) for name in ("Maximum", "Minimum")),
    unary_operator("Erf", ("float32",)),
    binary_operator("TruncateMod"),
    binary_operator("Div", attributes=Activated),
    *map(binary_operator, ("FloorDiv", "FloorMod", "Pow", "SquaredDifference", "Atan2")),
    replace(
        binary_operator("PRelu"), inputs=(Slot("input"), Slot("alpha")), output_shape=_prelu_shape
    ),
    replace(
        unary_operator("AddN", NUMBERS),
        inputs=(Slot("input", repeated=True, like_input=True),),
        output_shape=lambda call: common_shape(call.inputs),
    ),
)

EXAMPLES = {
    **dict.fromkeys((*_ACTIVATIONS, "Gelu", "Abs", "Exp"), Example([MATRIX], int8(0.125))),
    **dict.fromkeys(_ON_POSITIVES, Example([codes([1, 2, 8, 50])], int8(0.125))),
    **dict.fromkeys(_ON_FLOAT32, Example([FLOAT_MATRIX], FLOAT32)),
    **dict.fromkeys(_ON_INTEGERS, Example([plain([7, -7, 4]), plain([2])], TensorSpec("int32"))),
    **dict.fromkeys(
        ("Maximum", "Minimum", "SquaredDifference", "PRelu"),
        Example([MATRIX, codes([2, 1, -3])], int8()),
    ),
    **dict.fromkeys(
        ("AddN", "Atan2"), Example([FLOAT_MATRIX, plain([[1, 2, -3]], "float32")], FLOAT32)
    ),
    "LeakyRelu": Example([MATRIX], int8(0.125), {"alpha": 0.25}),
    "FakeQuant": Example([FLOAT_MATRIX], FLOAT32, {"min": -1.0, "max": 1.0, "num_bits": 4}),
    "Erf": Example([FLOAT_MATRIX], FLOAT32),
    "TruncateMod": Example([FLOAT_MATRIX, plain([0.5], "float32")], FLOAT32),
    "Cast": Example([FLOAT_MATRIX], TensorSpec("int32")),
    "Neg": Example([MATRIX], int8()),
}
