"""ConvTranspose2D: float32, with the groups, dilations and crops that ONNX has."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from bittrue.arithmetic.products.float_sum import FloatSum
from bittrue.call import Call
from bittrue.ops.attributes import Attributes, Integer, Positive
from bittrue.ops.examples import FLOAT32, IMAGE, Example, plain
from bittrue.ops.index_operands import require_shape
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.products.float_sum import (
    FloatWeightedSum,
    Terms,
    overhead_of_terms,
    windowed_terms,
)
from bittrue.ops.window import TAP_OVERHEAD, Axis, Window
from bittrue.tensor import Array, Shape


class ConvTransposeAttributes(Attributes):
    strides: tuple[Positive, Positive] = Field((1, 1), description="[height, width]")
    dilations: tuple[Positive, Positive] = Field((1, 1), description="[height, width]")
    groups: Positive = 1
    crops: tuple[tuple[Integer, Integer], tuple[Integer, Integer]] = Field(
        ((0, 0), (0, 0)), description="[[top, bottom], [left, right]]; a negative amount extends"
    )


class ConvTranspose(FloatWeightedSum):
    """Writes where a convolution from the output to the input would read."""

    def terms(self, call: Call, values: Array, weights: Array) -> Terms:
        by_group = weights.reshape(call.attributes.groups, -1, *weights.shape[1:])
        filters = by_group.transpose(2, 3, 1, 0, 4)
        return windowed_terms(call, reverse_window(call), values, filters, is_transposed=True)


def reverse_window(call: Call) -> Window:
    given, axes = call.attributes, []
    for index, (before, after) in enumerate(given.crops):
        size, taps = (each.shape[1 + index] for each in call.inputs[:2])
        axis = Axis(0, taps, given.strides[index], given.dilations[index], before, size)
        axes.append(replace(axis, size=axis.span(size) - before - after))
    return Window(*axes)


def _spread_shape(call: Call) -> Shape:
    image, weights, groups = *call.inputs[:2], call.attributes.groups
    image.require_rank(4, "batch, height, width, channels")
    weights.require_rank(4, "input channels, height, width, output channels of a group")
    if image.shape[3] != weights.shape[0] or image.shape[3] % groups or weights.size == 0:
        raise weights.invalid(
            f"has shape {list(weights.shape)}, which does not take {image.shape[3]} channels "
            f"in {groups} groups"
        )
    window, channels = reverse_window(call), weights.shape[3] * groups
    if any(size < 1 for size in (window.rows.size, window.columns.size, *image.shape[1:3])):
        raise image.invalid(f"has shape {list(image.shape)}, of which the crops leave nothing")
    if bias := call.find("bias"):
        require_shape(bias, (channels,))
    return image.shape[0], window.rows.size, window.columns.size, channels


def _spread_work(call: Call) -> int:
    per_tap = call.input.size * max(call.inputs[1].shape[3], 16) + TAP_OVERHEAD
    return reverse_window(call).useful_taps * per_tap + call.output.size + overhead_of_terms(call)


_FLOAT32 = ("float32",)

OPERATORS = (
    Operator(
        "ConvTranspose2D",
        (Slot("input", _FLOAT32), Slot("weights", _FLOAT32), Slot("bias", _FLOAT32, optional=True)),
        Slot("output", _FLOAT32),
        _spread_shape,
        {FloatSum: ConvTranspose},
        ConvTransposeAttributes,
        keyed_inputs=2,
        work=_spread_work,
    ),
)

EXAMPLES = {
    "ConvTranspose2D": Example(
        [plain(IMAGE.data, "float32"), plain(np.reshape([1, 2, 3, -1], (1, 2, 2, 1)), "float32")],
        FLOAT32,
        {"strides": [2, 2]},
    ),
}
