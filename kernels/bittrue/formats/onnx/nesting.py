"""Emits If and Loop. Their subgraphs are built by a function, which may use any outer value."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.errors import InvalidInput, InvalidModel, Unsupported
from bittrue.formats.onnx.assembly import assemble_inner
from bittrue.formats.onnx.builder import Builder, Emitted
from bittrue.formats.onnx.values import Stored, Value
from bittrue.sizes import is_fixed
from bittrue.tensor import DType, Shape

# It takes the iteration, the condition and the carried values. It gives the next condition and
# carried values, and then a row for each further result.
Body = Callable[[Builder, Value, Value, Sequence[Value]], Sequence[Value]]


class RanksDiffer(Unsupported):
    """What follows the If can then only be converted once for each branch."""


@dataclass
class _Inner:
    builder: Builder
    inputs: list[Stored]
    outputs: list[Stored]

    @classmethod
    def of(cls, builder: Builder, inputs: Iterable[Value], outputs: Iterable[Value]) -> "_Inner":
        with builder.assumptions.learning():
            plain = [builder.plain(each).stored for each in outputs]
        return cls(builder, [each.stored for each in inputs], plain)

    @property
    def captured(self) -> list[Stored]:
        nodes = self.builder.nodes
        own = {*self.inputs, *(each for node in nodes for each in node.outputs)}
        read = (*(each for node in nodes for each in node.inputs if each), *self.outputs)
        return [each for each in dict.fromkeys(read) if each not in own and not each.is_constant]

    def fixed_sizes(self, output: int) -> list[int | None]:
        sizes = map(self.builder.assumptions.resolved, self.outputs[output].shape)
        return [size if is_fixed(size) else None for size in sizes]


def choose(
    builder: Builder,
    condition: Value,
    branch: Callable[[Builder, bool], Sequence[Value]],
    any_rank: bool = False,
) -> list[Value]:
    """A branch whose shapes do not fit is an error only for the requests that take it."""
    branches, faults = [], []
    for is_then in (True, False):
        inner, fault = builder.nested(), ""
        try:
            branches.append(_Inner.of(inner, [], branch(inner, is_then)))
        except InvalidModel as error:
            branches.append(_Inner(builder.nested(), [], []))
            fault = str(error)
        faults.append(fault)
    if all(faults):
        raise InvalidInput(f"neither branch can run: {faults[0]}")
    able = [each for each, fault in zip(branches, faults, strict=True) if not fault]
    first, last, results = able[0], able[-1], []
    _require_same_types(first.outputs, last.outputs, "its branches give")
    for number, output in enumerate(last.outputs):
        one, other = first.fixed_sizes(number), last.fixed_sizes(number)
        if len(one) != len(other) and not any_rank:
            raise RanksDiffer(f"its branches give the ranks {len(one)} and {len(other)}")
        sizes = _shared(one, other) if len(one) == len(other) else [None] * len(other)
        results.append(_tensor(builder, output.dtype, sizes))
    captured = list(dict.fromkeys(each for inner in branches for each in inner.captured))
    graphs = tuple(assemble_inner(each.builder, captured, each.outputs) for each in branches)
    operands = one_value(builder, condition, bool).stored, *captured
    builder.nodes.append(Emitted("If", operands, tuple(results), {"faults": faults}, graphs, True))
    return list(map(Value.of, results))


def loop(
    builder: Builder,
    most: Value,
    condition: Value,
    initial: Sequence[Value],
    body: Body,
    joins: Mapping[int, int],
) -> list[Value]:
    """`joins` has the axis of each result whose rows are joined, and not stacked."""
    return _repeated(builder, most, condition, initial, body, None, joins)


def scan(
    builder: Builder,
    steps: Value,
    initial: Sequence[Value],
    step: Callable[[Builder, Value, Sequence[Value]], Sequence[Value]],
) -> list[Value]:
    """A loop with no condition, whose number of `steps` is the size of an axis."""
    length = steps.stored.symbolic if steps.stored.data is None else steps.stored.data
    assert length is not None

    def body(inner: Builder, at: Value, _: Value, states: Sequence[Value]) -> list[Value]:
        return [inner.constant(True), *step(inner, at, states)]

    return _repeated(builder, steps, builder.constant(True), initial, body, length.item(), {})


def _repeated(
    builder: Builder,
    most: Value,
    condition: Value,
    initial: Sequence[Value],
    body: Body,
    length: int | None,
    joins: Mapping[int, int],
) -> list[Value]:
    counters = [one_value(builder, most, np.int64), one_value(builder, condition, bool)]
    operands = [builder.plain(each).stored for each in (*counters, *initial)]
    inner, sizes = _settled(builder, operands[2:], body)
    results = [_tensor(builder, x.dtype, own) for x, own in zip(initial, sizes, strict=True)]
    axes: list[int | None] = []
    for number, row in enumerate(inner.outputs[1 + len(initial) :], len(initial)):
        whole = inner.fixed_sizes(1 + number)
        axes.append(axis := Value.of(row).axis(joins[number]) if number in joins else None)
        whole = [length, *whole] if axis is None else [*whole[:axis], None, *whole[axis + 1 :]]
        results.append(_tensor(builder, row.dtype, whole))
    captured = inner.captured
    graph = assemble_inner(inner.builder, [*inner.inputs, *captured], inner.outputs)
    attributes = {"axes": axes, "is_scan": length is not None}
    builder.nodes.append(
        Emitted("Loop", (*operands, *captured), tuple(results), attributes, (graph,), True)
    )
    return list(map(Value.of, results))


def _settled(
    builder: Builder, initial: Sequence[Stored], body: Body
) -> tuple[_Inner, list[list[int | None]]]:
    """Builds the body until every carried size that it takes for fixed also stays so."""
    resolved = builder.assumptions.resolved
    sizes = [[n if is_fixed(n) else None for n in map(resolved, x.shape)] for x in initial]
    while True:
        nested = builder.nested()
        at, condition = (Value.of(_tensor(nested, np.dtype(x), [])) for x in (np.int64, bool))
        states = [
            Value.of(_tensor(nested, x.dtype, n)) for x, n in zip(initial, sizes, strict=True)
        ]
        nested.given = [*nested.given, at]
        with nested.assumptions.learning():
            goes_on, *results = body(nested, at, condition, states)
        outputs = [one_value(nested, goes_on, bool), *results]
        inner = _Inner.of(nested, [at, condition, *states], outputs)
        _require_same_types(initial, inner.outputs[1 : 1 + len(initial)], "it carries")
        after = [inner.fixed_sizes(1 + number) for number in range(len(initial))]
        if list(map(len, after)) != list(map(len, sizes)):
            raise Unsupported("the values that a loop carries must keep their ranks")
        before, sizes = sizes, list(map(_shared, sizes, after))
        if sizes == before:
            return inner, sizes


def one_value(builder: Builder, value: Value, dtype: type) -> Value:
    """As a scalar."""
    if value.dtype != dtype:
        raise InvalidInput(
            f"{value.stored.label!r:.200} is {value.dtype}; it must be {np.dtype(dtype)}"
        )
    return builder.emit("Reshape", value, builder.integers([])) if value.rank else value


def _shared(one: Sequence[int | None], other: Sequence[int | None]) -> list[int | None]:
    return [a if a == b else None for a, b in zip(one, other, strict=True)]


def _tensor(builder: Builder, dtype: DType, sizes: Sequence[int | None]) -> Stored:
    """A run decides the sizes that are None."""
    shape: Shape = tuple(builder.assumptions.new_number() if n is None else n for n in sizes)
    return Stored(builder.label, dtype, shape, is_free=not is_fixed(*shape))


def _require_same_types(first: Sequence[Stored], second: Sequence[Stored], verb: str) -> None:
    one, other = (", ".join(each.dtype.name for each in side) for side in (first, second))
    if one != other:
        raise InvalidInput(f"{verb} ({one:.200}) and ({other:.200}); the types must be the same")
