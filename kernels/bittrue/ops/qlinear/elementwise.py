"""ONNX's quantized operators that have no window and no weights."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from bittrue.arithmetic.movement.rules import Join
from bittrue.arithmetic.rules import BYTES, Elementwise, TabulatedSoftmax
from bittrue.call import Call
from bittrue.errors import InvalidInput, Unsupported
from bittrue.ops.attributes import Attributes, Count, Integer, Positive, Real
from bittrue.ops.elementwise import base, logic, unary
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, MATRIX, Example, plain
from bittrue.ops.movement import concatenation
from bittrue.ops.operator import Operator, Slot, resolve_axis
from bittrue.ops.qlinear.adapter import (
    Translate,
    Translation,
    adapted,
    coded,
    coded_slots,
    named,
    parameter_slots,
    quantized,
    viewed,
)
from bittrue.ops.reduction import softmax
from bittrue.sizes import maximum, provably
from bittrue.tensor import Shape, Tensor, TensorSpec

_QUANTIZED = (*BYTES, "int16", "uint16")
_CHOICE = replace(named(logic.OPERATORS, "SelectV2"), kernels={Elementwise: base.ElementwiseKernel})


class DequantizeLinearAttributes(Attributes):
    axis: Integer = Field(1, description="Where the channels are, if there are several scales")
    block_size: Count = Field(0, description="Only 0 is supported")
    output_dtype: Count = Field(0, description="Not read: the output's own datatype decides")


class QuantizeLinearAttributes(DequantizeLinearAttributes):
    saturate: bool = Field(True, description="Not read: integers always saturate")
    precision: Literal[0, 1] = Field(0, description="Both mean float32")


class QLinearLeakyReluAttributes(Attributes):
    alpha: Real = Field(0.01, description="The slope below zero")


class QLinearConcatAttributes(Attributes):
    axis: Integer


class QLinearSoftmaxAttributes(Attributes):
    axis: Integer = -1
    opset: Positive = Field(13, description="Below 13, a row spans the axis and all after it")


def _channel_axis(call: Call) -> int:
    if call.attributes.block_size:
        raise Unsupported(f"block_size is {call.attributes.block_size}; only 0 is supported")
    return int(call.attributes.axis)


def _quantize(call: Call) -> Translation:
    shaped = call.with_output_shapes([call.input.shape])
    output = coded(shaped, "y", _channel_axis(call))
    return Translation(named(base.OPERATORS, "Quantize"), [call.input], output)


def _dequantize(call: Call) -> Translation:
    source = coded(call, "x", _channel_axis(call))
    return Translation(named(base.OPERATORS, "Dequantize"), [source], call.output)


def swaps_operands(first: Shape, second: Shape) -> bool:
    """Whether the runtime computes `second + first`, which rounds differently.

    It does if `first` is one value along the innermost axis that is long in either operand. The
    search for that axis ends with the shorter shape.
    """
    sizes = zip(reversed(first), reversed(second), strict=False)
    long_axes = (provably(a == 1) for a, b in sizes if not provably(maximum(a, b) <= 1))
    return next(long_axes, not first or provably(first[-1] == 1))


def _add(call: Call) -> Translation:
    a, b = coded(call, "a"), coded(call, "b")
    inputs = [b, a] if swaps_operands(a.shape, b.shape) else [a, b]
    return Translation(named(base.OPERATORS, "Add"), inputs, coded(call, "c"))


def _multiply(call: Call) -> Translation:
    inputs = [coded(call, "a"), coded(call, "b")]
    return Translation(named(base.OPERATORS, "Mul"), inputs, coded(call, "c"))


def _curve(operator: Operator) -> Translate:
    return lambda call: Translation(
        operator, [coded(call, "x")], coded(call, "y"), call.attributes.model_dump()
    )


def _softmax(call: Call) -> Translation:
    operator, source = named(softmax.OPERATORS, "Softmax"), coded(call, "x")
    shape, axis = source.shape, resolve_axis(call.attributes.axis, source)
    if call.attributes.opset < 13:
        rows = viewed(source, lambda x: x.reshape(*shape[:axis], math.prod(shape[axis:])))
        return Translation(operator, [rows], coded(call, "y"), reshape=lambda _: shape)
    order = list(range(len(shape)))
    order[axis], order[-1] = order[-1], axis
    rows = viewed(source, lambda x: x.transpose(order))
    return Translation(operator, [rows], coded(call, "y"), order=order)


def _concatenate(call: Call) -> Translation:
    listed = [each for each in call.inputs if each.role == "inputs"]
    if len(listed) % 3:
        raise InvalidInput(
            f"got {len(listed)} inputs after y_zero_point; each tensor needs both its parameters"
        )
    inputs = []
    for tensor, scale, zero_point in zip(listed[::3], listed[1::3], listed[2::3], strict=True):
        for operand, dtype in ((tensor, call.output.dtype), (scale, np.dtype(np.float32))):
            if operand.dtype != dtype:
                raise operand.invalid(f"is {operand.dtype}; it must be {dtype}")
        inputs.append(quantized(tensor, scale, zero_point))
    operator = named(concatenation.OPERATORS, "Concatenation")
    return Translation(operator, inputs, coded(call, "y"), {"axis": call.attributes.axis})


def _where(call: Call) -> Translation:
    return Translation(_CHOICE, [call.input, coded(call, "x"), coded(call, "y")], coded(call, "z"))


def result_slot(name: str) -> Slot:
    return Slot(name, BYTES, like_input=True)


UNARY = (*coded_slots("x"), *parameter_slots("y")), result_slot("y")
_BINARY = (*coded_slots("a"), *coded_slots("b", True), *parameter_slots("c")), result_slot("c")
_LOGISTIC, _LEAKY = (
    named(base.OPERATORS, "Logistic"),
    named(unary.OPERATORS, "LeakyRelu"),
)

OPERATORS = (
    adapted(
        "QuantizeLinear",
        (Slot("x", ("float32",)), *parameter_slots("y", _QUANTIZED)),
        Slot("y", _QUANTIZED),
        _quantize,
        Elementwise,
        QuantizeLinearAttributes,
    ),
    adapted(
        "DequantizeLinear",
        (Slot("x", (*_QUANTIZED, "int32")), *parameter_slots("x", (*_QUANTIZED, "int32"))),
        Slot("y", ("float32",)),
        _dequantize,
        Elementwise,
        DequantizeLinearAttributes,
    ),
    adapted("QLinearAdd", *_BINARY, _add, Elementwise),
    adapted("QLinearMul", *_BINARY, _multiply, Elementwise),
    adapted("QLinearSigmoid", *UNARY, _curve(_LOGISTIC), Elementwise),
    adapted("QLinearLeakyRelu", *UNARY, _curve(_LEAKY), Elementwise, QLinearLeakyReluAttributes),
    replace(
        adapted("QLinearSoftmax", *UNARY, _softmax, TabulatedSoftmax, QLinearSoftmaxAttributes),
        mixes_samples=lambda call: resolve_axis(call.attributes.axis, call.input) == 0,
    ),
    replace(
        adapted(
            "QLinearConcat",
            (
                Slot("y_scale", ("float32",)),
                Slot("y_zero_point", BYTES),
                Slot("inputs", (*BYTES, "float32"), repeated=True),
            ),
            result_slot("y"),
            _concatenate,
            Join,
            QLinearConcatAttributes,
        ),
        keyed_inputs=2,
        main_input=1,
    ),
    replace(
        adapted(
            "QLinearWhere",
            (
                Slot("condition", ("bool",)),
                *coded_slots("x"),
                *coded_slots("y", True),
                *parameter_slots("z"),
            ),
            result_slot("z"),
            _where,
            Elementwise,
        ),
        keyed_inputs=2,
        main_input=1,
    ),
)


def parameters(scale: float = 0.5, zero_point: int = 0) -> list[Tensor]:
    """An example's scale and int8 zero point."""
    return [plain(scale, "float32"), plain(zero_point, "int8")]


def as_operands(tensor: Tensor) -> list[Tensor]:
    """An example's quantized values, followed by their scale and zero point."""
    return [Tensor(tensor.data), *parameters()]


INT8 = TensorSpec("int8")
_X, _ROW = as_operands(MATRIX), as_operands(plain([[2, 1, -3]], "int8"))

EXAMPLES = {
    "QuantizeLinear": Example([FLOAT_MATRIX, *parameters(0.5, 1)], INT8),
    "DequantizeLinear": Example(_X, FLOAT32),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), Example([*_X, *_ROW, *parameters(1)], INT8)),
    **dict.fromkeys(
        ("QLinearSigmoid", "QLinearSoftmax"), Example([*_X, *parameters(1 / 256, -128)], INT8)
    ),
    "QLinearLeakyRelu": Example([*_X, *parameters(0.125)], INT8, {"alpha": 0.25}),
    "QLinearConcat": Example([*parameters(1), *_X, *_ROW], INT8, {"axis": 0}),
    "QLinearWhere": Example([plain([[True], [False]], "bool"), *_X, *_ROW, *parameters(1)], INT8),
}
