"""The rows of a convolution's input, the padding rows among them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bittrue.native.builder import Buffer, Builder, Position, Vec, greatest, least, traced
from bittrue.ops.products.weighted_sum import WeightedSum
from bittrue.ops.window import Axis


@dataclass(frozen=True)
class Row:
    """`limits` holds the lowest and highest quantized value, for a profile that clamps its
    inputs."""

    codes: Buffer
    limits: Buffer | None

    def load(self, offset: Position, lanes: int) -> Vec:
        quantized = self.codes.load(offset, lanes)
        if self.limits:
            quantized = traced(np.clip, quantized, self.limits.load(0), self.limits.load(1))
        return quantized


class Rows:
    """A row outside the image holds the zero point, which no limit applies to.

    `source` gives single rows by their number, if they are not read from the input.
    """

    def __init__(
        self,
        b: Builder,
        kernel: WeightedSum,
        axis: Axis,
        row_size: int,
        source: Callable[[Position], Buffer] | None = None,
    ) -> None:
        self._b, self._axis, self._size, self._source = b, axis, row_size, source
        self._input = b.input(kernel.input_position)
        dtype = self._input.dtype
        self._limits = self._no_limits = None
        if kernel.input_limits is not None:
            self._limits = b.constant(np.array(kernel.input_limits, dtype))
            self._no_limits = b.constant(
                np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
            )
        self._padding = b.scratch(dtype, row_size * axis.is_padded)
        b.fill(self._padding, kernel.input_zero_point)

    def at(self, image: Position, row: Position, count: int = 1) -> Row:
        """`count` rows as one, which takes an axis without padding."""
        b, axis = self._b, self._axis
        nearest = greatest(least(row, axis.size - count), 0)
        number = image * axis.size + nearest
        if self._source:
            quantized = self._source(number)
        else:
            quantized = self._input.window(number * self._size, count * self._size)
        if not axis.is_padded:
            return Row(quantized, self._limits)
        inside, limits = b.within(row, axis.size), self._limits
        if limits and self._no_limits:
            limits = b.choose(inside, limits, self._no_limits)
        return Row(b.choose(inside, quantized, self._padding), limits)
