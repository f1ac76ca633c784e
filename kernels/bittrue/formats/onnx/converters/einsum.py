"""Einsum, as transpositions, sums and matrix products."""

import re
from collections.abc import Sequence

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.reductions import reduced
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
# The axes under an ellipsis get digits for names, counted from the last.
_DIGITS = "76543210"


def _spelled(term: str, dots: int) -> str:
    return term.replace("...", _DIGITS[len(_DIGITS) - dots :])


def _parse(equation: str, values: Sequence[Value]) -> tuple[list[str], str]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(values) or not all(map(_TERM.fullmatch, (*terms, right))):
        raise InvalidInput(f"{equation!r:.80} is no equation for {len(values)} operands")
    dots = [max(x.rank - len(t) + 3, 0) * ("..." in t) for t, x in zip(terms, values, strict=True)]
    terms = list(map(_spelled, terms, dots))
    once = sorted(name for name in set(left) if name.isalpha() and left.count(name) == 1)
    result = _spelled(right if arrow else "..." + "".join(once), max(dots))
    has_ranks = all(len(term) == x.rank for term, x in zip(terms, values, strict=True))
    if not has_ranks or len(set(result) & set("".join(terms))) < len(result):
        raise InvalidInput(f"{equation!r:.80} does not fit its operands' ranks")
    if any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("diagonals are not supported")
    return terms, result


def _only(builder: Builder, value: Value, term: str, needed: str) -> tuple[Value, str]:
    """Sums over the axes that nothing needs any more."""
    axes = [axis for axis, name in enumerate(term) if name not in needed]
    kept = "".join(name for name in term if name in needed)
    return (reduced(builder, "Sum", value, axes, keep=False) if axes else value), kept


def _as_matrices(builder: Builder, value: Value, term: str, batch: str, *sides: str) -> Value:
    value = value.transposed([term.index(name) for name in batch + "".join(sides)])
    sizes, start = [builder.sizes(value, range(len(batch)))], len(batch)
    for side in sides:
        own = builder.sizes(value, range(start, start := start + len(side)))
        sizes.append(builder.emit("ReduceProd", own, [0], keep_dims=True))
    return builder.emit("Reshape", value, builder.emit("Concatenation", *sizes))


def _contract(
    builder: Builder, a: Value, first: str, b: Value, second: str, needed: str
) -> tuple[Value, str]:
    batch = "".join(x for x in first if x in second and x in needed)
    depth = "".join(x for x in first if x in second and x not in needed)
    rows, columns = ("".join(x for x in own if x not in batch + depth) for own in (first, second))
    sums = builder.emit(
        "MatMul" if depth else "Mul",
        _as_matrices(builder, a, first, batch, rows, depth),
        _as_matrices(builder, b, second, batch, depth, columns),
    )
    shape = builder.emit(
        "Concatenation",
        builder.sizes(sums, range(len(batch))),
        builder.sizes(a, [first.index(name) for name in rows]),
        builder.sizes(b, [second.index(name) for name in columns]),
    )
    return builder.emit("Reshape", sums, shape), batch + rows + columns


def _einsum(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    values = inputs.all()
    terms, wanted = _parse(node.text("equation", ""), values)
    value, term = _only(builder, values[0], terms[0], wanted + "".join(terms[1:]))
    for number in range(1, len(values)):
        needed = wanted + "".join(terms[number + 1 :])
        other = _only(builder, values[number], terms[number], needed + term)
        value, term = _contract(builder, value, term, *other, needed)
    return value.transposed([term.index(name) for name in wanted])


CONVERTERS: Converters = {"Einsum": _einsum}
