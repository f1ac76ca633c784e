"""The two ends of a weighted sum: where its accumulators start, and how they become results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from bittrue.arithmetic.high_product import HighProduct, as_high_product
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, Vec, concatenate, traced
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.products.gemm.accumulator import Accumulator
from bittrue.native.kernels.products.gemm.channels import Block, Channels
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.sink import Sink
from bittrue.ops.products.weighted_sum import WeightedSum
from bittrue.tensor import Array, DType


class Rescale(Protocol):
    """From a pixel's vector of sums to its results, which may still need `limits`."""

    @property
    def limits(self) -> tuple[int, int] | None: ...

    @property
    def order(self) -> Sequence[int]:
        """The order in which it leaves each four lanes."""

    def __call__(self, acc: Vec, block: Block, vector: int, pixel: Position) -> Vec: ...


@dataclass(frozen=True)
class Sums:
    """For each channel: where its accumulator starts, and how far from `bias` its sum can end."""

    start: Array
    bias: Array
    reach: Array

    @classmethod
    def of(cls, filters: Filters, kernel: WeightedSum, call: Call, dot: Dot) -> "Sums":
        accs, bias = filters.sums, np.zeros(len(filters), np.int64)
        if len(call.inputs) > 2:
            bias += np.resize(call.inputs[2].constant, bias.shape)
        # The loop multiplies encoded values, so the zero point's share comes off the bias.
        encoded_zero = kernel.input_zero_point + dot.offset(call.input.dtype)
        low, high = call.input.type_range
        widest = high - low + abs(kernel.input_zero_point)
        reach = filters.magnitudes * widest
        return cls(bias - encoded_zero * accs, bias, reach)

    def requantized(
        self, b: Builder, isa: Isa, kernel: WeightedSum, channels: Channels, dtype: DType
    ) -> tuple[Array, Rescale]:
        """The accumulators' starts, and the quickest rescale that goes with them."""
        quick = None
        if kernel.accumulator_type == np.int32:
            quick = as_high_product(
                kernel.requantize, self.bias - self.reach, self.bias + self.reach
            )
        start = self.start + quick.lift if quick and quick.left is None else self.start
        rescale = (
            _High(b, isa, quick, channels)
            if quick
            else Traced(b, kernel.requantize, channels, dtype)
        )
        return start.astype(kernel.accumulator_type), rescale


@dataclass(frozen=True)
class Ends:
    start: Array
    rescale: Rescale
    # A zero point that is known only at run time, and the sums of the weights that it multiplies.
    correction: tuple[Vec, Array] | None = None
    is_chained: bool = False


