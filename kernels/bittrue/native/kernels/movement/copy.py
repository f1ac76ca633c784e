"""Every operator that is a list of copies between views of its operands."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bittrue.arithmetic.elementwise.lookup import every_value
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, Vec, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.byte_vectors import byte_function
from bittrue.native.kernels.common.strided import (
    Dimension,
    advanced,
    dimensions,
    parts_for,
    shared_nest,
)
from bittrue.native.kernels.movement.transpose import Transposition
from bittrue.ops import built_in_operators
from bittrue.ops.movement.copying import Copying
from bittrue.ops.movement.slice import DynamicUpdateSlice
from bittrue.ops.movement.strided_view import StridedView
from bittrue.sizes import ceil_div, estimate, is_fixed, provably
from bittrue.tensor import DType

_LONGEST_UNROLLED_GATHER = 8
_MAX_COPIES = 256


def write_copies(b: Builder, isa: Isa, kernel: Copying, call: Call) -> None:
    inputs: list[Any] = [
        x.constant if position in kernel.steering else StridedView.whole(position, x.shape, x.dtype)
        for position, x in enumerate(call.inputs)
    ]
    # Outputs are numbered backwards from -1.
    outputs: list[Any] = [
        StridedView.whole(~n, x.shape, x.dtype) for n, x in enumerate(call.outputs)
    ]
    copies: list[Any] = list(
        itertools.islice(kernel.copies(call, inputs, outputs), _MAX_COPIES + 1)
    )
    if len(copies) > _MAX_COPIES:
        raise Unsupported(f"a native kernel makes at most {_MAX_COPIES} copies")
    parts = b.part_count = _part_count(copies, outputs)
    for number, (target, source) in enumerate(copies):
        for _ in b.when_nonnegative(target.size - 1):
            _write_copy(b, isa, target, source, kernel.formulas.get(number), parts)


def write_update(b: Builder, isa: Isa, kernel: DynamicUpdateSlice, call: Call) -> None:
    """Its start may be known only at run time. In a loop, its output may be its input."""
    whole, update = (StridedView.whole(n, x.shape, x.dtype) for n, x in enumerate(call.inputs[:2]))
    output = replace(whole, base=~0)
    if b.output is not b.input():
        _write_copy(b, isa, output, whole, None, 1)
    for _ in b.when_nonnegative(update.size - 1):
        start: Any = 0
        for axis, (size, part) in enumerate(zip(whole.shape, update.shape, strict=True)):
            start += b.index(b.input(2).load(axis), 0, size - part) * whole.strides[axis]
        _write_copy(b, isa, replace(output, shape=update.shape, start=start), update, None, 1)


def _write_copy(
    b: Builder, isa: Isa, target: StridedView, source: Any, formula: Formula | None, parts: int
) -> None:
    size = target.dtype.itemsize
    if isinstance(source, StridedView):
        origin = _buffer(b, source)
    else:
        origin, source = b.constant(source.reshape(1)), StridedView.whole(None, (), source.dtype)
    source, target = _in_writing_order(traced(np.broadcast_to, source, target.shape), target)
    # Only bits move: an integer view keeps booleans whole and NaN's payload as it is.
    read, written = (each.view(f"u{size}") for each in (origin, _buffer(b, target)))
    loops, starts = (
        dimensions(target.shape, source.strides, target.strides),
        [source.start, target.start],
    )
    recode = _recoder(b, isa, formula, source.dtype)
    lanes = isa.lanes if formula and size > 1 else 4 * isa.lanes // size

    def by_rows() -> None:
        for offsets, row in _rows(b, loops, starts, parts):
            for index, width in _pieces(b, row, lanes):
                here, there = advanced(offsets, row, index)
                written.store(there, recode(_load(read, here, row.strides[0], width)))

    if formula or (transposition := Transposition.of(loops, size)) is None:
        by_rows()
        return
    for _ in b.when_nonnegative(transposition.room):
        transposition.write(b, read, written, starts, parts)
    for _ in b.when_nonnegative(-1 - transposition.room):
        by_rows()


def _buffer(b: Builder, view: StridedView) -> Buffer:
    assert isinstance(view.base, int)
    return b.outputs[~view.base] if view.base < 0 else b.input(view.base)


def _part_count(copies: Sequence[tuple[Any, Any]], outputs: Sequence[StridedView]) -> int:
    """Threads keep no order, so they share only copies that neither overlap nor read an output."""
    size = sum(each.nbytes for each in outputs)
    if not provably(sum(target.nbytes for target, _ in copies) == size) or any(
        isinstance(source, StridedView) and source.base in [each.base for each in outputs]
        for _, source in copies
    ):
        return 1
    return parts_for(size)


def _rows(
    b: Builder, loops: Sequence[Dimension], origin: Sequence[Position], parts: int
) -> Iterator[tuple[Sequence[Position], Dimension]]:
    """Where each innermost row starts. A lone row is cut into one for each part."""
    *outer, row = loops
    if outer:
        yield from ((offsets, row) for offsets in shared_nest(b, outer, origin, parts))
        return
    length = ceil_div(row.size, parts)
    for part in b.parts(parts):
        start = least(part * length, row.size - length)
        yield advanced(origin, row, start), Dimension(length, row.strides)


def _in_writing_order(source: StridedView, target: StridedView) -> tuple[StridedView, StridedView]:
    """The same copy, arranged to walk through the target from front to back."""
    steps = list(map(estimate, target.strides))
    order = sorted(range(target.ndim), key=lambda axis: -abs(steps[axis]))
    turned = tuple(slice(None, None, -1 if step < 0 else 1) for step in steps)
    return source[turned].transpose(order), target[turned].transpose(order)


def _pieces(b: Builder, inner: Dimension, lanes: int) -> Iterator[tuple[Position, int]]:
    read, written = inner.strides
    if is_fixed(read, written) and abs(read) <= 1 and written == 1:
        return b.vectors(inner.size, lanes, unroll=2)
    return b.vectors(inner.size, 1, unroll=_LONGEST_UNROLLED_GATHER)


def _load(source: Buffer, offset: Position, stride: int, lanes: int) -> Vec:
    if provably(stride == -1):
        return source.load(offset - (lanes - 1), lanes).take(range(lanes)[::-1])
    return source.load(offset, 1 if provably(stride == 0) else lanes).repeated(lanes)


def _recoder(b: Builder, isa: Isa, formula: Formula | None, dtype: DType) -> Callable[[Vec], Vec]:
    """From bits to bits."""
    if formula is None:
        return lambda bits: bits
    if dtype.itemsize == 1:
        with np.errstate(all="ignore"):
            return byte_function(b, isa, formula(every_value(dtype)).astype(np.uint8))
    return lambda bits: traced(formula, bits.view(dtype)).astype(dtype).view(bits.dtype)


_KERNELS = {kernel for each in built_in_operators().values() for kernel in each.kernels.values()}
LOWERINGS = tuple(
    Lowering(each, write_update if each is DynamicUpdateSlice else write_copies)
    for each in _KERNELS
    if isinstance(each, type) and issubclass(each, Copying)
)
