"""The two ends of a weighted sum: where its accumulators start, and how they become codes."""

from collections.abc import Sequence

import numpy as np

from bittrue.arithmetic.rescale import FOLDED_OFFSETS, Requantize
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, Vec, concatenate, traced
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.channels import Block, Channels
from bittrue.native.kernels.total import Total
from bittrue.ops.weighted_sum import WeightedSum
from bittrue.tensor import Array

# With a longer shift, a byte's zero point would not fit in the 64-bit offset.
_LONGEST_SHIFT_WITH_ZERO_POINT = 22


def centered_weights(kernel: WeightedSum, call: Call) -> Array:
    return call.inputs[1].constant.astype(np.int16) - kernel.weight_zero_point


class Epilogue:
    """Codes go to `output`, which is the operator's own unless another is given."""

    def __init__(
        self,
        b: Builder,
        isa: Isa,
        kernel: WeightedSum,
        call: Call,
        channels: Channels,
        dot: Dot,
        weight_sums: Array,
        output: Buffer | None = None,
    ) -> None:
        self._isa, self._channels, self._output = isa, channels, output or b.output
        # The loop multiplies encoded codes, so the zero point's share comes off the bias.
        encoded_zero = kernel.input_zero_point + dot.offset(call.input.dtype)
        bias = -encoded_zero * weight_sums.astype(np.int64)
        if len(call.inputs) > 2:
            bias += np.resize(call.inputs[2].constant, bias.shape)
        self._bias = b.constant(channels.arrange(bias.astype(kernel.total_type)))
        rescale = _Folded if _Folded.covers(kernel.to_code) else _Traced
        self._rescale = rescale(b, kernel.to_code, channels)

    def start(self, block: Block, pixels: int) -> list[list[Total]]:
        """Accumulators by pixel and vector."""
        bias = [self._channels.load(self._bias, block, vector) for vector in range(block.vectors)]
        return [[Total(each) for each in bias] for _ in range(pixels)]

    def finish(
        self, totals: Sequence[Sequence[Total]], block: Block, first_pixel: Position
    ) -> None:
        """Stores the codes of consecutive output pixels."""
        count, groups = self._channels.count, self._channels.groups
        is_bytes = self._output.dtype.itemsize == 1
        at_once = 4 // block.vectors if is_bytes else 1
        for first in range(0, len(totals), at_once):
            pixels = totals[first : first + at_once]
            rescaled = [
                self._rescale(total.result, block, vector)
                for pixel in pixels
                for vector, total in enumerate(pixel)
            ]
            codes = self._pack(rescaled, block.vectors) if is_bytes else self._join(rescaled)
            for pixel in range(len(pixels)):
                lane = pixel * block.vectors * self._isa.lanes
                offset = (
                    (first_pixel + first + pixel) * groups + block.group
                ) * count + block.start
                self._output.store(offset, codes.take(range(lane, lane + block.channels)))

    def _join(self, rescaled: list[Vec]) -> Vec:
        """One pixel's codes of more than a byte, in channel order."""
        if limits := self._rescale.limits:
            rescaled = [traced(np.clip, each, *limits) for each in rescaled]
        lanes = np.argsort(self._channels.order(len(rescaled)))
        return concatenate(rescaled).astype(self._output.dtype).take(lanes.tolist())

    def _pack(self, rescaled: list[Vec], vectors: int) -> Vec:
        """Bytes, pixel after pixel, each in channel order."""
        dtype = self._output.dtype
        codes = self._isa.pack((rescaled * 4)[:4], dtype)
        low, high = self._rescale.limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if low > np.iinfo(dtype).min:
            codes = traced(np.maximum, codes, low)
        if high < np.iinfo(dtype).max:
            codes = traced(np.minimum, codes, high)
        fours = np.arange(self._isa.lanes).reshape(-1, 4 // vectors, vectors).transpose(1, 0, 2)
        return codes.view(np.int32).take(fours.reshape(-1).tolist()).view(dtype)


class _Traced:
    """Any rule, by running its formula on vectors."""

    limits = None

    def __init__(self, b: Builder, formula: Formula, channels: Channels) -> None:
        self._function, self._channels = formula.function, channels
        self._dtype = np.float32 if b.output.dtype == np.float32 else np.int32
        self._constants = [b.constant(channels.arrange(each)) for each in formula.constants]

    def __call__(self, total: Vec, block: Block, vector: int) -> Vec:
        constants = [self._channels.load(each, block, vector) for each in self._constants]
        codes: Vec = traced(self._function, total, *constants)
        return codes.astype(self._dtype)


class _Folded:
    """A fixed-point rule as `(total * multiplier + offset) >> shift`, in 64 bits.

    A CPU multiplies 32 by 32 into 64 bits in every second lane, so even and odd lanes go apart.
    The upper halves of the products are then put side by side, and shifted the rest of the way.
    """

    @staticmethod
    def covers(formula: Formula) -> bool:
        function = formula.function
        if not isinstance(function, Requantize) or function.rounding not in FOLDED_OFFSETS:
            return False
        _, _, right = formula.constants
        return bool(np.all(right >= 1))

    def __init__(self, b: Builder, formula: Formula, channels: Channels) -> None:
        rule = formula.function
        assert isinstance(rule, Requantize)
        multiplier, _, right = (channels.arrange(x).astype(np.int64) for x in formula.constants)
        offsets = FOLDED_OFFSETS[rule.rounding](right)
        # Negative totals need their own offset only if the clamp lets their results through.
        if rule.low >= rule.zero_point or np.array_equal(offsets[0], offsets[1]):
            offsets = offsets[:1]
        fits = right.max() <= _LONGEST_SHIFT_WITH_ZERO_POINT and abs(rule.zero_point) < 256
        folded = rule.zero_point if fits else 0

        def even_and_odd(values: Array) -> list[Buffer]:
            return [b.constant(values[first::2]).view(np.int32) for first in (0, 1)]

        self.limits = rule.low, rule.high
        self._channels = channels
        self._zero_point = rule.zero_point - folded
        self._multipliers = even_and_odd(multiplier)
        self._offsets = [even_and_odd(each + (folded << (31 + right))) for each in offsets]
        self._shifts = b.constant((right - 1).astype(np.int32))

    def __call__(self, total: Vec, block: Block, vector: int) -> Vec:
        def load(constants: Buffer) -> Vec:
            return self._channels.load(constants, block, vector)

        lanes, halves = total.lanes, []
        for parity, values in enumerate((total, total.take([n | 1 for n in range(lanes)]))):
            product = _low_halves(values) * _low_halves(load(self._multipliers[parity]))
            offset, *if_negative = (load(each[parity]).view(np.int64) for each in self._offsets)
            if if_negative:
                offset = traced(np.where, product < 0, if_negative[0], offset)
            halves.append((product + offset).view(np.int32))
        upper = halves[0].take([(n | 1) + lanes * (n & 1) for n in range(lanes)], halves[1])
        codes: Vec = upper >> load(self._shifts)
        return codes + self._zero_point if self._zero_point else codes


def _low_halves(values: Vec) -> Vec:
    """The even int32 lanes as int64, in the form that LLVM knows as a widening multiply's input."""
    extended: Vec = (values.view(np.int64) << 32) >> 32
    return extended
