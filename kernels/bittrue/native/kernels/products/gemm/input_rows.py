"""The rows of a convolution's input, the padding rows among them."""

from collections.abc import Callable

from bittrue.native.builder import Buffer, Position, greatest, least
from bittrue.native.kernels.products.gemm.layers import Layer, Row
from bittrue.ops.window import Axis


class Rows:
    """A row outside the image holds the zero point.

    `source` gives single rows by their number, if they are not read from the input.
    """

    def __init__(
        self,
        layer: Layer,
        axis: Axis,
        row_size: int,
        source: Callable[[Position], Buffer] | None = None,
    ) -> None:
        self._layer, self._axis, self._size, self._source = layer, axis, row_size, source
        self._padding = layer.b.scratch(layer.call.input.dtype, row_size * axis.is_padded)
        layer.b.fill(self._padding, layer.stored_zero)

    def at(self, image: Position, row: Position, count: int = 1) -> Row:
        """`count` rows as one, which takes an axis without padding."""
        layer, axis = self._layer, self._axis
        number = image * axis.size + greatest(least(row, axis.size - count), 0)
        if self._source:
            stored = self._source(number)
        else:
            stored = layer.input.window(number * self._size, count * self._size)
        if not axis.is_padded:
            return layer.row(stored, number, None)
        inside = layer.b.within(row, axis.size)
        return layer.row(layer.b.choose(inside, stored, self._padding), number, inside)
