"""Sums of integers, quantized Mean, and the reductions that pick a value."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Variable, Vec, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import folded, higher, lower
from bittrue.native.kernels.common.strided import (
    Dimension,
    advanced,
    dimensions,
    is_one,
    lanes_within,
    nest,
    parts_for,
    shared_nest,
    strides_of,
)
from bittrue.ops.reduction.reduce import (
    Extreme,
    PlainSum,
    QuantizedSum,
    reduced_axes,
    reduced_count,
)
from bittrue.sizes import ceil_div, estimate, is_fixed, maximum, minimum, provably, same_shape
from bittrue.tensor import Array


def write_sum(b: Builder, isa: Isa, kernel: QuantizedSum, call: Call) -> None:
    count = reduced_count(call)
    offset = b.full(count, np.int64) * -kernel.zero_point
    formula = kernel.requantize(call.with_sizes(estimate))
    if (
        not is_fixed(count)
        and formula.function != kernel.requantize(call.with_sizes(lambda _: 1)).function
    ):
        raise Unsupported("this profile's formula needs a fixed number of terms")
    constants = [b.table(each, each.size).load(0) for each in formula.constants]
    offset = offset.astype(np.int32)
    _reduce(
        b,
        isa,
        call,
        np.int32(0),
        np.add,
        lambda acc: traced(formula.function, acc + offset, *constants),
    )


def _sum_tables(kernel: QuantizedSum, call: Call) -> Sequence[Array]:
    return kernel.requantize(call).constants


def write_plain_sum(b: Builder, isa: Isa, _kernel: PlainSum, call: Call) -> None:
    _reduce(b, isa, call, call.input.dtype.type(0), np.add, lambda acc: acc)


def write_extreme(b: Builder, isa: Isa, kernel: Extreme, call: Call) -> None:
    def of_floats(held: Vec, new: Vec) -> Vec:
        # Between 0 and -0 the order would decide.
        b.fall_back_if((held == new) & (held.view(np.int32) != new.view(np.int32)))
        return (higher if kernel.largest else lower)(held, new)

    fold: Callable[..., Any] = np.maximum if kernel.largest else np.minimum
    if call.input.dtype.kind == "f":
        if call.input.dtype != np.float32:
            raise Unsupported(f"there is no native kernel for {call.input.dtype}")
        fold = of_floats
        if len(reduced_axes(call)) == len(call.input.shape):
            # The runtime then starts from the first value, which shows unless that is finite.
            for _ in b.when_nonnegative(call.input.size - 1):
                b.fall_back_if(~(traced(np.abs, b.input().load(0)) < np.inf))
    _reduce(b, isa, call, kernel.initial.astype(comparable(b.input()).dtype), fold, lambda x: x)


def comparable(buffer: Buffer) -> Buffer:
    """Booleans as the bytes that they are in memory."""
    return buffer.view(np.uint8) if buffer.dtype == bool else buffer


def fold_row(b: Builder, isa: Isa, fold: Callable[..., Any], row: Buffer) -> Vec:
    """For a fold such as the maximum, which may see a value twice."""
    lanes = lanes_within(row.size, 4 * isa.lanes // row.dtype.itemsize)
    held = Variable(row.load(row.size - lanes, lanes))
    for vector in b.unrolled((row.size - 1) // lanes, 4):
        held.value = traced(fold, held.value, row.load(vector * lanes, lanes))
    return folded(fold, held.value)


def _reduce(
    b: Builder,
    isa: Isa,
    call: Call,
    initial: Any,
    fold: Callable[..., Any],
    finish: Callable[[Vec], Vec],
) -> None:
    """`initial` is the fold's identity, and the order of folding must not matter."""
    source, output = comparable(b.input()), comparable(b.output)
    shape, axes, width = call.input.shape, reduced_axes(call), 2 * isa.lanes
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    reduced = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    *outer, inner = dimensions(kept, strides_of(shape), strides_of(kept))
    *terms, last = dimensions(reduced, strides_of(shape))
    # Vectors go along the input's last axis, be it kept or reduced.
    along_terms = is_one(last.strides[0]) and not provably(last.size < width)
    in_vectors = last.size - last.size % width if along_terms else 0
    along_outputs = same_shape(inner.strides, (1, 1)) and not along_terms

    lanes = lanes_within(inner.size, width if along_outputs else 1)
    # The loops count vectors of outputs, and the last vector steps back to stay inside.
    loops = [Dimension(each.size, (*each.strides, 0)) for each in outer]
    loops.append(Dimension(ceil_div(inner.size, lanes), (0, 0, lanes)))
    parts = minimum(reduce(maximum, (each.size for each in loops)), parts_for(call.input.nbytes))

    for *offsets, index in shared_nest(b, loops, [0, 0, 0], parts):
        read, written = advanced(offsets, inner, least(index, inner.size - lanes))
        acc = Variable(b.full(initial, initial.dtype, lanes))
        wide = Variable(b.full(initial, initial.dtype, width))
        for (start,) in nest(b, terms, [read]):
            for vector in b.loop(in_vectors // width):
                wide.value = traced(fold, wide.value, source.load(start + vector * width, width))
            for term in b.loop(last.size, start=in_vectors):
                values = source.load(start + term * last.strides[0], lanes)
                acc.value = traced(fold, acc.value, values)
        if along_terms:
            acc.value = traced(fold, acc.value, folded(fold, wide.value))
        output.store(written, finish(acc.value).astype(output.dtype))


LOWERINGS = (
    Lowering(QuantizedSum, write_sum, _sum_tables),
    Lowering(PlainSum, write_plain_sum),
    Lowering(Extreme, write_extreme),
)
