"""Comparisons, operators on booleans and bits, and choices between two tensors."""

from dataclasses import replace

import numpy as np

from bittrue.arithmetic.rules import Elementwise, Formula, Move
from bittrue.call import Call
from bittrue.ops.elementwise.base import (
    ElementwiseKernel,
    binary_operator,
    broadcast_shape,
    common_shape,
    unary_operator,
)
from bittrue.ops.examples import MATRIX, Example, codes, int8, plain
from bittrue.ops.operator import ANY_TYPE, NUMBERS, Operator, Slot
from bittrue.sizes import provably
from bittrue.tensor import Shape, TensorSpec


class SelectKernel(ElementwiseKernel):
    def __init__(self, call: Call, _rule: Move) -> None:
        super().__init__(call, Elementwise(lambda _call: Formula(np.where)))


class RowSelectKernel(SelectKernel):
    """The condition lines up with the leading axes, where broadcasting takes the trailing ones."""

    def input_shapes(self, call: Call) -> list[Shape]:
        condition, *values = super().input_shapes(call)
        return [condition + (1,) * (len(call.output.shape) - len(condition)), *values]


def _row_select_shape(call: Call) -> Shape:
    # Converters leave scalars and tensors of one element mixed.
    if all(provably(each.size == 1) for each in call.inputs):
        return broadcast_shape(call)
    condition, *values = call.inputs
    shape = common_shape(values)
    rank = len(condition.shape)
    if rank not in (0, 1, len(shape)) or condition.shape != shape[:rank]:
        raise condition.invalid(
            f"has shape {list(condition.shape)}; it must be [], {list(shape[:1])} or {list(shape)}"
        )
    return shape


_BOOL = ("bool",)
_BITS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
_ORDERINGS = ("Less", "LessEqual", "Greater", "GreaterEqual")

_SELECT = Operator(
    "SelectV2",
    (Slot("condition", _BOOL), Slot("a", ANY_TYPE), Slot("b", ANY_TYPE, like_input=True)),
    Slot("output", ANY_TYPE, like_input=True),
    broadcast_shape,
    {Move: SelectKernel},
    keyed_inputs=2,
    main_input=1,
    keeps_quantization=True,
)

OPERATORS = (
    *(binary_operator(name, (*NUMBERS, "bool"), _BOOL) for name in ("Equal", "NotEqual")),
    *(binary_operator(name, NUMBERS, _BOOL) for name in _ORDERINGS),
    binary_operator("LogicalAnd", _BOOL),
    binary_operator("LogicalOr", _BOOL),
    unary_operator("LogicalNot", _BOOL),
    binary_operator("BitwiseXor", _BITS),
    binary_operator("RightShift", _BITS),
    _SELECT,
    replace(
        _SELECT, name="Select", output_shape=_row_select_shape, kernels={Move: RowSelectKernel}
    ),
)

_FLAGS, _ROW_FLAGS = plain([[True], [False]], "bool"), plain([True, False], "bool")

EXAMPLES = {
    **dict.fromkeys(
        ("Equal", "NotEqual", *_ORDERINGS), Example([MATRIX, codes([2])], TensorSpec("bool"))
    ),
    **dict.fromkeys(("LogicalAnd", "LogicalOr"), Example([_FLAGS, _ROW_FLAGS], TensorSpec("bool"))),
    "LogicalNot": Example([_ROW_FLAGS], TensorSpec("bool")),
    **dict.fromkeys(
        ("BitwiseXor", "RightShift"), Example([plain([12, -7]), plain([2])], TensorSpec("int32"))
    ),
    "Select": Example([_ROW_FLAGS, MATRIX, codes([[7, 8, 9], [4, 5, 6]])], int8()),
    "SelectV2": Example([_FLAGS, MATRIX, codes([0])], int8()),
}
