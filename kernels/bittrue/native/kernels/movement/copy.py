"""Every operator that is a list of copies between views of its operands."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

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
from bittrue.ops.movement.copying import Copying, view_of
from bittrue.tensor import Array, DType

_LONGEST_UNROLLED_GATHER = 8
_MAX_COPIES = 256


@dataclass(frozen=True)
class _Place:
    """A view of a buffer, counted in elements."""

    buffer: Buffer
    start: int
    strides: Sequence[int]


class _StandIns:
    """Arrays shaped like the operands. Their memory is never touched: only addresses matter."""

    def __init__(self, b: Builder, kernel: Copying, call: Call) -> None:
        self._b = b
        self.inputs = [
            each.constant if position in kernel.steering else np.empty(each.shape, each.dtype)
            for position, each in enumerate(call.inputs)
        ]
        self.outputs = [np.empty(each.shape, each.dtype) for each in call.outputs]

    def locate(self, view: Array) -> _Place:
        b, size = self._b, view.itemsize
        strides = [stride // size for stride in view.strides]
        for position, whole in enumerate((*self.outputs, *self.inputs)):
            if 0 <= (offset := view.ctypes.data - whole.ctypes.data) < whole.nbytes:
                count = len(self.outputs)
                buffer = b.outputs[position] if position < count else b.input(position - count)
                # Only bits move: an integer view keeps booleans whole and NaN's payload as it is.
                return _Place(buffer.view(f"u{size}"), offset // size, strides)
        if any(strides):
            raise AssertionError("a copy names an array that is neither an operand nor a scalar")
        return _Place(b.constant(view.flat[:1].view(f"u{size}")), 0, strides)


def write_copies(b: Builder, isa: Isa, kernel: Copying, call: Call) -> None:
    arrays = _StandIns(b, kernel, call)
    listed = kernel.copies(call, arrays.inputs, arrays.outputs)
    copies = list(itertools.islice(listed, _MAX_COPIES + 1))
    if len(copies) > _MAX_COPIES:
        raise Unsupported(f"a native kernel makes at most {_MAX_COPIES} copies")
    parts = _part_count(copies, arrays.outputs)
    for number, (target, source) in enumerate(copies):
        if not target.size:
            continue
        views = _in_writing_order(np.broadcast_to(source, target.shape), target)
        read, written = map(arrays.locate, views)
        loops = dimensions(views[0].shape, read.strides, written.strides)
        formula, origin = kernel.formulas.get(number), [read.start, written.start]
        if not formula and (turn := Transposition.of(loops, target.itemsize)):
            turn.write(b, read.buffer, written.buffer, origin, parts)
            continue
        recode = _recoder(b, isa, formula, source.dtype)
        lanes = isa.lanes if formula and target.itemsize > 1 else 4 * isa.lanes // target.itemsize
        for offsets, row in _rows(b, loops, origin, parts):
            for index, width in _pieces(b, row, lanes):
                here, there = advanced(offsets, row, index)
                written.buffer.store(there, recode(_load(read.buffer, here, row.strides[0], width)))


def _part_count(copies: Sequence[tuple[Array, Array]], outputs: Sequence[Array]) -> int:
    """Threads keep no order, so they share only copies that neither overlap nor read an output."""
    size = sum(each.nbytes for each in outputs)
    if sum(target.nbytes for target, _ in copies) != size or any(
        np.may_share_memory(source, output) for _, source in copies for output in outputs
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
    length = -(-row.size // parts)
    for part in b.parts(parts):
        start = least(part * length, row.size - length)
        yield advanced(origin, row, start), Dimension(length, row.strides)


def _in_writing_order(source: Array, target: Array) -> tuple[Array, Array]:
    """The same copy, arranged to walk through the target from front to back."""
    order = sorted(range(target.ndim), key=lambda axis: -abs(target.strides[axis]))
    turned = [slice(None, None, -1 if step < 0 else 1) for step in target.strides]
    return view_of(source, turned).transpose(order), view_of(target, turned).transpose(order)


def _pieces(b: Builder, inner: Dimension, lanes: int) -> Iterator[tuple[Position, int]]:
    read, written = inner.strides
    if abs(read) <= 1 and written == 1:
        return b.vectors(inner.size, lanes, unroll=2)
    return b.vectors(inner.size, 1, unroll=_LONGEST_UNROLLED_GATHER)


def _load(source: Buffer, offset: Position, stride: int, lanes: int) -> Vec:
    if stride == -1:
        return source.load(offset - (lanes - 1), lanes).take(range(lanes)[::-1])
    return source.load(offset, lanes if stride else 1).repeated(lanes)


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
    Lowering(each, write_copies)
    for each in _KERNELS
    if isinstance(each, type) and issubclass(each, Copying)
)