class Epilogue:
    def __init__(
        self, b: Builder, isa: Isa, channels: Channels, ends: Ends, sink: Sink, output: Buffer
    ) -> None:
        self._isa, self._channels, self._sink, self._output = isa, channels, sink, output
        self._rescale, self._is_chained = ends.rescale, ends.is_chained
        self._start = b.constant(channels.arrange(ends.start))
        self._correction = None
        if ends.correction:
            zero_point, accs = ends.correction
            self._correction = zero_point, b.constant(channels.arrange(accs.astype(np.int32)))

    def start(self, block: Block, pixels: int) -> list[list[Accumulator]]:
        """Accumulators by pixel and vector."""
        starts = [self._channels.load(self._start, block, n) for n in range(block.vectors)]
        if self._correction:
            zero_point, accs = self._correction
            for vector in range(block.vectors):
                starts[vector] -= zero_point * self._channels.load(accs, block, vector)
        return [[Accumulator(each, self._is_chained) for each in starts] for _ in range(pixels)]

    def finish(
        self, accs: Sequence[Sequence[Accumulator]], block: Block, first_pixel: Position
    ) -> None:
        """Stores the results of consecutive output pixels."""
        count, groups = self._channels.count, self._channels.groups
        is_bytes, width = self._sink.dtype.itemsize == 1, block.vectors * self._isa.lanes
        store = partial(self._sink.store, self._output)
        at_once = 4 // block.vectors if is_bytes else 1
        for first in range(0, len(accs), at_once):
            pixels = accs[first : first + at_once]
            rescaled = [
                self._rescale(acc.result, block, vector, first_pixel + number)
                for number, pixel in enumerate(pixels, first)
                for vector, acc in enumerate(pixel)
            ]
            quantized = self._pack(rescaled, block.vectors) if is_bytes else self._join(rescaled)
            offset = ((first_pixel + first) * groups + block.group) * count + block.start
            if width == block.channels == count * groups:
                store(offset, block.start, quantized.take(range(len(pixels) * width)))
                continue
            for pixel in range(len(pixels)):
                own = quantized.take(range(pixel * width, pixel * width + block.channels))
                store(offset + pixel * groups * count, block.group * count + block.start, own)

    def _join(self, rescaled: list[Vec]) -> Vec:
        """One pixel's results of more than a byte, in channel order."""
        if limits := self._rescale.limits:
            rescaled = [traced(np.clip, each, *limits) for each in rescaled]
        lanes = np.argsort(_by_fours(self._channels.order(len(rescaled)), self._rescale.order))
        return concatenate(rescaled).astype(self._sink.dtype).take(lanes.tolist())

    def _pack(self, rescaled: list[Vec], vectors: int) -> Vec:
        """Bytes, pixel after pixel, each in channel order."""
        dtype = self._sink.dtype
        quantized = self._isa.pack((rescaled * 4)[:4], dtype)
        quantized = quantized.take(
            np.argsort(_by_fours(np.arange(quantized.lanes), self._rescale.order)).tolist()
        )
        low, high = self._rescale.limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if low > np.iinfo(dtype).min:
            quantized = traced(np.maximum, quantized, low)
        if high < np.iinfo(dtype).max:
            quantized = traced(np.minimum, quantized, high)
        fours = np.arange(self._isa.lanes).reshape(-1, 4 // vectors, vectors).transpose(1, 0, 2)
        return quantized.view(np.int32).take(fours.reshape(-1).tolist()).view(dtype)


def _by_fours(lanes: Array, order: Sequence[int]) -> Array:
    return lanes.reshape(-1, 4)[:, order].reshape(-1)


class Traced:
    """Any rule, by running its formula on vectors. `of_pixel` gives its operands after the sum."""

    limits = None
    order = (0, 1, 2, 3)

    def __init__(
        self,
        b: Builder,
        formula: Formula,
        channels: Channels,
        dtype: DType,
        of_pixel: Callable[[Position], Sequence[Vec]] = lambda _pixel: (),
    ) -> None:
        self._function, self._channels, self._of_pixel = formula.function, channels, of_pixel
        self._dtype = np.float32 if dtype == np.float32 else np.int32
        self._constants = [b.constant(channels.arrange(each)) for each in formula.constants]

    def __call__(self, acc: Vec, block: Block, vector: int, pixel: Position) -> Vec:
        constants = [self._channels.load(each, block, vector) for each in self._constants]
        quantized: Vec = traced(self._function, acc, *self._of_pixel(pixel), *constants)
        return quantized.astype(self._dtype)


class _High:
    """A fixed-point rule in six instructions or so. It leaves each four lanes in `order`."""

    def __init__(self, b: Builder, isa: Isa, rule: HighProduct, channels: Channels) -> None:
        self.limits, self.order = rule.limits, isa.high_order
        self._isa, self._channels, self._finish = isa, channels, rule.finish.function
        multipliers = channels.arrange(rule.multiplier)
        self._multipliers = [
            b.constant(_by_fours(multipliers, x)) for x in ((0, 1, 2, 3), (1, 0, 3, 2))
        ]
        arranged = (_by_fours(channels.arrange(x), self.order) for x in rule.finish.constants)
        self._constants = list(map(b.constant, arranged))
        late = [] if rule.left is None else [rule.left, rule.lift.astype(np.int32)]
        self._left_and_lift = [b.constant(channels.arrange(each)) for each in late]

    def __call__(self, acc: Vec, block: Block, vector: int, pixel: Position) -> Vec:
        if self._left_and_lift:
            left, lift = (self._channels.load(x, block, vector) for x in self._left_and_lift)
            acc = (acc << left) + lift
        multipliers = (self._channels.load(each, block, vector) for each in self._multipliers)
        high = self._isa.multiply_high(acc, *multipliers)
        constants = [self._channels.load(each, block, vector) for each in self._constants]
        quantized: Vec = traced(self._finish, high, *constants)
        return quantized
