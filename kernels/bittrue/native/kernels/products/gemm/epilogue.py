"""The two ends of a weighted sum: where its accumulators start, and how they become quantized
values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.high_product import HighProduct, as_high_product
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, Vec, concatenate, traced
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.products.gemm.accumulator import Accumulator
from bittrue.native.kernels.products.gemm.channels import Block, Channels
from bittrue.ops.products.weighted_sum import WeightedSum
from bittrue.tensor import Array


def centered_weights(kernel: WeightedSum, call: Call) -> Array:
    return call.inputs[1].constant.astype(np.int16) - kernel.weight_zero_point


@dataclass(frozen=True)
class Sums:
    """For each channel: where its accumulator starts, and how far from `bias` its sum can end."""

    start: Array
    bias: Array
    reach: Array
    # A zero point that is known only at run time, and the sums of the weights that it multiplies.
    correction: tuple[Vec, Array] | None = None

    @classmethod
    def of(
        cls,
        filters: Array,
        kernel: WeightedSum,
        call: Call,
        dot: Dot,
        zero_point: Vec | None = None,
    ) -> "Sums":
        """`filters` has one channel's weights in each row."""
        accs, bias = filters.sum(1, np.int64), np.zeros(len(filters), np.int64)
        if len(call.inputs) > 2:
            bias += np.resize(call.inputs[2].constant, bias.shape)
        # The loop multiplies encoded values, so the zero point's share comes off the bias.
        encoded_zero = kernel.input_zero_point + dot.offset(call.input.dtype)
        low, high = call.input.type_range
        widest = high - low + abs(kernel.input_zero_point)
        reach = np.abs(filters).view(np.uint16).sum(1, np.int64) * widest
        return cls(
            bias - encoded_zero * accs,
            bias,
            reach,
            None if zero_point is None else (zero_point, accs),
        )


class Epilogue:
    """Quantized values go to `output`, which is the operator's own unless another is given."""

    def __init__(
        self,
        b: Builder,
        isa: Isa,
        kernel: WeightedSum,
        channels: Channels,
        sums: Sums,
        output: Buffer | None = None,
    ) -> None:
        self._isa, self._channels, self._output = isa, channels, output or b.output
        quick = None
        if kernel.accumulator_type == np.int32:
            quick = as_high_product(
                kernel.requantize, sums.bias - sums.reach, sums.bias + sums.reach
            )
        self._rescale = (
            _High(b, isa, quick, channels) if quick else _Traced(b, kernel.requantize, channels)
        )
        start = sums.start + quick.lift if quick and quick.left is None else sums.start
        self._start = b.constant(channels.arrange(start.astype(kernel.accumulator_type)))
        self._correction = None
        if sums.correction:
            zero_point, accs = sums.correction
            self._correction = zero_point, b.constant(channels.arrange(accs.astype(np.int32)))

    def start(self, block: Block, pixels: int) -> list[list[Accumulator]]:
        """Accumulators by pixel and vector."""
        starts = [self._channels.load(self._start, block, n) for n in range(block.vectors)]
        if self._correction:
            zero_point, accs = self._correction
            for vector in range(block.vectors):
                starts[vector] -= zero_point * self._channels.load(accs, block, vector)
        return [[Accumulator(each) for each in starts] for _ in range(pixels)]

    def finish(
        self, accs: Sequence[Sequence[Accumulator]], block: Block, first_pixel: Position
    ) -> None:
        """Stores the quantized values of consecutive output pixels."""
        count, groups = self._channels.count, self._channels.groups
        is_bytes, width = self._output.dtype.itemsize == 1, block.vectors * self._isa.lanes
        at_once = 4 // block.vectors if is_bytes else 1
        for first in range(0, len(accs), at_once):
            pixels = accs[first : first + at_once]
            rescaled = [
                self._rescale(acc.result, block, vector)
                for pixel in pixels
                for vector, acc in enumerate(pixel)
            ]
            quantized = self._pack(rescaled, block.vectors) if is_bytes else self._join(rescaled)
            offset = ((first_pixel + first) * groups + block.group) * count + block.start
            if width == block.channels == count * groups:
                self._output.store(offset, quantized.take(range(len(pixels) * width)))
                continue
            for pixel in range(len(pixels)):
                own = quantized.take(range(pixel * width, pixel * width + block.channels))
                self._output.store(offset + pixel * groups * count, own)

    def _join(self, rescaled: list[Vec]) -> Vec:
        """One pixel's quantized values of more than a byte, in channel order."""
        if limits := self._rescale.limits:
            rescaled = [traced(np.clip, each, *limits) for each in rescaled]
        lanes = np.argsort(_by_fours(self._channels.order(len(rescaled)), self._rescale.order))
        return concatenate(rescaled).astype(self._output.dtype).take(lanes.tolist())

    def _pack(self, rescaled: list[Vec], vectors: int) -> Vec:
        """Bytes, pixel after pixel, each in channel order."""
        dtype = self._output.dtype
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


class _Traced:
    """Any rule, by running its formula on vectors."""

    limits = None
    order = (0, 1, 2, 3)

    def __init__(self, b: Builder, formula: Formula, channels: Channels) -> None:
        self._function, self._channels = formula.function, channels
        self._dtype = np.float32 if b.output.dtype == np.float32 else np.int32
        self._constants = [b.constant(channels.arrange(each)) for each in formula.constants]

    def __call__(self, acc: Vec, block: Block, vector: int) -> Vec:
        constants = [self._channels.load(each, block, vector) for each in self._constants]
        quantized: Vec = traced(self._function, acc, *constants)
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

    def __call__(self, acc: Vec, block: Block, vector: int) -> Vec:
        if self._left_and_lift:
            left, lift = (self._channels.load(x, block, vector) for x in self._left_and_lift)
            acc = (acc << left) + lift
        multipliers = (self._channels.load(each, block, vector) for each in self._multipliers)
        high = self._isa.multiply_high(acc, *multipliers)
        constants = [self._channels.load(each, block, vector) for each in self._constants]
        quantized: Vec = traced(self._finish, high, *constants)
        return quantized
