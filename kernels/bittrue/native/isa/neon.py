"""Arm NEON with the dot product, whose `sdot` adds four signed byte products to each lane."""

from collections.abc import Callable, Sequence

import numpy as np

from bittrue.native.builder import Builder, Vec, concatenate, traced
from bittrue.native.isa.dot import Dot, within_int8
from bittrue.native.isa.portable import Isa
from bittrue.tensor import Array, DType


class NeonDot(Isa):
    name = "neon-dot"
    needs = ("neon", "dotprod")
    lanes = 4
    registers = 32
    accumulators_in_flight = 12

    def byte_dots(self) -> list[Dot]:
        signed = np.dtype(np.int8)
        return [Dot(signed, signed, self._add_quad_products, 0, cost=1, share=within_int8)]

    def fused_multiply_add(self, first: Vec, second: Vec, addend: Vec) -> Vec:
        return self._fma_instruction(first, second, addend)

    def pack(self, vectors: Sequence[Vec], dtype: DType) -> Vec:
        """LLVM finds a saturating narrow in each clamp that halves the width."""
        limits = np.iinfo(dtype)
        halves = [traced(np.clip, each, -(2**15), 2**15 - 1).astype(np.int16) for each in vectors]
        packed: Vec = traced(np.clip, concatenate(halves), limits.min, limits.max).astype(dtype)
        return packed

    def byte_table(self, b: Builder, table: Array) -> Callable[[Vec], Vec]:
        """`tbx` reads 64 entries, and keeps a lane whose key lies beyond them."""
        entries = b.constant(table)

        def look_up(keys: Vec) -> Vec:
            found = keys
            for first in range(0, 256, 64):
                rows = [entries.load(first + at, 16) for at in range(0, 64, 16)]
                found = found.call("aarch64.neon.tbx4.v16i8", [*rows, keys ^ first], np.uint8)
            return found

        return look_up

    def _add_quad_products(self, acc: Vec, values: Vec, weights: Vec) -> Vec:
        operands = [values.view(np.int8), weights.view(np.int8)]
        return acc.call("aarch64.neon.sdot.v4i32.v16i8", operands, np.int32)
