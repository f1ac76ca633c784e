"""Finds a formula among a graph's nodes.

A pattern is a tuple of an operator and its operands. An operand is another pattern, a constant's
value, or a string that stands for the same tensor wherever it occurs.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from bittrue.formats.onnx.rewrites.wiring import Wiring
from bittrue.formats.onnx.source import Name, SourceNode

Pattern: TypeAlias = tuple["Pattern | str | float", ...]

# Exporters round constants such as the square root of 2 in several ways.
_CLOSE = 1e-5


@dataclass(frozen=True)
class Match:
    names: dict[str, Name]
    # From the last node back, in the order of the pattern.
    nodes: tuple[SourceNode, ...]

    def __getitem__(self, variable: str) -> Name:
        return self.names[variable]


def find(wiring: Wiring, last: SourceNode, *patterns: Pattern) -> Iterator[Match]:
    """The matches that end in `last`, and whose inner tensors nothing else reads."""
    for pattern in (each for each in patterns if each[0] == last.op):
        for match in _matches(wiring, [(pattern, last.outputs[0])], Match({}, ())):
            inner = [node.outputs[0] for node in match.nodes[1:]]
            readers = {reader for name in inner for reader in wiring.readers[name]}
            if readers <= set(match.nodes) and wiring.outputs.isdisjoint(inner):
                yield match


def _matches(
    wiring: Wiring, pending: Sequence[tuple[Pattern | str | float, Name]], found: Match
) -> Iterator[Match]:
    if not pending:
        yield found
        return
    (pattern, name), *rest = pending
    if isinstance(pattern, str):
        if found.names.get(pattern, name) == name:
            yield from _matches(wiring, rest, Match(found.names | {pattern: name}, found.nodes))
    elif not isinstance(pattern, tuple):
        if math.isclose(wiring.number(name) or 0, pattern, rel_tol=_CLOSE):
            yield from _matches(wiring, rest, found)
    elif node := wiring.writer(name, str(pattern[0])):
        found = Match(found.names, (*found.nodes, node))
        orders = [node.inputs, node.inputs[::-1]] if node.op in ("Add", "Mul") else [node.inputs]
        for inputs in orders if len(node.inputs) >= len(pattern) - 1 else ():
            yield from _matches(wiring, [*zip(pattern[1:], inputs, strict=False), *rest], found)
