"""Collects neutral nodes. A transposition is emitted only when a node needs another layout."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bittrue.call import Call, NotKnown, Operand
from bittrue.errors import InvalidInput, LimitExceeded, Unsupported
from bittrue.formats.onnx.calls import checked_call, kernel_of
from bittrue.formats.onnx.values import Order, Stored, Value, plain_order
from bittrue.graph import Graph
from bittrue.memory import require_room
from bittrue.ops import built_in_operators
from bittrue.ops.folding import MAX_SYMBOLIC_ELEMENTS, fold, is_foldable
from bittrue.sizes import Assumptions, Undecided, estimate, is_fixed
from bittrue.tensor import Quantization, TensorSpec, as_array

# What is not a Value becomes a constant, and None is an omitted input.
Input: TypeAlias = Value | ArrayLike | None

# Constants are dequantized and transposed, but a small file must not unfold into a huge graph.
_SPARE_BYTES, _GROWTH = 2**27, 16
# A folded result may be this much larger than its inputs.
_SPARE_ELEMENTS = 2**16
# A subgraph may be converted several times, and so may those within it.
_MOST_SUBGRAPHS, _DEEPEST = 2**11, 16
# Shapes are put together with these, from sizes that are known and a few that are not.
_SHAPING = {
    *("Concatenation", "Pack", "Gather", "Reshape", "ExpandDims", "Squeeze", "StridedSlice"),
    *("BroadcastArgs", "Cast", "Add", "Sub", "Mul", "Neg", "Maximum", "Minimum", "FloorDiv"),
    *("Equal", "SelectV2"),
}


@dataclass(frozen=True)
class Emitted:
    op: str
    inputs: tuple[Stored | None, ...]
    outputs: tuple[Stored, ...]
    attributes: Mapping[str, Any]
    subgraphs: tuple[Graph, ...] = ()
    decides_sizes: bool = False


class Builder:
    def __init__(self, constant_bytes: int) -> None:
        self._most_bytes = _SPARE_BYTES + _GROWTH * constant_bytes
        self._known_bytes = 0
        self.assumptions = Assumptions()
        self.nodes: list[Emitted] = []
        # New tensors go by this in messages.
        self.label = ""
        self._arranged: dict[tuple[Stored, Order], Value] = {}
        self._shapes: dict[Stored, Value] = {}
        self.writers: dict[Stored, Emitted] = {}
        self._known: dict[Stored, Value] = {}
        # What a run is given: the model's inputs, and the iteration of each loop around.
        self.given: list[Value] = []
        self.depth, self._subgraphs = 0, count(1)

    def nested(self) -> "Builder":
        """For a subgraph, which may read this one's values."""
        if self.depth == _DEEPEST or next(self._subgraphs) > _MOST_SUBGRAPHS:
            raise LimitExceeded(
                f"subgraphs may nest {_DEEPEST} deep, and unfold into {_MOST_SUBGRAPHS:,}"
            )
        inner = Builder(0)
        inner._most_bytes = self._most_bytes - self._known_bytes
        inner.assumptions, inner.label = self.assumptions.forked(), self.label
        inner.given, inner.depth, inner._subgraphs = self.given, self.depth + 1, self._subgraphs
        return inner

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        with np.errstate(all="ignore"):
            data = as_array(np.asarray(values, dtype))
        return Value.of(Stored(self.label, data.dtype, data.shape, data=data))

    def integers(self, values: Sequence[int]) -> Value:
        return self.constant(values, np.int64)

    def emit(
        self,
        op: str,
        *inputs: Input,
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
        **attributes: Any,
    ) -> Value:
        """A node with one output, by default of its main input's datatype."""
        operator, values = built_in_operators()[op], [self._value(each) for each in inputs]
        main = values[operator.main_input]
        if main is None:
            raise InvalidInput("an input is missing")
        if quantization is None and operator.keeps_quantization and dtype is None:
            quantization = main.stored.quantization
        output = TensorSpec(main.dtype if dtype is None else dtype, quantization)
        return self.emit_many(op, values, [output], **attributes)[0]

    def emit_many(
        self, op: str, inputs: Sequence[Input], outputs: Sequence[TensorSpec], **attributes: Any
    ) -> list[Value]:
        require_room()
        operator = built_in_operators()[op]
        values = (self._value(each) for each in inputs)
        operands = tuple(self.plain(each).stored if each else None for each in values)
        resolved = self.assumptions.resolved

        def infer() -> tuple[Call, list[Operand] | None]:
            call = checked_call(operator, operands, outputs, attributes, resolved)
            if not is_foldable(operator, call):
                # The planner prepares it again. Here, a refusal lets a converter try another way.
                with suppress(Undecided):
                    self.assumptions.attempt(lambda: kernel_of(operator, call), keep=False)
                return call, None
            kernel = kernel_of(operator, call.with_sizes(estimate))
            room = _SPARE_ELEMENTS + sum(estimate(each.size) for each in call.inputs)
            return call, fold(operator, call, kernel, room)

        try:
            call, known = self.assumptions.attempt(infer)
        except NotKnown as need:
            slots = iter(operator.slots([each is not None for each in operands]))
            again = [
                x and (self.known(x) if next(slots).name == need.role else x)
                for x in _values(operands)
            ]
            return self.emit_many(op, again, outputs, **attributes)
        self._known_bytes += sum(each.nbytes for each in known or ())
        if self._known_bytes > self._most_bytes:
            raise LimitExceeded(f"the model's constants grow to over {self._most_bytes:,} bytes")
        is_free = any(each.is_free for each in operands if each)
        results = tuple(
            Stored(self.label, x.dtype, x.shape, x.quantization, x.data, is_free, x.symbolic)
            for x in (each.with_sizes(resolved) for each in known or call.outputs)
        )
        if known is None or is_free:
            self.nodes.append(Emitted(op, operands, results, attributes))
            self.writers[results[0]] = self.nodes[-1]
        return [Value.of(each) for each in results]

    def known(self, value: Value, reach: int = _DEEPEST) -> Value:
        """The same small tensor, as one that shapes may depend on.

        What only a run can tell of it becomes free sizes, and cuts the graph in two. That is
        done as far back as `reach` nodes, so that the entries that are fixed stay so.
        """
        stored = value.stored
        if stored.is_known:
            return value
        if not _is_small(stored):
            raise Unsupported(
                f"{stored.label!r:.200} decides a shape, so it must have a fixed size "
                f"of at most {MAX_SYMBOLIC_ELEMENTS}"
            )
        if stored not in self._known:
            self._known[stored] = self._recomputed(stored, reach) or self._read_by_a_run(stored)
        return self._known[stored].standing_for(value.order)

    def _recomputed(self, stored: Stored, reach: int) -> Value | None:
        node = self.writers.get(stored)
        if not node or not reach or node.op not in _SHAPING:
            return None
        # Floats have no closed form, but a joined one may keep fixed entries.
        takes_floats = node.op in ("Concatenation", "Pack")
        if not all(
            _is_small(x) and (takes_floats or x.dtype.kind != "f") for x in node.inputs if x
        ):
            return None
        inputs = [each and self.known(each, reach - 1) for each in _values(node.inputs)]
        return self.emit_many(node.op, inputs, [TensorSpec(stored.dtype)], **node.attributes)[0]

    def _read_by_a_run(self, stored: Stored) -> Value:
        numbers = np.empty(stored.shape, object)
        for place in np.ndindex(stored.shape):
            numbers[place] = self.assumptions.new_number(is_size=stored.dtype.kind != "f")
        result = replace(stored, is_free=True, symbolic=numbers)
        self.nodes.append(Emitted("Identity", (stored,), (result,), {}, decides_sizes=True))
        return Value.of(result)

    @contextmanager
    def undone_if_unsupported(self) -> Iterator[None]:
        """Swallows the refusal, so that the caller can try another way."""
        before = len(self.nodes)
        try:
            yield
        except Unsupported:
            dropped = {each for node in self.nodes[before:] for each in node.outputs}
            del self.nodes[before:]
            self._arranged = {k: v for k, v in self._arranged.items() if v.stored not in dropped}
            self._known = {k: v for k, v in self._known.items() if v.stored not in dropped}
            self._shapes = {k: v for k, v in self._shapes.items() if v.stored not in dropped}

    def arranged(self, value: Value, order: Order) -> Value:
        """A tensor that really has the value's axes in that order."""
        if len(order) != value.rank:
            raise InvalidInput(
                f"{value.stored.label!r:.200} has rank {value.rank}; it must have {len(order)}"
            )
        permutation = tuple(value.places[axis] for axis in order)
        if permutation == plain_order(value.rank):
            return value.as_stored
        key = value.stored, permutation
        if key not in self._arranged:
            self._arranged[key] = self.emit("Transpose", value.as_stored, permutation)
        return self._arranged[key]

    def plain(self, value: Value) -> Value:
        return self.arranged(value, plain_order(value.rank))

    def quantized(self, value: Value, quantization: Quantization | None) -> Value:
        """ONNX gives scales to a node, and the neutral graph to a tensor."""
        if quantization and quantization.axis is not None:
            value = self.plain(value)
        if value.stored.quantization == quantization:
            return value
        if value.is_constant:
            return Value(replace(value.stored, quantization=quantization), value.order)
        copy = self.emit("Bitcast", value.as_stored, quantization=quantization)
        return copy.standing_for(value.order)

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        if value.dtype == dtype:
            return value
        return self.emit("Cast", value.as_stored, dtype=dtype).standing_for(value.order)

    def sizes(self, value: Value, axes: int | Sequence[int] | None = None) -> Value:
        """The sizes of some axes, or of all, as an int64 tensor that follows the free sizes."""
        if value.stored not in self._shapes:
            self._shapes[value.stored] = self.emit("Shape", value.as_stored, dtype=np.int64)
        if axes is None and value.is_plain:
            return self._shapes[value.stored]
        places = np.array(value.places, np.int64)
        wanted = places if axes is None else places[np.array(axes, np.int64)]
        return self.emit("Gather", self._shapes[value.stored], wanted)

    def with_rank(self, value: Value, rank: int) -> Value:
        """Adds leading axes, as broadcasting does."""
        while value.rank < rank:
            order = 0, *(axis + 1 for axis in value.order)
            value = self.emit("ExpandDims", value.as_stored, 0).standing_for(order)
        return value

    def elementwise(self, op: str, *inputs: Value | float, **options: Any) -> Value:
        """Runs in the layout that its operands already have. A number takes the first's type."""
        tensors = [each for each in inputs if isinstance(each, Value)]
        rank = max(each.rank for each in tensors)
        leader = max(tensors, key=lambda x: (not x.is_constant, x.rank, not x.is_plain))
        order = (*range(rank - leader.rank), *(x + rank - leader.rank for x in leader.order))

        def operand(value: Value | float) -> Value:
            if not isinstance(value, Value):
                return self.constant(value, tensors[0].dtype)
            if value.rank == 0 or order == plain_order(rank):
                return value
            return self.arranged(self.with_rank(value, rank), order)

        return self.emit(op, *map(operand, inputs), **options).standing_for(order)

    def _value(self, given: Input) -> Value | None:
        return given if given is None or isinstance(given, Value) else self.constant(given)


def _values(operands: Sequence[Stored | None]) -> list[Value | None]:
    return [Value.of(each) if each else None for each in operands]


def _is_small(stored: Stored) -> bool:
    return is_fixed(*stored.shape) and math.prod(stored.shape) <= MAX_SYMBOLIC_ELEMENTS
