"""A float32 convolution between a Dequantize and a Quantize, mostly at the speed of integers.

Its values and weights are whole multiples of two scales, so an integer convolution gives the true
sum. The float32 sum lies within a known distance of that. Where this bracket holds no tie of the
Quantize, the result is certain. The few others are summed in float32, in the runtime's order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.activation import limited
from bittrue.arithmetic.products.float_sum import Order
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call, Operand
from bittrue.native.builder import Buffer, Builder, Position, Variable, Vec, traced
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.common.byte_vectors import saturated
from bittrue.native.kernels.common.lanes import folded, widened
from bittrue.native.kernels.products.convolution import convolve
from bittrue.native.kernels.products.dequantized import scales_of
from bittrue.native.kernels.products.gemm.accumulator import Accumulator
from bittrue.native.kernels.products.gemm.channels import Channels
from bittrue.native.kernels.products.gemm.epilogue import Ends, Traced
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.layers import FloatLayer, Layer, Row
from bittrue.native.kernels.products.gemm.pack_input import Geometry, Stager
from bittrue.native.kernels.products.gemm.walks import InOrder
from bittrue.ops.products.float_sum import FloatConvolution
from bittrue.ops.window import convolution_window
from bittrue.sizes import is_fixed, minimum
from bittrue.sizes.dim import range_of
from bittrue.tensor import Array

# The relative error of one rounding, with room for products of errors and the bound's own.
_ROUNDING = 1.02 * 2.0**-24
# Beside those of the sum: a value's, a weight's, three of the estimate, and some to spare.
_OTHER_ROUNDINGS = 12
# Within these, nothing underflows or overflows, and those errors stay small.
_SCALES, _TERMS = (2.0**-40, 2.0**40), (32, 2**15)
# The bias, the scale and the comparison each round too, by a share of at most 257 steps.
_NEARLY_A_HALF = 0.5 - 16 * 257 * _ROUNDING
_SUMS_IN_FLIGHT = 4


@dataclass(frozen=True)
class Multiples:
    """`source` is the input before it was dequantized. `scales` are those of the filters."""

    source: Operand
    scales: Array

    @classmethod
    def of(cls, source: Operand, call: Call) -> "Multiples | None":
        weights = call.inputs[1].constant
        filters = Filters(weights.reshape(len(weights), -1))
        if not _TERMS[0] <= filters.shape[1] <= _TERMS[1] or (scales := scales_of(filters)) is None:
            return None
        every_scale = np.append(scales, source.scale)
        fits = (_SCALES[0] <= every_scale) & (every_scale <= _SCALES[1])
        return cls(source, scales) if fits.all() else None


class _Estimate(Layer):
    """Takes the floats back to the integers that they were."""

    def __init__(self, b: Builder, isa: Isa, multiples: Multiples, call: Call) -> None:
        super().__init__(b, isa, call, None, 0)
        self._source, self._scales = multiples.source, multiples.scales
        self.value_type = self._source.dtype
        steps = call.inputs[1].constant / self._scales[:, None, None, None]
        self.filters = Filters(np.rint(steps, out=steps).astype(np.int16))

    @property
    def zero(self) -> int:
        return self._source.zero_point

    @property
    def stored_zero(self) -> int:
        return 0

    def row(self, stored: Buffer, number: Position, inside: str | None) -> Row:
        def whole(values: Vec) -> Vec:
            steps = traced(np.rint, values * (1 / np.float32(self._source.scale)))
            return saturated(self.isa, steps.astype(np.int32) + self.zero, self.value_type)

        return Row(stored, whole)

    def _ends(self, filters: Filters, dot: Dot, channels: Channels) -> Ends:
        constants = self._scales * np.float32(self._source.scale), _bias(self.call)
        formula = Formula(lambda acc, scale, bias: acc.astype(np.float32) * scale + bias, constants)
        start = filters.sums.astype(np.int32) * -(self.zero + dot.offset(self.value_type))
        return Ends(start, Traced(self.b, formula, channels, self.sink.dtype))


def write_estimate(b: Builder, isa: Isa, multiples: Multiples, call: Call) -> None:
    convolve(_Estimate(b, isa, multiples, call))


def rounds_to_nearest(quantize: Formula, grid: Operand) -> bool:
    """Whether, away from ties, it gives the nearest step that the type holds."""
    steps = np.add.outer(np.arange(-260, 260), [-0.499, 0.499])
    nearest = np.clip(np.rint(steps) + grid.zero_point, *grid.type_range)
    is_moderate = _SCALES[0] <= grid.scale <= _SCALES[1]
    return bool(
        is_moderate and (quantize((steps * grid.scale).astype(np.float32)) == nearest).all()
    )


def _bias(call: Call) -> Array:
    given = call.find("bias")
    return given.constant.reshape(-1) if given else np.zeros(call.output.shape[3], np.float32)


def _reach(b: Builder, order: Order, filters: Array) -> tuple[Buffer, Buffer, Vec]:
    """A sum's error is at most the norm of its window, times `first * factor + second`.

    Each rounding is off by a share of the terms that were added so far. By Cauchy and Schwarz,
    they come to no more than the product of two norms.
    """
    terms = filters.shape[1]
    chain = minimum(order.chain or terms, terms)
    roundings = np.ones(terms, np.float32)
    if is_fixed(chain):
        roundings *= chain - np.arange(terms) % chain
    others = math.ceil(terms / max(range_of(chain)[0], 1)) + _OTHER_ROUNDINGS
    first, second = (
        b.constant(
            np.float32(_ROUNDING) * np.sqrt(np.einsum("ck,ck,k->c", filters, filters, x * x))
        )
        for x in (roundings, np.full(terms, others, np.float32))
    )
    return first, second, b.as_vector(1 if is_fixed(chain) else chain).astype(np.float32)


class Settling:
    """From the estimate to the quantized values, a row of the output at a time."""

    def __init__(
        self, layer: FloatLayer, kernel: FloatConvolution, quantize: Formula, grid: Operand
    ) -> None:
        self._b, self._isa, self._call = b, isa, call = layer.b, layer.isa, layer.call
        self._kernel, self._quantize, self._channels = kernel, quantize, call.output.shape[3]
        self._grid = grid
        geometry = Geometry(call.input.shape[0], convolution_window(call), call.input.shape[3])
        geometry = geometry.upright()
        self._walk = walk = InOrder(b, layer.order, geometry)
        self._is_chained, self._dot = (
            layer.order.has_chains(walk.count),
            isa.float_dot(layer.order.is_fused),
        )
        self._stager = Stager(layer, self._dot, walk.geometry, 1)
        filters = layer.weights.reshape(self._channels, -1)[:, walk.sequence]
        self._filters, self._bias = b.constant(filters), b.constant(_bias(call))
        self._reach = _reach(b, layer.order, filters)
        columns = geometry.window.columns
        self._squares = b.scratch(np.float32, columns.span(columns.outputs))
        self._row_size = columns.outputs * self._channels
        # A last vector may repeat some outputs of the one before.
        self._doubts = b.scratch(np.int32, 2 * self._row_size + 1)

    def write(self, estimate: Buffer) -> None:
        b, geometry, size = self._b, self._walk.geometry, self._row_size
        height = geometry.window.rows.outputs
        for part in b.parts(geometry.images * height):
            staged = self._stager.stage(*divmod(part, height))
            self._square_columns(staged)
            output = b.output.window(part * size, size)
            count = self._bracket(estimate.window(part * size, size), output)
            for group in b.loop(divmod(count + _SUMS_IN_FLIGHT - 1, _SUMS_IN_FLIGHT)[0], usually=2):
                places = (
                    self._doubt(group * _SUMS_IN_FLIGHT + n, count) for n in range(_SUMS_IN_FLIGHT)
                )
                self._sum_in_order(staged, list(places), output)

    def _square_columns(self, staged: Buffer) -> None:
        """Values that are counted twice only widen the bracket."""
        b, geometry = self._b, self._walk.geometry
        width = min(2 * self._isa.lanes, 1 << (geometry.depth - 1).bit_length())
        for column in b.loop(self._squares.size):
            total = Variable(b.full(0, np.float32, width))
            for row in b.loop(geometry.window.rows.taps):
                start = geometry.run_start(row, 0) + column * geometry.pixel_pitch
                for offset, lanes in b.vectors(geometry.depth, width):
                    values = widened(staged.load(start + offset, lanes), width)
                    total.value += values * values
            self._squares.store(column, folded(lambda x, y: x + y, total.value))

    def _bracket(self, estimate: Buffer, output: Buffer) -> Position:
        """Stores the estimate's nearest steps, lists those that are in doubt, and counts them."""
        b, columns = self._b, self._walk.geometry.window.columns
        (first, second, factor), count = self._reach, Variable(b.full(0, np.int32))
        gain, zero_point = 1 / np.float32(self._grid.scale), self._grid.zero_point
        low, high = (end - zero_point for end in self._grid.type_range)
        for pixel in b.loop(columns.outputs):
            total = Variable(b.full(0, np.float32))
            for tap in b.loop(columns.taps):
                total.value += self._squares.load(pixel * columns.stride + tap * columns.dilation)
            norm = traced(np.sqrt, total.value) * gain
            for channel, lanes in b.vectors(self._channels, 2 * self._isa.lanes):
                place = pixel * self._channels + channel
                steps = traced(limited, estimate.load(place, lanes) * gain, low - 1, high + 1)
                nearest = traced(np.rint, steps)
                codes = nearest.astype(np.int32) + zero_point
                output.store(place, saturated(self._isa, codes, output.dtype))
                reach = first.load(channel, lanes) * factor + second.load(channel, lanes)
                doubts = ~(traced(np.abs, steps - nearest) + norm * reach < _NEARLY_A_HALF)
                for _ in b.when(doubts):
                    differs = b.scratch(np.uint8, lanes)
                    differs.store(0, doubts.astype(np.uint8))
                    for lane in b.loop(lanes, usually=1):
                        self._doubts.store(self._counted(count), b.as_vector(place + lane))
                        count.value += differs.load(lane).astype(np.int32)
        return self._counted(count)

    def _counted(self, count: Variable) -> Position:
        return self._b.index(count.value, 0, self._doubts.size - 1)

    def _doubt(self, number: Position, count: Position) -> Position:
        """Beyond the list, its last entry again."""
        b = self._b
        entry = traced(np.minimum, b.as_vector(number), b.as_vector(count - 1))
        return b.index(
            self._doubts.load(b.index(entry, 0, self._doubts.size - 1)), 0, self._row_size - 1
        )

    def _sum_in_order(self, staged: Buffer, places: Sequence[Position], output: Buffer) -> None:
        b, walk = self._b, self._walk
        pairs = [divmod(place, self._channels) for place in places]
        step = walk.geometry.window.columns.stride * walk.geometry.pixel_pitch
        windows = [staged.window(pixel * step, walk.extent) for pixel, _ in pairs]
        filters = [self._filters.window(channel * walk.count, walk.count) for _, channel in pairs]
        accs = [Accumulator(b.full(0, np.float32), self._is_chained) for _ in places]

        def carry() -> None:
            for acc in accs:
                acc.carry()

        for number, offset in walk.steps(carry):
            for acc, values, weights in zip(accs, windows, filters, strict=True):
                acc.value = self._dot.accumulate(
                    acc.value, values.load(offset), weights.load(number)
                )
        for place, (_, channel), acc in zip(places, pairs, accs, strict=True):
            value = traced(self._kernel.finish, self._call, acc.result, self._bias.load(channel))
            output.store(place, self._quantized(value))

    def _quantized(self, values: Vec) -> Vec:
        constants = (each.reshape(()) for each in self._quantize.constants)
        whole = traced(self._quantize.function, values, *constants)
        return saturated(self._isa, whole.astype(np.int32), self._b.output.dtype)
