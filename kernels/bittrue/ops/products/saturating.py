"""Weighted sums whose byte products saturate in pairs. They have no native kernels."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from bittrue.arithmetic.products.saturating_pairs import SaturatingPairs, saturation_error
from bittrue.call import Call
from bittrue.ops.products.weighted_sum import SumProducts, WeightedSum
from bittrue.ops.window import convolution_window
from bittrue.tensor import Array


class SaturatingSum(WeightedSum):
    def __init__(self, exact: SumProducts, call: Call, rule: SaturatingPairs) -> None:
        super().__init__(call, rule)
        self._exact = exact

    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        acc = self._exact(call, values, weights)
        if call.input.dtype != np.uint8 or call.inputs[1].dtype != np.int8:
            return acc
        stored = (weights + self.weight_zero_point).astype(np.int8)
        error = _ERRORS[call.op](call, values.astype(np.int32), stored, self.input_zero_point)
        return np.asarray(acc + error.reshape(acc.shape))


def _of_matrices(call: Call, values: Array, weights: Array, zero_point: int) -> Array:
    if call.op == "FullyConnected":
        values, weights = values.reshape(-1, weights.shape[1]), weights.T
        shape: tuple[int, ...] = len(values), weights.shape[1]
    else:
        values = values.swapaxes(-1, -2) if call.attributes.adj_x else values
        weights = weights.swapaxes(-1, -2) if call.attributes.adj_y else weights
        shape = call.output.shape
    return saturation_error(lambda k: values[..., k, None] + zero_point, weights, shape)


def _of_convolution(call: Call, values: Array, weights: Array, zero_point: int) -> Array:
    """Pairs run through a window row by row, then through a group's channels, padding included."""
    filters = weights.transpose(3, 1, 2, 0) if call.op == "DepthwiseConv2D" else weights
    count, _, width, depth = filters.shape
    groups, pixels = values.shape[3] // depth, call.output.shape[:3]
    if depth == 1 and count == groups:
        # The depthwise kernels multiply in int16.
        return np.zeros(call.output.shape, np.int64)
    overlaps = {(y, x): where for y, x, *where in convolution_window(call).overlaps()}

    @lru_cache(2)
    def under_tap(tap: int) -> Array:
        """As [channel of its group, group, pixel, 1]."""
        cells = np.full((*pixels, values.shape[3]), zero_point, np.int32)
        if where := overlaps.get(divmod(tap, width)):
            cells[where[0]] += values[where[1]]
        return np.ascontiguousarray(cells.reshape(-1, groups, depth).T)[..., None]

    matrices = filters.reshape(groups, count // groups, -1).swapaxes(1, 2)
    shape = groups, call.output.size // count, count // groups
    error = saturation_error(lambda k: under_tap(k // depth)[k % depth], matrices, shape)
    return error.swapaxes(0, 1)


_ERRORS: dict[str, Callable[[Call, Array, Array, int], Array]] = {
    **dict.fromkeys(("FullyConnected", "BatchMatMul"), _of_matrices),
    **dict.fromkeys(("Conv2D", "DepthwiseConv2D"), _of_convolution),
}
