"""A graph with what only TFLite files have."""

from dataclasses import dataclass

from bittrue.graph import Graph


@dataclass(frozen=True, eq=False)
class Subgraph(Graph):
    # The int8 constants that the file stores in four bits each.
    int4_constants: frozenset[int] = frozenset()
    # Tensors that nodes overwrite. A reader's result has states instead.
    variables: frozenset[int] = frozenset()

    @classmethod
    def of(cls, graph: Graph) -> "Subgraph":
        return graph if isinstance(graph, Subgraph) else cls(**vars(graph))
