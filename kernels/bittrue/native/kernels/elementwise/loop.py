"""Every elementwise operator: its profile's formula, run on vectors, with broadcasting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from bittrue.arithmetic.rules import BYTES, Formula
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, Vec, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.strided import (
    Dimension,
    advanced,
    dimensions,
    nest,
    pieces,
    strides_of,
)
from bittrue.native.kernels.elementwise.lookup import Form, byte_form
from bittrue.ops.elementwise.base import ElementwiseKernel, FmaFunctionKernel
from bittrue.ops.elementwise.logic import RowSelectKernel, SelectKernel
from bittrue.sizes import ceil_div, is_fixed, minimum, provably
from bittrue.tensor import Array, Shape

_PART_ELEMENTS = 2**12

_Source = TypeVar("_Source")


@dataclass(frozen=True)
class Link:
    """One operator of a chain. `operands` count the chain's inputs, then the links' results."""

    kernel: ElementwiseKernel
    call: Call
    operands: Sequence[int]


def write_elementwise(b: Builder, isa: Isa, kernel: ElementwiseKernel, call: Call) -> None:
    link = Link(kernel, call, range(len(call.inputs)))
    inputs = [(b.input(n), shape) for n, shape in enumerate(kernel.input_shapes(call))]
    _write_loops(b, isa, *_form_of_links(b, isa, [link], inputs), call.output.shape)


def write_chain(b: Builder, isa: Isa, links: Sequence[Link], call: Call) -> None:
    sources = list(map(b.input, range(len(call.inputs))))
    _write_loops(b, isa, *chain_form(b, isa, links, call, sources), call.output.shape)


def chain_form(
    b: Builder, isa: Isa, links: Sequence[Link], call: Call, sources: Sequence[_Source]
) -> tuple[Form, list[tuple[_Source | Buffer, Shape]]]:
    """The chain as one function, with what it takes of the `sources` and of its own constants."""
    inputs = [(source, x.shape) for source, x in zip(sources, call.inputs, strict=True)]
    varying = [n for n, each in enumerate(call.inputs) if each.data is None or each.size > 1]
    if form := _form_of_whole(b, isa, links, call, varying):
        return form, [inputs[n] for n in varying]
    return _form_of_links(b, isa, links, inputs)


def _form_of_whole(
    b: Builder, isa: Isa, links: Sequence[Link], call: Call, varying: Sequence[int]
) -> Form | None:
    """A chain from bytes to bytes has a table, as one operator does, whatever lies between."""
    inputs = tuple(call.inputs[n] for n in varying)
    is_plain = all(
        x.kernel.check is None and all(each.size == 1 for each in x.kernel.formula.constants)
        for x in links
    )
    if (
        not is_plain
        or len(inputs) not in (1, 2)
        or any(x.dtype.name not in BYTES for x in (*inputs, call.output))
    ):
        return None

    def whole(*quantized: Array) -> Array:
        given = dict(zip(varying, quantized, strict=True))
        values = [
            given[n] if n in given else x.constant.reshape(()) for n, x in enumerate(call.inputs)
        ]
        for link in links:
            formula, operands = link.kernel.formula, [values[n] for n in link.operands]
            result = formula.function(*operands, *(each.reshape(()) for each in formula.constants))
            values.append(result.astype(link.call.output.dtype))
        return values[-1]

    op = "Mul" if inputs[1:] and any(link.call.op == "Mul" for link in links) else "Add"
    form = byte_form(b, isa, Formula(whole), replace(call, op=op, inputs=inputs))
    return form if form and form.is_vector else None


def _form_of_links(
    b: Builder, isa: Isa, links: Sequence[Link], inputs: Sequence[tuple[_Source, Shape]]
) -> tuple[Form, list[tuple[_Source | Buffer, Shape]]]:
    sources: list[tuple[_Source | Buffer, Shape]] = list(inputs)
    steps = []
    for link in links:
        formula, first_constant = link.kernel.formula, len(sources)
        if (form := byte_form(b, isa, formula, link.call)) is None:
            fused = (
                {"fma": isa.fused_multiply_add}
                if isinstance(link.kernel, FmaFunctionKernel)
                else {}
            )
            form = Form(partial(traced, partial(formula.function, **fused)))
            sources += [(b.constant(each), each.shape) for each in formula.constants]
        steps.append((link, form, slice(first_constant, len(sources))))
    is_vector = all(form.is_vector for _, form, _ in steps)
    if links[1:] and not is_vector:
        raise Unsupported("a table that takes one value at a time would slow the whole chain")

    def in_turn(*loaded: Vec) -> Vec:
        values = list(loaded[: len(inputs)])
        for link, form, constants in steps:
            operands = _checked(b, link, [values[number] for number in link.operands])
            result = form.function(*operands, *loaded[constants])
            values.append(result.astype(link.call.output.dtype))
        return values[-1]

    return Form(in_turn, is_vector), sources


def _write_loops(
    b: Builder, isa: Isa, form: Form, operands: Sequence[tuple[Buffer, Shape]], shape: Shape
) -> None:
    sources, shapes = [x for x, _ in operands], [x for _, x in operands]
    loops = dimensions(shape, *(strides_of(each, shape) for each in (*shapes, shape)))
    # A vector of bytes is four of the 32-bit lanes in which most formulas work.
    width = 4 * isa.lanes // max(source.dtype.itemsize for source in sources)
    width = max(width, isa.lanes * (4 if b.output.dtype.itemsize == 1 else 2))
    width, unroll = (width, 1) if form.is_vector else (1, 4)
    rows = _rows(b, loops)
    if (together := _rows_in_whole_vectors(loops, width)) > 1:
        pairs = zip(sources, *(each.strides for each in loops), strict=False)
        sources = [_repeated(b, x, together) if outer < inner else x for x, outer, inner in pairs]
        rows = _joined_rows(b, loops[0], loops[1], together)

    for offsets, row in rows:
        for index, lanes in b.vectors(row.size, width, unroll):
            *read, written = advanced(offsets, row, index)
            loaded = [
                source.load(offset, 1 if provably(stride == 0) else lanes)
                for source, offset, stride in zip(sources, read, row.strides, strict=False)
            ]
            b.output.store(written, form.function(*loaded).astype(b.output.dtype).repeated(lanes))


def _rows_in_whole_vectors(loops: Sequence[Dimension], width: int) -> int:
    """How many short rows to take as one, where all that broadcasts is one row or one value."""
    if len(loops) != 2 or not is_fixed(loops[0].size, loops[1].size) or loops[1].size >= 4 * width:
        return 1
    rows, row = loops
    if not set(zip(rows.strides, row.strides, strict=True)) <= {(0, 0), (0, 1), (row.size, 1)}:
        return 1
    together = width // math.gcd(width, row.size)
    return together if rows.size >= 8 * together else 1


def _repeated(b: Builder, row: Buffer, count: int) -> Buffer:
    copies = b.scratch(row.dtype, count * row.size)
    for copy in b.loop(count):
        for offset, lanes in b.vectors(row.size, 32 // row.dtype.itemsize):
            copies.store(copy * row.size + offset, row.load(offset, lanes))
    return copies


def _joined_rows(
    b: Builder, rows: Dimension, row: Dimension, together: int
) -> Iterator[tuple[Sequence[Position], Dimension]]:
    for part in b.parts(-(-rows.size // together)):
        first = least(part * together, rows.size - together)
        yield [first * step for step in rows.strides], replace(row, size=together * row.size)


def _checked(b: Builder, link: Link, operands: list[Vec]) -> list[Vec]:
    if check := link.kernel.check:
        b.fall_back_if(
            traced(check.is_wrong, link.call.inputs[check.position], operands[check.position])
        )
    return operands


def _rows(b: Builder, loops: list[Dimension]) -> Iterator[tuple[Sequence[Position], Dimension]]:
    """Shares the outermost loop out as parts, and yields where each innermost row starts."""
    outermost, origin = loops[0], [0] * len(loops[0].strides)
    if len(loops) > 2 and not is_fixed(outermost.size):
        # It is mostly a batch of one, so the next loop is shared out too.
        for part in b.parts(outermost.size * loops[1].size):
            outer, inner = divmod(part, loops[1].size)
            first = advanced(advanced(origin, outermost, outer), loops[1], inner)
            yield from ((offsets, loops[-1]) for offsets in nest(b, loops[2:-1], first))
        return
    if len(loops) > 1:
        for part in b.parts(outermost.size):
            for offsets in nest(b, loops[1:-1], advanced(origin, outermost, part)):
                yield offsets, loops[-1]
        return
    parts = ceil_div(outermost.size, _PART_ELEMENTS)
    length = minimum(ceil_div(outermost.size, 64 * parts) * 64, outermost.size)
    for start in pieces(b, outermost.size, length):
        yield advanced(origin, outermost, start), Dimension(length, outermost.strides)


LOWERINGS = tuple(
    Lowering(kernel, write_elementwise)
    for kernel in (ElementwiseKernel, FmaFunctionKernel, SelectKernel, RowSelectKernel)
)
