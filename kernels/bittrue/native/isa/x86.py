"""The primitives that AVX2 and AVX-512 share. Only the intrinsics' names differ."""

from collections.abc import Callable, Sequence

import numpy as np

from bittrue.native.builder import Builder, Vec, traced
from bittrue.native.isa.portable import Isa
from bittrue.tensor import Array, DType


class X86(Isa):
    vpmaddwd: str
    vpackssdw: str
    vpacksswb: str
    vpackuswb: str
    vpshufb: str

    def add_pair_products(self, acc: Vec, values: Vec, weights: Vec) -> Vec:
        sums = values.view(np.int16).call(self.vpmaddwd, [weights.view(np.int16)], np.int32)
        result: Vec = acc + sums
        return result

    def fused_multiply_add(self, first: Vec, second: Vec, addend: Vec) -> Vec:
        return self._fma_instruction(first, second, addend)

    def multiply_high(self, values: Vec, multipliers: Vec, swapped: Vec) -> Vec:
        """The CPU multiplies 32 by 32 into 64 bits in every second lane, so two halves go apart."""
        lanes = values.lanes
        even, odd = (
            (_low_halves(left) * _low_halves(right)).view(np.int32)
            for left, right in (
                (values, multipliers),
                (values.take([n | 1 for n in range(lanes)]), swapped),
            )
        )
        order = (four + lane for four in range(0, lanes, 4) for lane in self.high_order)
        high: Vec = even.take([(lane | 1) + lanes * (lane & 1) for lane in order], odd)
        return high

    def pack(self, vectors: Sequence[Vec], dtype: DType) -> Vec:
        low, high = (vectors[i].call(self.vpackssdw, [vectors[i + 1]], np.int16) for i in (0, 2))
        return low.call(self.vpacksswb if dtype == np.int8 else self.vpackuswb, [high], dtype)

    def byte_table(self, b: Builder, table: Array) -> Callable[[Vec], Vec]:
        """A shuffle reads a row of 16 entries, and gives 0 for a negative key.

        Keys drop by 16 from row to row, so each collects the rows up to its own. Those are stored
        as differences, which then cancel. The key's top bit chooses between two such halves.
        """
        size, rows = 4 * self.lanes, table.reshape(2, 8, 16).copy()
        rows[:, 1:] ^= rows[:, :-1].copy()
        differences = b.constant(np.tile(rows, size // 16))

        def look_up(keys: Vec) -> Vec:
            lowered, halves = keys & 127, [b.full(0, np.uint8, size)] * 2
            for row in range(8):
                for half in range(2):
                    entries = differences.load((8 * half + row) * size, size)
                    halves[half] = halves[half] ^ self.shuffle_bytes(entries, lowered)
                lowered = lowered - 16
            found: Vec = traced(np.where, keys.view(np.int8) < 0, halves[1], halves[0])
            return found

        return look_up

    def shuffle_bytes(self, entries: Vec, keys: Vec) -> Vec:
        return entries.call(self.vpshufb, [keys], np.uint8)


def _low_halves(values: Vec) -> Vec:
    """The even lanes as uint64, in the form that LLVM knows as a widening multiply's input."""
    extended: Vec = values.view(np.uint64) & 0xFFFFFFFF
    return extended
