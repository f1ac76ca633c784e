"""Reshape, Transpose, Pad and Concatenation: all are copies between strided places."""

import math
from collections.abc import Iterator, Sequence

from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.strided import Dimension, advanced, dimensions, nest, strides_of
from bittrue.ops.movement import Concatenation, Pad, Reshape, Transpose, margins, permutation
from bittrue.tensor import Shape

_LONGEST_UNROLLED_GATHER = 8


def _copy(
    b: Builder,
    isa: Isa,
    source: Buffer,
    shape: Shape,
    source_strides: Sequence[int],
    target_strides: Sequence[int],
    target_start: int = 0,
) -> None:
    if 0 in shape:
        return
    # Only bits move: an integer view keeps booleans whole and NaN's payload as it is.
    source, target = (each.view(f"u{each.dtype.itemsize}") for each in (source, b.output))
    *outer, inner = dimensions(shape, source_strides, target_strides)
    for offsets in nest(b, outer, [0, target_start]):
        for index, lanes in _pieces(b, inner, 4 * isa.lanes // source.dtype.itemsize):
            read, written = advanced(offsets, inner, index)
            target.store(written, source.load(read, lanes))


def _pieces(b: Builder, inner: Dimension, lanes: int) -> Iterator[tuple[Position, int]]:
    if inner.strides == (1, 1):
        return b.vectors(inner.size, lanes, unroll=2)
    return b.vectors(inner.size, 1, unroll=_LONGEST_UNROLLED_GATHER)


def write_reshape(b: Builder, isa: Isa, kernel: Reshape, call: Call) -> None:
    _copy(b, isa, b.input(), (call.input.size,), [1], [1])


def write_transpose(b: Builder, isa: Isa, kernel: Transpose, call: Call) -> None:
    strides, shape = strides_of(call.input.shape), call.output.shape
    _copy(
        b, isa, b.input(), shape, [strides[axis] for axis in permutation(call)], strides_of(shape)
    )


def write_pad(b: Builder, isa: Isa, kernel: Pad, call: Call) -> None:
    bits = f"u{kernel.value.itemsize}"
    b.fill(b.output.view(bits), kernel.value.view(bits))
    shape, strides = call.input.shape, strides_of(call.output.shape)
    corner = sum(before * step for (before, _), step in zip(margins(call), strides, strict=True))
    _copy(b, isa, b.input(), shape, strides_of(shape), strides, corner)


def write_concatenation(b: Builder, isa: Isa, kernel: Concatenation, call: Call) -> None:
    axis, strides = call.attributes.axis % len(call.output.shape), strides_of(call.output.shape)
    start = 0
    for position, operand in enumerate(call.inputs):
        _copy(b, isa, b.input(position), operand.shape, strides_of(operand.shape), strides, start)
        start += math.prod(operand.shape[axis:])


LOWERINGS = (
    Lowering(Reshape, write_reshape),
    Lowering(Transpose, write_transpose),
    Lowering(Pad, write_pad),
    Lowering(Concatenation, write_concatenation),
)
