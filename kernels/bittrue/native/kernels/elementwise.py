"""Every elementwise operator: its profile's formula, run on vectors, with broadcasting."""

from collections.abc import Iterator, Sequence
from functools import partial

from bittrue.call import Call
from bittrue.native.builder import Builder, Position, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.shortcuts import Form, byte_form
from bittrue.native.kernels.strided import Dimension, advanced, dimensions, nest, strides_of
from bittrue.ops.elementwise import ElementwiseKernel
from bittrue.ops.logic import RowSelectKernel, SelectKernel

_PART_ELEMENTS = 2**14


def write_elementwise(b: Builder, isa: Isa, kernel: ElementwiseKernel, call: Call) -> None:
    formula, shape = kernel.formula, call.output.shape
    sources = [b.input(position) for position in range(len(call.inputs))]
    shapes = kernel.input_shapes(call)
    form = byte_form(b, formula, call)
    if form is None:
        form = Form(partial(traced, formula.function))
        sources += map(b.constant, formula.constants)
        shapes += [each.shape for each in formula.constants]
    loops = dimensions(shape, *(strides_of(each, shape) for each in (*shapes, shape)))
    # A vector of bytes is four of the 32-bit lanes in which most formulas work.
    width = 4 * isa.lanes // max(source.dtype.itemsize for source in sources)
    width, unroll = (max(width, isa.lanes), 1) if form.is_vector else (1, 4)

    for offsets, row in _rows(b, loops):
        for index, lanes in b.vectors(row.size, width, unroll):
            *read, written = advanced(offsets, row, index)
            operands = [
                source.load(offset, lanes if stride else 1)
                for source, offset, stride in zip(sources, read, row.strides, strict=False)
            ]
            b.output.store(written, form.function(*operands).astype(b.output.dtype).repeated(lanes))


def _rows(b: Builder, loops: list[Dimension]) -> Iterator[tuple[Sequence[Position], Dimension]]:
    """Shares the outermost loop out as parts, and yields where each innermost row starts."""
    outermost, origin = loops[0], [0] * len(loops[0].strides)
    if len(loops) > 1:
        for part in b.parts(outermost.size):
            for offsets in nest(b, loops[1:-1], advanced(origin, outermost, part)):
                yield offsets, loops[-1]
        return
    parts = -(-outermost.size // _PART_ELEMENTS)
    length = min(-(-outermost.size // (64 * parts)) * 64, outermost.size)
    for part in b.parts(parts):
        start = least(part * length, outermost.size - length)
        yield advanced(origin, outermost, start), Dimension(length, outermost.strides)


LOWERINGS = tuple(
    Lowering(kernel, write_elementwise, ElementwiseKernel.guarded)
    for kernel in (ElementwiseKernel, SelectKernel, RowSelectKernel)
)
