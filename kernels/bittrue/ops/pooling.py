"""AveragePool2D and MaxPool2D."""

import numpy as np
from pydantic import Field

from bittrue.arithmetic.rounding import INT32_MIN
from bittrue.arithmetic.rules import Pool
from bittrue.call import Call
from bittrue.errors import InvalidInput
from bittrue.ops.attributes import Positive
from bittrue.ops.examples import (
    IMAGE,
    Example,
    int8,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.window import TAP_OVERHEAD, Window, WindowAttributes
from bittrue.tensor import Array, Shape


class PoolAttributes(WindowAttributes):
    filter_size: tuple[Positive, Positive] = Field(description="[height, width]")


def pool_window(call: Call) -> Window:
    return Window.over(call.input, call.attributes, call.attributes.filter_size)


class Pooling(ReferenceKernel):
    """Folds the cells of each window that lie inside the image."""

    def __init__(self, call: Call, rule: Pool) -> None:
        averages = call.op == "AveragePool2D"
        self.fold: np.ufunc = np.add if averages else np.maximum
        self.initial = 0 if averages else INT32_MIN
        self.to_code = rule.derive(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        folded = np.full(call.output.shape, self.initial, np.int32)
        cells = np.zeros((1, *call.output.shape[1:3], 1), np.int32)
        for _, _, written, read in pool_window(call).overlaps():
            folded[written] = self.fold(folded[written], inputs[0][read])
            cells[written] += 1
        return self.to_code(folded, cells)


def _pool_shape(call: Call) -> Shape:
    window = pool_window(call)
    for axis in (window.rows, window.columns):
        if axis.before >= axis.taps or (axis.outputs - 1) * axis.stride - axis.before >= axis.size:
            raise InvalidInput(
                f"padding {call.attributes.padding} leaves a window with no cell of the image"
            )
    return call.input.shape[0], window.rows.outputs, window.columns.outputs, call.input.shape[3]


OPERATORS = tuple(
    Operator(
        name,
        (Slot("input"),),
        Slot("output", like_input=True),
        _pool_shape,
        {Pool: Pooling},
        PoolAttributes,
        work=lambda call: pool_window(call).useful_taps * (16 * call.output.size + TAP_OVERHEAD),
        keeps_quantization=True,
    )
    for name in ("AveragePool2D", "MaxPool2D")
)

EXAMPLES = {each.name: Example([IMAGE], int8(), {"filter_size": [2, 2]}) for each in OPERATORS}
