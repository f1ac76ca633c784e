"""Memory that generated code reads and writes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from bittrue.native.builder.code import Code, scalar_type, vector_type
from bittrue.native.builder.index import Index, Position, bounds
from bittrue.native.builder.vector import Vec
from bittrue.sizes.dim import terms_of
from bittrue.tensor import DType


class OutOfBounds(AssertionError):
    """A kernel's generator wrote an access that it cannot prove safe. It is never compiled."""


@dataclass(frozen=True)
class Buffer:
    """`size` elements. Offsets count elements, and need no alignment."""

    code: Code
    pointer: str
    dtype: DType
    size: int

    def load(self, offset: Position, lanes: int = 1) -> Vec:
        # In memory a boolean is a byte, and in a vector a bit.
        if self.dtype == bool:
            return self.view(np.uint8).load(offset, lanes).astype(bool)
        address = self._address(offset, lanes)
        name = self.code.value(f"load {vector_type(self.dtype, lanes)}, ptr {address}, align 1")
        return Vec(self.code, self.dtype, lanes, name)

    def store(self, offset: Position, value: Vec) -> None:
        if value.dtype != self.dtype:
            raise TypeError(f"storing {value.dtype} in a buffer of {self.dtype}")
        if self.dtype == bool:
            value = value.astype(np.uint8)
        self.code.statement(f"store {value}, ptr {self._address(offset, value.lanes)}, align 1")

    def prefetch(self, offset: Position) -> None:
        """Asks for a line in the second-level cache. It reads nothing, so it may lie anywhere."""
        self.code.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        pointer = self._unchecked_address(offset)
        self.code.statement(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 2, i32 1)")

    def look_up(self, keys: Vec) -> Vec:
        """The entry for each unsigned lane, one at a time. The table must cover the lanes' type."""
        code, found = self.code, Vec.full(self.code, 0, self.dtype, keys.lanes)
        for lane in range(keys.lanes):
            key = code.value(f"extractelement {keys.take([lane]).astype(np.int64)}, i32 0")
            entry = self.load(Index.of(code, key, *_type_range(keys.dtype)))
            value = code.value(f"extractelement {entry}, i32 0")
            name = code.value(
                f"insertelement {found}, {scalar_type(self.dtype)} {value}, i32 {lane}"
            )
            found = Vec(code, self.dtype, keys.lanes, name)
        return found

    def window(self, offset: Position, size: int) -> "Buffer":
        return replace(self, pointer=self._address(offset, size), size=size)

    def view(self, dtype: DTypeLike) -> "Buffer":
        new = np.dtype(dtype)
        return replace(self, dtype=new, size=self.size * self.dtype.itemsize // new.itemsize)

    def _address(self, offset: Position, count: int) -> str:
        low, high = bounds(offset)
        if not (self.code.require(low) and self.code.require(self.size - high - count)):
            raise OutOfBounds(f"elements {low} to {high + count} of a buffer of {self.size}")
        return self._unchecked_address(offset)

    def _unchecked_address(self, offset: Position) -> str:
        # The constant comes last, where the CPU's addressing adds it for free.
        steps = [offset.variable_part()] if isinstance(offset, Index) else []
        constant = offset.constant if isinstance(offset, Index) else offset
        fixed = terms_of(constant).get((), 0)
        steps += [self.code.size(each) for each in (constant - fixed, fixed)]
        pointer, element = self.pointer, f"i{8 * self.dtype.itemsize}"
        for step in (each for each in steps if each != "0"):
            pointer = self.code.shared_value(f"getelementptr {element}, ptr {pointer}, i64 {step}")
        return pointer


def _type_range(dtype: DType) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
