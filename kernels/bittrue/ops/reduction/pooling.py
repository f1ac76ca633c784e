"""AveragePool2D, MaxPool2D and L2Pool2D."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import Field

from bittrue.arithmetic.activation import FLOAT_LIMITS, limited
from bittrue.arithmetic.qlinear import DecodedAverage
from bittrue.arithmetic.quantize import decode
from bittrue.arithmetic.reduction.decoded import OrderedAverage
from bittrue.arithmetic.reduction.reduce import Float32Pool
from bittrue.arithmetic.rounding import INT32_MIN
from bittrue.arithmetic.rules import Formula, Pool
from bittrue.call import Call
from bittrue.errors import InvalidInput
from bittrue.ops.attributes import IntegerLimits, Positive
from bittrue.ops.examples import FLOAT32, IMAGE, Example, int8, plain
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.slicing import Slicing
from bittrue.ops.window import TAP_OVERHEAD, Window, WindowAttributes, by_pixels
from bittrue.tensor import Array, Shape


class PoolAttributes(IntegerLimits, WindowAttributes):
    filter_size: tuple[Positive, Positive] = Field(description="[height, width]")


def pool_window(call: Call) -> Window:
    return Window.over(call.input, call.attributes, call.attributes.filter_size)


class _ByPixels(ReferenceKernel):
    def slicing(self, call: Call) -> Slicing | None:
        return by_pixels(call, pool_window(call))


class Pooling(_ByPixels):
    def __init__(self, call: Call, rule: Pool) -> None:
        averages = call.op == "AveragePool2D"
        self.fold: np.ufunc = np.add if averages else np.maximum
        self.initial = 0 if averages else INT32_MIN
        self.requantize = rule.derive(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        return self.requantize(*_fold_windows(call, inputs[0], self.fold, np.int32(self.initial)))


class Float32Pooling(_ByPixels):
    def __init__(self, call: Call, rule: Float32Pool) -> None:
        self.rule, largest = rule, np.inf if rule.keeps_infinities else np.finfo(np.float32).max
        self._limits = np.clip(FLOAT_LIMITS[call.activation], -largest, largest).tolist()

    def compute(self, call: Call, *inputs: Array) -> Array:
        rule = self.rule
        return self.finish(*_fold_windows(call, inputs[0], rule.fold, np.float32(rule.initial)))

    def finish(self, folded: Array, cells: Array) -> Array:
        return limited(self.rule.finish(folded, cells.astype(np.float32)), *self._limits)


class DecodedPooling(ReferenceKernel):
    """It is not sliced: a slice of one window would pass for a whole image, which rounds apart."""

    def __init__(self, call: Call, rule: DecodedAverage) -> None:
        self._rule, self.requantize = rule, rule.derive(call)
        self.scale, self.zero_point = np.asarray(call.input.scale), call.input.zero_points

    def of_whole_window(self, call: Call) -> Formula:
        """Where the window is the whole image: from the raw values' sum and count to the result."""
        requantize = self._rule.whole(call, math.prod(call.attributes.filter_size))
        return Formula(lambda acc, count: requantize(acc - count * self.zero_point))

    def compute(self, call: Call, *inputs: Array) -> Array:
        window = pool_window(call)
        if all(
            (x.taps, x.before, x.outputs) == (x.size, 0, 1) for x in (window.rows, window.columns)
        ):
            sums = _fold_windows(call, inputs[0], np.add, np.int32(0))
            return self.of_whole_window(call)(*sums)
        floats = decode(inputs[0], self.scale, self.zero_point)
        acc, cells = _fold_windows(call, floats, np.add, np.float32(0))
        return self.requantize(acc, self._divisor(call, cells))

    def _divisor(self, call: Call, cells: Array) -> Array:
        return cells


class OrderedPooling(_ByPixels):
    def __init__(self, call: Call, rule: OrderedAverage) -> None:
        self._codec = rule.derive(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        floats = self._codec.decoders[0](inputs[0])
        acc, cells = _fold_windows(call, floats, np.add, np.float32(0))
        return self._codec.encode(acc / cells.astype(np.float32))


def _fold_windows(
    call: Call, image: Array, fold: Callable[[Array, Array], Array], initial: np.generic
) -> tuple[Array, Array]:
    """Folds the cells of each window that lie inside the image, row by row, and counts them."""
    folded = np.full(call.output.shape, initial)
    cells = np.zeros((1, *call.output.shape[1:3], 1), np.int32)
    for _, _, written, read in pool_window(call).overlaps():
        folded[written] = fold(folded[written], image[read])
        cells[written] += 1
    return folded, cells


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
        {
            Pool: Pooling,
            Float32Pool: Float32Pooling,
            DecodedAverage: DecodedPooling,
            OrderedAverage: OrderedPooling,
        },
        PoolAttributes,
        work=lambda call: pool_window(call).useful_taps * (16 * call.output.size + TAP_OVERHEAD),
        keeps_quantization=True,
    )
    for name in ("AveragePool2D", "MaxPool2D", "L2Pool2D")
)

_WINDOW = {"filter_size": [2, 2]}

EXAMPLES = {
    "AveragePool2D": Example([IMAGE], int8(), _WINDOW),
    "MaxPool2D": Example([IMAGE], int8(), _WINDOW),
    "L2Pool2D": Example([plain(IMAGE.data, "float32")], FLOAT32, _WINDOW),
}
