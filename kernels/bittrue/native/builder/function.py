"""Builds one kernel's function: its operands, constants, scratch memory and loops."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.memory import require_room
from bittrue.native.arena import aligned_size
from bittrue.native.builder.buffer import Buffer
from bittrue.native.builder.code import Code
from bittrue.native.builder.index import Index, Position, bounds, greatest, least, spell
from bittrue.native.builder.vector import Vec, traced
from bittrue.sizes import at_least, is_fixed, minimum, provably
from bittrue.sizes.dim import common_factor
from bittrue.tensor import Array, DType

MAX_SCRATCH_BYTES = 2**28


class Variable:
    """A vector that changes from one pass of a loop to the next."""

    def __init__(self, initial: Vec) -> None:
        self._like = initial
        self._slot = initial.code.stack_slot(initial.type)
        self.value = initial

    @property
    def value(self) -> Vec:
        like = self._like
        name = like.code.value(f"load {like.type}, ptr {self._slot}")
        return Vec(like.code, like.dtype, like.lanes, name)

    @value.setter
    def value(self, new: Vec) -> None:
        if new.type != self._like.type:
            raise TypeError(f"assigning {new.type} to a variable of {self._like.type}")
        new.code.statement(f"store {new}, ptr {self._slot}")


class Builder:
    """The function's parameters are its used inputs, its tables, its outputs, `constants, scratch`,
    and the range `first, last` of the parts to compute. Any size here may be symbolic."""

    def __init__(self, call: Call) -> None:
        self.code = Code()
        self._call = call
        self.outputs = [self._operand(f"%output{n}", x) for n, x in enumerate(call.outputs)]
        self.output = self.outputs[0]
        self.used_inputs: set[int] = set()
        self.table_sizes: list[int] = []
        self.constants = bytearray()
        self.scratch_size = 0
        self.part_count = 1
        self._status: list[str] = []

    def input(self, position: int = 0) -> Buffer:
        self.used_inputs.add(position)
        return self._operand(f"%input{position}", self._call.inputs[position])

    def constant(self, values: Array) -> Buffer:
        return self.joined_constant(values.dtype, [values])

    def joined_constant(self, dtype: DType, pieces: Iterable[Array]) -> Buffer:
        """Each piece can be freed before the next is made."""
        start = aligned_size(len(self.constants))
        self.constants += bytes(start - len(self.constants))
        for piece in pieces:
            require_room(piece.nbytes)
            self.constants += piece.ravel().view(np.uint8).data
        size = (len(self.constants) - start) // dtype.itemsize
        return self._region("%constants", start, dtype, size)

    def table(self, example: Array, size: int) -> Buffer:
        """The next of the lowering's `tables`, which are constants where sizes are fixed."""
        if is_fixed(*(x.size for x in (*self._call.inputs, *self._call.outputs))):
            return self.constant(example)
        self.table_sizes.append(size * example.itemsize)
        return Buffer(self.code, f"%table{len(self.table_sizes) - 1}", example.dtype, size)

    def scratch(self, dtype: DTypeLike, size: int) -> Buffer:
        """Memory of the calling worker. It holds anything at the start of a call."""
        start = aligned_size(self.scratch_size)
        self.scratch_size = start + size * np.dtype(dtype).itemsize
        if not self.code.require(MAX_SCRATCH_BYTES - self.scratch_size) or provably(
            self.scratch_size > MAX_SCRATCH_BYTES
        ):
            raise Unsupported(
                f"the native kernel would need {self.scratch_size:,} bytes to work in"
            )
        return self._region("%scratch", start, dtype, size)

    def full(self, value: Any, dtype: DTypeLike, lanes: int = 1) -> Vec:
        return Vec.full(self.code, value, dtype, lanes)

    def as_vector(self, position: Position) -> Vec:
        """An index as one int32 lane."""
        if not isinstance(position, Index):
            return self.full(position, np.int32)
        name = self.code.value(f"bitcast i64 {spell(self.code, position)} to <1 x i64>")
        return Vec(self.code, np.int64, 1, name).astype(np.int32)

    def parts(self, count: int) -> Iterator[Position]:
        """The kernel's outer loop, which the runtime may share out among workers."""
        self.part_count = count
        if is_fixed(count) and count == 1:
            return iter([0])
        return self._counted("%first", "%last", 0, count - 1)

    def nested_parts(self, outer: int, inner: int) -> Iterator[tuple[Position, Position, Position]]:
        """`outer * inner` parts, as a loop over the outer index, with the inner ones' range."""
        self.part_count = outer * inner
        first = Index.of(self.code, "%first", 0, outer * inner - 1)
        last = Index.of(self.code, "%last", 1, outer * inner)
        for index in self.loop(divmod(last - 1, inner)[0] + 1, divmod(first, inner)[0], outer):
            start = least(greatest(first - index * inner, 0), inner - 1)
            yield index, start, greatest(least(last - index * inner, inner), 1)

    def loop(
        self, stop: Position, start: Position = 0, usually: int | None = None
    ) -> Iterator[Position]:
        """`usually` tells the cost model how many passes a loop of varying length makes."""
        passes = stop - start
        if not isinstance(passes, Index) and is_fixed(passes):
            if passes <= 1:
                return iter([start] * passes)
            return (start + step for step in self._counted("0", str(passes), 0, passes - 1))
        ends = spell(self.code, start), spell(self.code, stop)
        return self._counted(*ends, bounds(start)[0], bounds(stop)[1] - 1, usually)

    def unrolled(self, count: int, factor: int) -> Iterator[Position]:
        """`loop(count)`, with `factor` copies of the body in each pass."""
        if factor == 1:
            yield from self.loop(count)
            return
        for group in self.loop(count // factor):
            yield from (group * factor + step for step in range(factor))
        rest = count - count % factor
        yield from range(rest, count) if is_fixed(count) else self.loop(count, rest, usually=1)

    def tiles(self, count: int, size: int) -> Iterator[Position]:
        """The starts of tiles that cover `count`. The last one steps back to stay inside."""
        for tile in self.loop(-(-count // size)):
            yield least(tile * size, count - size)

    def vectors(self, count: int, lanes: int, unroll: int = 1) -> Iterator[tuple[Position, int]]:
        """Offsets and widths that cover `count`. The last may repeat some of the one before."""
        if not is_fixed(count) and common_factor(count) % lanes:
            yield from self.covering(count, narrowing(count, lanes))
            return
        for vector in self.unrolled(count // lanes, unroll if is_fixed(count) else 1):
            yield vector * lanes, lanes
        if is_fixed(count) and count % lanes:
            # A power of two is one instruction wide, where an odd width is several.
            width = min(1 << (count % lanes - 1).bit_length(), count)
            yield count - width, width

    def covering(self, count: int, sizes: Sequence[int]) -> Iterator[tuple[Position, int]]:
        """`tiles` of the first of the falling `sizes` that fits `count`, with that size."""
        for size in self.fitting(count, sizes):
            yield from ((start, size) for start in self.tiles(count, size))

    def fitting(self, count: int, sizes: Sequence[int]) -> Iterator[int]:
        """Branches to the first of the falling `sizes` that is at most `count`."""
        for larger, size in zip((None, *sizes), sizes, strict=False):
            limits = [count - size, *([] if larger is None else [larger - 1 - count])]
            yield from (size for _ in self.when_nonnegative(*limits))

    def when_nonnegative(self, *sizes: int) -> Iterator[None]:
        """A loop of one pass or none, inside which bounds may rely on that."""
        if any(provably(size < 0) for size in sizes):
            return
        if not (open_sizes := [size for size in sizes if not provably(size >= 0)]):
            yield None
            return
        code, end = self.code, self.code.name()
        lowest = reduce(minimum, open_sizes)
        condition = code.in_prologue(f"icmp sge i64 {code.size(lowest)}, 0")
        with code.branch(condition, end, at_least(lowest, 0), open_sizes):
            yield None
            code.statement(f"br label %{end}\n{end}:")

    def fill(self, target: Buffer, value: Any) -> None:
        one = (
            value.astype(target.dtype) if isinstance(value, Vec) else self.full(value, target.dtype)
        )
        for offset, lanes in self.vectors(target.size, 64 // target.dtype.itemsize):
            target.store(offset, one.repeated(lanes))

    def barrier(self) -> None:
        """No instruction, but LLVM moves no load across it. Loads hoisted far cost registers."""
        self.code.statement('fence syncscope("singlethread") seq_cst')

    def within(self, position: Position, count: int) -> str:
        """The condition `0 <= position < count`."""
        return self.code.shared_value(
            f"icmp ult i64 {spell(self.code, position)}, {self.code.size(count)}"
        )

    def when(self, condition: str | Vec) -> Iterator[None]:
        """A loop of one pass or none. A vector stands for any of its lanes."""
        code, end = self.code, self.code.name()
        with code.branch(self._any(condition), end):
            yield None
            code.statement(f"br label %{end}\n{end}:")

    def fall_back_if(self, condition: str | Vec) -> None:
        """Has the reference kernel redo the work, to refuse the values or compute a rare case.

        The code runs on meanwhile, so it must be safe with any values.
        """
        code = self.code
        self._status[:] = self._status or [code.stack_slot("i1", "false")]
        before = code.value(f"load i1, ptr {self._status[0]}")
        after = code.value(f"or i1 {before}, {self._any(condition)}")
        code.statement(f"store i1 {after}, ptr {self._status[0]}")

    def status(self) -> str:
        """The function's result, which is 1 if the reference kernel must take over."""
        if not self._status:
            return "0"
        failed = self.code.value(f"load i1, ptr {self._status[0]}")
        return self.code.value(f"zext i1 {failed} to i32")

    def index(self, value: Vec, low: int, high: int) -> Position:
        """One integer lane as an index. It is clamped, so that the bounds hold for any value."""
        self.code.require(high - low)
        clamped = traced(np.clip, value.astype(np.int64), low, high)
        return Index.of(self.code, self.code.value(f"extractelement {clamped}, i32 0"), low, high)

    def tabled_index(self, table: Buffer, entry: Position, high: int) -> Position:
        """From a table of int64 that the kernel itself has made, with entries from 0 to `high`."""
        name = self.code.value(f"extractelement {table.load(entry)}, i32 0")
        return Index.of(self.code, name, 0, high)

    def _any(self, condition: str | Vec) -> str:
        if isinstance(condition, str):
            return condition
        bits = self.code.value(f"bitcast {condition.astype(bool)} to i{condition.lanes}")
        return self.code.value(f"icmp ne i{condition.lanes} {bits}, 0")

    def choose(self, condition: str, chosen: Buffer, other: Buffer) -> Buffer:
        pointer = self.code.value(
            f"select i1 {condition}, ptr {chosen.pointer}, ptr {other.pointer}"
        )
        return replace(chosen, pointer=pointer, size=minimum(chosen.size, other.size))

    def _counted(
        self, start: str, stop: str, low: int, high: int, passes: int | None = None
    ) -> Iterator[Position]:
        code = self.code
        counter, top, end = code.stack_slot("i64"), code.name(), code.name()
        code.statement(f"store i64 {start}, ptr {counter}")
        # With the test at the bottom a pass costs one branch; this one skips an empty loop.
        always = start.isdigit() and stop.isdigit()
        entered = None if always else code.value(f"icmp slt i64 {start}, {stop}")
        repeats = high - low + 1 if passes is None else passes
        with code.branch(entered, end, repeats, [high - low]):
            code.statement(f"br label %{top}\n{top}:")
            current = code.value(f"load i64, ptr {counter}")
            yield Index.of(code, current, low, high)
            following = code.value(f"add nsw i64 {current}, 1")
            code.statement(f"store i64 {following}, ptr {counter}")
            again = code.value(f"icmp ne i64 {following}, {stop}")
            code.statement(f"br i1 {again}, label %{top}, label %{end}\n{end}:")

    def _operand(self, pointer: str, operand: Operand) -> Buffer:
        return Buffer(self.code, pointer, operand.dtype, operand.size)

    def _region(self, base: str, start: int, dtype: DTypeLike, size: int) -> Buffer:
        pointer = self.code.in_prologue(
            f"getelementptr i8, ptr {base}, i64 {self.code.size(start)}"
        )
        return Buffer(self.code, pointer, np.dtype(dtype), size)


class Inlined(Builder):
    """Writes a whole kernel inside another, with some of that one's memory as its operands."""

    def __init__(self, outer: Builder, inputs: Sequence[Buffer], output: Buffer) -> None:
        vars(self).update(vars(outer))
        self._outer, self._inputs, self.outputs, self.output = outer, inputs, [output], output

    def input(self, position: int = 0) -> Buffer:
        return self._inputs[position]

    def scratch(self, dtype: DTypeLike, size: int) -> Buffer:
        return self._outer.scratch(dtype, size)

    def parts(self, count: int) -> Iterator[Position]:
        return self.loop(count)

    def nested_parts(self, outer: int, inner: int) -> Iterator[tuple[Position, Position, Position]]:
        return ((index, 0, inner) for index in self.loop(outer))


def narrowing(count: int, lanes: int) -> list[int]:
    """Falling vector widths, of which one fits any `count`."""
    narrowest = math.gcd(common_factor(count), lanes)
    return sorted({lanes, max(lanes // 4, narrowest), narrowest}, reverse=True)
