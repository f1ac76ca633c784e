"""A model as every reader gives it, with nothing left of the file's format."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bittrue.tensor import Array, TensorSpec


@dataclass(frozen=True)
class Node:
    """One operator. Operands are indexes into `Graph.tensors`; None is an omitted input."""

    op: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # Readers keep a node that they cannot express, so that one error can list them all.
    unsupported: str | None = None
    # The then and else graphs of If, the condition and body of While, or the body of Loop.
    subgraphs: tuple["Graph", ...] = ()
    # Later sizes are known only once it has run. They follow from the shapes of what an If or a
    # Loop gives, and from the values that an Identity passes on. Every tensor after it that may
    # change its shape has -1 in its `shape_signature`.
    decides_sizes: bool = False
    # Values of such an Identity that the model takes, if the file tells of any.
    example: tuple[int, ...] = ()


@dataclass(frozen=True)
class State:
    """An optional input, `before`, whose value for the next run is the tensor `after`."""

    before: int
    after: int
    # The position of its first value among the initializer's outputs. None: it starts at zero.
    initial: int | None = None


@dataclass(frozen=True)
class View:
    """One of the file's tensors, as a transposition of one of the graph's."""

    tensor: int
    axes: tuple[int, ...]
    # The file has int8 where the graph has uint8, 128 higher.
    is_raised: bool = False
    # The file has float16 where the graph has float32.
    is_rounded: bool = False

    def of(self, stored: Array) -> Array:
        values = stored.transpose(self.axes).copy()
        if self.is_rounded:
            with np.errstate(over="ignore"):
                return values.astype(np.float16)
        if self.is_raised:
            values ^= 0x80
        return values.view("int8") if self.is_raised else values


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in the order in which they run. Tensor names are unique."""

    tensors: tuple[TensorSpec, ...]
    constants: Mapping[int, Array]
    nodes: tuple[Node, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    input_aliases: Mapping[str, int] = field(default_factory=dict)
    output_aliases: Mapping[str, int] = field(default_factory=dict)
    states: tuple[State, ...] = ()
    # It runs once, to give states their first values.
    initializer: "Graph | None" = None
    # What a trace shows, by name, if the nodes' outputs are not the file's own tensors.
    views: Mapping[str, View] | None = None
    # By name, how to work out each of the file's weights that the graph holds only packed.
    unpacked: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    # By input: the file's own name for the size of each axis, or "".
    size_names: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    # By name, the profiles whose runtime makes another graph of the same file.
    variants: Mapping[str, Callable[[], "Graph"]] = field(default_factory=dict)
    # If given, only the nodes with these indexes run.
    section: tuple[int, ...] | None = None

    def numbered_nodes(self) -> Iterator[tuple[int, Node]]:
        if self.section is None:
            return enumerate(self.nodes)
        return ((index, self.nodes[index]) for index in self.section)

    def under(self, profiles: Iterable[object]) -> "Graph":
        """The graph for a list of profiles. An entry that is tied to one operator has no say."""
        variant = next(filter(None, map(self.variants.get, map(str, profiles))), None)
        return variant() if variant else self
