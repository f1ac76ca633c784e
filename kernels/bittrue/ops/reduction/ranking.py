"""ArgMax, ArgMin and TopKV2. Of equal values the first wins, and NaN ranks last."""

from typing import Literal

import numpy as np
from pydantic import Field

from bittrue.arithmetic.rules import Move
from bittrue.call import Call, Operand
from bittrue.ops.attributes import Attributes
from bittrue.ops.examples import MATRIX, Example, int8, plain
from bittrue.ops.index_operands import require_one_value
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import INDEXES, NUMBERS, Operator, Slot, resolve_axis
from bittrue.sizes import estimate
from bittrue.tensor import Array, Shape, TensorSpec


class ArgAttributes(Attributes):
    output_type: Literal["int32", "int64"] | None = Field(
        None, description="The output's datatype, which a .tflite file states twice"
    )


def only_value(operand: Operand, values: Array) -> int:
    require_one_value(operand)
    value: int = values.item()
    return value


def searched_axis(call: Call) -> int:
    return resolve_axis(only_value(call.inputs[1], call.inputs[1].constant), call.input)


def first_extreme(values: Array, axis: int, largest: bool) -> Array:
    """Where the first largest or smallest value is, passing over NaN. All NaN gives 0."""
    extreme = (np.fmax if largest else np.fmin).reduce(values, axis, keepdims=True)
    position: Array = np.argmax(values == extreme, axis)
    return position


class ArgExtreme(ReferenceKernel):
    bytes_per_input_element = 2

    def compute(self, call: Call, *inputs: Array) -> Array:
        return first_extreme(inputs[0], searched_axis(call), largest=call.op == "ArgMax")


def _searched_shape(call: Call) -> Shape:
    axis, shape = searched_axis(call), call.input.shape
    if call.attributes.output_type not in (None, call.output.dtype.name):
        wanted = call.attributes.output_type
        raise call.output.invalid(f"is {call.output.dtype}, but output_type is {wanted}")
    if shape[axis] == 0:
        raise call.input.invalid(f"has shape {list(shape)}; an empty axis has no extreme")
    return shape[:axis] + shape[axis + 1 :]


class TopK(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> list[Array]:
        values = inputs[0]
        # Negating the lowest integer would overflow. NaN stays NaN, which sorts last.
        reversed_order = -values if values.dtype.kind == "f" else ~values
        order = np.argsort(reversed_order, -1, kind="stable")[..., : call.output.shape[-1]]
        return [np.take_along_axis(values, order, -1), order]


def _top_shapes(call: Call) -> list[Shape]:
    values, k = call.inputs
    if not values.shape:
        raise values.invalid("is a scalar; it needs at least one axis")
    count, length = only_value(k, k.constant), values.shape[-1]
    if not 0 <= count <= length:
        raise k.invalid(f"is {count}; it must be 0 to {length}, the length of the last axis")
    indexes = call.outputs[1]
    if length > indexes.type_range[1]:
        raise indexes.invalid(f"is {indexes.dtype}, too narrow for an axis of {length}")
    return [(*values.shape[:-1], count)] * 2


OPERATORS = (
    *(
        Operator(
            name,
            (Slot("input", (*NUMBERS, "bool")), Slot("axis", INDEXES)),
            Slot("output", INDEXES),
            _searched_shape,
            {Move: ArgExtreme},
            ArgAttributes,
        )
        for name in ("ArgMax", "ArgMin")
    ),
    Operator(
        "TopKV2",
        (Slot("input"), Slot("k", ("int16", *INDEXES))),
        Slot("values", like_input=True),
        _top_shapes,
        {Move: TopK},
        work=lambda call: 16 * call.input.size * estimate(call.input.shape[-1]).bit_length(),
        more_outputs=(Slot("indexes", ("int16", *INDEXES)),),
        aliases={"TopK": None},
    ),
)

EXAMPLES = {
    "ArgMax": Example([MATRIX, plain(1)], TensorSpec("int32"), {"output_type": "int32"}),
    "ArgMin": Example([MATRIX, plain(1)], TensorSpec("int32"), {"output_type": "int32"}),
    "TopKV2": Example([MATRIX, plain(2)], [int8(), TensorSpec("int32")]),
}
