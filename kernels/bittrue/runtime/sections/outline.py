"""What is known at load about a tensor that passes from one section of a graph to another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from bittrue.graph import Graph
from bittrue.ops.folding import MAX_SYMBOLIC_ELEMENTS
from bittrue.runtime.planning.inferred import Inferred, Start, begin
from bittrue.sizes import Assumptions, Dim
from bittrue.sizes.binding import FreeAxis
from bittrue.sizes.dim import MAX_SIZE, range_of
from bittrue.sizes.evaluation import value_of
from bittrue.tensor import Array, TensorSpec


@dataclass(eq=False)
class Free:
    """A number that each run decides. Entries that hold the same object are equal."""

    example: Any = None
    # Otherwise it may be negative, or a float.
    is_size: bool = True


Entry: TypeAlias = int | float | Free


@dataclass(frozen=True)
class Outline:
    shape: tuple[Entry, ...]
    # In row-major order, if shapes may depend on them.
    values: tuple[Entry, ...] | None = None

    @classmethod
    def declared(cls, spec: TensorSpec, with_values: bool = False) -> "Outline":
        signature = spec.shape_signature or ()
        shape = tuple(Free() if size < 0 else size for size in signature)
        if not with_values or -1 in signature or math.prod(signature) > MAX_SYMBOLIC_ELEMENTS:
            return cls(shape)
        is_size = spec.dtype.kind != "f"
        return cls(shape, tuple(Free(is_size=is_size) for _ in range(math.prod(signature))))

    @classmethod
    def of(cls, constant: Array) -> "Outline":
        is_small = constant.size <= MAX_SYMBOLIC_ELEMENTS
        return cls(constant.shape, tuple(constant.reshape(-1).tolist()) if is_small else None)

    @property
    def entries(self) -> tuple[Entry, ...]:
        return *self.shape, *(self.values or ())


def input_outlines(graph: Graph) -> list[Outline]:
    """Leading axes that the file gives one name are equal."""
    batches: dict[str, Entry] = {}
    outlines = []
    for index in graph.inputs:
        shape = Outline.declared(graph.tensors[index]).shape
        if shape and isinstance(shape[0], Free):
            name = next(iter(graph.size_names.get(index, ())), "")
            batch = Free(example=1 if shape[1:] and name else None)
            shape = batches.setdefault(name, batch) if name else batch, *shape[1:]
        outlines.append(Outline(shape))
    return outlines


class Boundary:
    """Gives each free number among a section's inputs a symbol."""

    def __init__(self, graph: Graph, outlines: Sequence[Outline]) -> None:
        self._graph, self._outlines = graph, outlines
        self._entries = [entry for each in outlines for entry in each.entries]
        self._assumptions = Assumptions()
        self._symbols: dict[Free, int] = {}
        self._axes: list[FreeAxis] = []
        for position, entry in enumerate(self._entries):
            if isinstance(entry, Free) and entry not in self._symbols:
                self._symbols[entry] = self._assumptions.new_number(entry.is_size)
                self._axes.append(FreeAxis(0, position, "", example=entry.example))
        self._named: dict[int, Free] = {size: free for free, size in self._symbols.items()}

    def start(self) -> Start:
        shapes = [tuple(self._symbolic(each.shape)) for each in self._outlines]
        state = begin(self._graph, shapes)
        for index, outline, shape in zip(self._graph.inputs, self._outlines, shapes, strict=True):
            if outline.values is None:
                continue
            values = np.array(list(self._symbolic(outline.values)), object).reshape(shape)
            if any(isinstance(each, Free) for each in outline.values):
                state.symbolic[index] = values
            else:
                state.constants[index] = values.astype(self._graph.tensors[index].dtype)
        return Start(self._assumptions, self._axes, state)

    def numbers_in(self, arrays: Sequence[Array]) -> list[Any] | None:
        """The value of each symbol, or None if the arrays do not fit their outlines."""
        found: list[Any] = []
        for array, outline in zip(arrays, self._outlines, strict=True):
            if array.ndim != len(outline.shape):
                return None
            found += array.shape
            if outline.values is not None:
                if array.shape != outline.shape:
                    return None
                found += (each + 0 for each in array.reshape(-1).tolist())
        given: dict[Free, Any] = {}
        for entry, number in zip(self._entries, found, strict=True):
            if number != (given.setdefault(entry, number) if isinstance(entry, Free) else entry):
                return None
        if any(free.is_size and not 0 <= number <= MAX_SIZE for free, number in given.items()):
            return None
        return list(given.values())

    def example(self, symbols: Sequence[Any]) -> list[Array]:
        """Inputs for these symbols. Those without known values take no memory."""
        arrays = []
        for index, outline in zip(self._graph.inputs, self._outlines, strict=True):
            shape = [value_of(each, symbols) for each in self._symbolic(outline.shape)]
            values = [value_of(each, symbols) for each in self._symbolic(outline.values or [0])]
            data = np.array(values).astype(self._graph.tensors[index].dtype)
            is_known = bool(outline.values)
            arrays.append(data.reshape(shape) if is_known else np.broadcast_to(data[0], shape))
        return arrays

    def outlines_of(
        self, tensors: Sequence[int], inferred: Inferred, symbols: Sequence[Any]
    ) -> Mapping[int, Outline]:
        """`symbols` are those of an example."""

        def entry(size: Any, is_float: bool = False) -> Entry:
            if not isinstance(size := self._assumptions.resolved(size), Dim):
                number: Entry = size + 0
                return number
            is_size = not is_float and (range_of(size)[0] >= 0 or size in axes)
            return self._named.setdefault(size, Free(value_of(size, symbols), is_size))

        # Later sections then start from an example that fits together.
        for free, size in self._symbols.items():
            free.example = value_of(size, symbols) if free.example is None else free.example
        axes = {size for index in tensors for size in inferred.shapes[index]}
        outlines = {}
        for index in tensors:
            known, values = inferred.symbolic.get(index, inferred.constants.get(index)), None
            if known is not None and known.size <= MAX_SYMBOLIC_ELEMENTS:
                is_float = self._graph.tensors[index].dtype.kind == "f"
                values = tuple(entry(each, is_float) for each in known.reshape(-1).tolist())
            outlines[index] = Outline(tuple(map(entry, inferred.shapes[index])), values)
        return outlines

    def _symbolic(self, entries: Sequence[Entry]) -> Iterator[Any]:
        return (self._symbols[each] if isinstance(each, Free) else each for each in entries)
