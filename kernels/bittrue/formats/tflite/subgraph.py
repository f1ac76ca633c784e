"""A graph with what only TFLite files have."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from bittrue.graph import Graph
from bittrue.tensor import TensorSpec


@dataclass(frozen=True, eq=False)
class Subgraph(Graph):
    # The int8 constants that the file stores in four bits each.
    int4_constants: frozenset[int] = frozenset()
    # Tensors that nodes overwrite. A reader's result has states instead.
    variables: frozenset[int] = frozenset()

    @classmethod
    def of(cls, graph: Graph) -> "Subgraph":
        return graph if isinstance(graph, Subgraph) else cls(**vars(graph))


class GrowingTensors:
    """A graph's tensors, for a rewrite that adds some. A name that is taken becomes NAME#INDEX."""

    def __init__(self, specs: Iterable[TensorSpec]) -> None:
        self.specs = list(specs)
        self._names = {each.name for each in self.specs}

    def add(self, spec: TensorSpec) -> int:
        name, index = spec.name, len(self.specs)
        while name in self._names:
            name += f"#{index}"
        self._names.add(name)
        self.specs.append(replace(spec, name=name))
        return index
