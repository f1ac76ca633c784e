"""The primitives in plain LLVM vector form, exact on any CPU. Other sets override them."""

from collections.abc import Callable, Sequence

import numpy as np

from bittrue.arithmetic.rounding import fused_multiply_add
from bittrue.native.builder import Builder, Vec, concatenate, traced
from bittrue.native.isa.dot import Dot
from bittrue.tensor import Array, DType


class Isa:
    name = "portable"
    # LLVM's names of the CPU features that it needs, and of those that it must not use.
    needs: tuple[str, ...] = ()
    avoids: tuple[str, ...] = ()
    # 32-bit lanes in a vector, and how many such vectors the registers hold.
    lanes = 8
    registers = 16
    # Independent accumulators that keep the multipliers busy.
    accumulators_in_flight = 4
    # The order in which `multiply_high` leaves each four lanes.
    high_order = (0, 1, 2, 3)

    def byte_dots(self) -> list[Dot]:
        """The dot products that take bytes. Each may take only a share of some weights."""
        return []

    def dot(self, weights: Array) -> Dot:
        """The fastest dot product of bytes that takes these weights in any order."""
        extremes = np.repeat(np.array([[weights.min()], [weights.max()]], np.int16), 4, 1)
        plain = [each for each in self.byte_dots() if each.words == 1]
        return next((x for x in plain if (x.share(extremes) == extremes).all()), self.pair_dot())

    def dot_for(self, value_type: DType, weights: Array) -> Dot:
        return self.dot(weights) if value_type.itemsize == 1 else self.pair_dot()

    def pair_dot(self) -> Dot:
        """The dot product that takes any int16 values and weights."""
        return Dot(
            np.dtype(np.int16), np.dtype(np.int16), self.add_pair_products, temporaries=1, cost=2
        )

    def float_dot(self, is_fused: bool) -> Dot:
        def accumulate(acc: Vec, *factors: Vec) -> Vec:
            first, second = (each.view(np.float32) for each in factors)
            total: Vec = (
                self.fused_multiply_add(first, second, acc) if is_fused else acc + first * second
            )
            return total

        floats = np.dtype(np.float32)
        # Two additions start in a cycle, and each takes four.
        return Dot(floats, floats, accumulate, temporaries=int(not is_fused), cost=1, in_flight=9)

    def add_pair_products(self, acc: Vec, values: Vec, weights: Vec) -> Vec:
        products = values.view(np.int16).astype(np.int32) * weights.view(np.int16).astype(np.int32)
        even, odd = (products.take(range(first, products.lanes, 2)) for first in (0, 1))
        result: Vec = acc + (even + odd)
        return result

    def fused_multiply_add(self, first: Vec, second: Vec, addend: Vec) -> Vec:
        """For float32. Without the instruction, LLVM would call a library that is not linked."""
        fused: Vec = traced(fused_multiply_add, first, second, addend)
        return fused

    def multiply_high(self, values: Vec, multipliers: Vec, swapped: Vec) -> Vec:
        """The upper halves of unsigned 32-bit products, as int32.

        `swapped` has the same multipliers, with each pair of lanes exchanged.
        """
        wide = values.astype(np.uint32).astype(np.uint64) * multipliers
        high: Vec = (wide >> 32).astype(np.int32)
        return high

    def _fma_instruction(self, first: Vec, second: Vec, addend: Vec) -> Vec:
        lanes = max(first.lanes, second.lanes, addend.lanes)
        first, *others = (each.repeated(lanes) for each in (first, second, addend))
        return first.call(f"fma.v{lanes}f32", others, np.float32)

    def pack(self, vectors: Sequence[Vec], dtype: DType) -> Vec:
        """Saturates four int32 vectors to bytes, taking four lanes from each in turn."""
        limits = np.iinfo(dtype)
        narrow = [traced(np.clip, each, limits.min, limits.max).astype(dtype) for each in vectors]
        fours = self.lanes // 4
        order = [vector * fours + four for four in range(fours) for vector in range(4)]
        return concatenate(narrow).view(np.int32).take(order).view(dtype)

    def byte_table(self, b: Builder, table: Array) -> Callable[[Vec], Vec]:
        """Looks a whole vector of uint8 up in 256 entries of uint8."""
        return b.constant(table).look_up
