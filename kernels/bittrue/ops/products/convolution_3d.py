"""Conv3D: a float32 convolution over depth, height and width."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from bittrue.arithmetic.activation import FLOAT_LIMITS, limited
from bittrue.arithmetic.reduction.float32_sums import Float64Sum
from bittrue.call import Call
from bittrue.ops.attributes import Activated, AnyCase, Count, Positive
from bittrue.ops.examples import FLOAT32, Example, plain
from bittrue.ops.index_operands import require_shape
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.window import TAP_OVERHEAD, Axis, Window, WindowAttributes
from bittrue.tensor import Array, Shape

_Margins = tuple[Count, Count]
_PER_AXIS = "[depth, height, width]"


class Conv3DAttributes(Activated):
    padding: Annotated[Literal["SAME", "VALID"], AnyCase] | tuple[_Margins, _Margins, _Margins] = (
        Field("VALID", description="SAME, VALID, or [[front, back], [top, bottom], [left, right]]")
    )
    strides: tuple[Positive, Positive, Positive] = Field((1, 1, 1), description=_PER_AXIS)
    dilations: tuple[Positive, Positive, Positive] = Field((1, 1, 1), description=_PER_AXIS)


def volume_window(call: Call) -> tuple[Axis, Window]:
    """The window's depth axis, and its height and width."""
    given, (batch, *sizes, channels) = call.attributes, call.input.shape

    def over(axes: slice) -> Window:
        padding: Any = given.padding if isinstance(given.padding, str) else given.padding[axes]
        return Window.over(
            call.input.with_shape((batch, *sizes[axes], channels)),
            WindowAttributes(padding=padding, strides=given.strides[axes]),
            call.inputs[1].shape[axes],
            given.dilations[axes],
        )

    plane = over(slice(1, 3))
    return over(slice(0, 2)).rows, plane


class Conv3D(ReferenceKernel):
    bytes_per_element, bytes_per_input_element = 36, 24

    def compute(self, call: Call, *inputs: Array) -> Array:
        (depth, plane), acc = volume_window(call), np.zeros(call.output.shape, np.float64)
        volume, weights = (each.astype(np.float64) for each in inputs[:2])
        per_group = weights.shape[3]
        groups = volume.shape[4] // per_group
        weights = weights.reshape(*weights.shape[:4], groups, -1).swapaxes(3, 4)
        for layer, written_layers, read_layers in depth.overlaps():
            for row, column, written, read in plane.overlaps():
                voxels = volume[:, read_layers, *read[1:]].reshape(-1, groups, per_group)
                products = voxels.swapaxes(0, 1) @ weights[layer, row, column]
                target = acc[:, written_layers, *written[1:]]
                target += products.swapaxes(0, 1).reshape(target.shape)
        return limited(acc + inputs[2] if inputs[2:] else acc, *FLOAT_LIMITS[call.activation])


def _convolved(call: Call) -> Shape:
    volume, weights = call.inputs[:2]
    volume.require_rank(5, "batch, depth, height, width, channels")
    weights.require_rank(5, "depth, height, width, input channels of a group, output channels")
    (depth, plane), channels, filters = volume_window(call), volume.shape[4], weights.shape[4]
    if weights.size == 0 or channels % weights.shape[3] or filters % (channels // weights.shape[3]):
        raise weights.invalid(
            f"has shape {list(weights.shape)}, which does not take {channels} channels"
        )
    if bias := call.find("bias"):
        require_shape(bias, (filters,))
    return volume.shape[0], depth.outputs, plane.rows.outputs, plane.columns.outputs, filters


def _work(call: Call) -> int:
    depth, plane = volume_window(call)
    per_tap = call.output.size * max(call.inputs[1].shape[3], 16) + TAP_OVERHEAD
    return len(depth.useful_taps) * plane.useful_taps * per_tap + call.input.size


_FLOAT32 = ("float32",)

OPERATORS = (
    Operator(
        "Conv3D",
        (Slot("input", _FLOAT32), Slot("weights", _FLOAT32), Slot("bias", _FLOAT32, optional=True)),
        Slot("output", _FLOAT32),
        _convolved,
        {Float64Sum: Conv3D},
        Conv3DAttributes,
        keyed_inputs=2,
        work=_work,
    ),
)

EXAMPLES = {
    "Conv3D": Example(
        [
            plain(np.arange(12).reshape(1, 3, 2, 2, 1), "float32"),
            plain(np.reshape([1, 2, 3, -1], (2, 1, 2, 1, 1)), "float32"),
        ],
        FLOAT32,
    ),
}
