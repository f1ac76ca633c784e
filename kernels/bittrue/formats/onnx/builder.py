"""Collects neutral nodes. A transposition is emitted only when a node needs another layout."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bittrue.arithmetic.profiles.onnxruntime import ONNXRUNTIME
from bittrue.arithmetic.rules import Move
from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput, LimitExceeded, Unsupported
from bittrue.formats.onnx.values import Order, Stored, Value, plain_order
from bittrue.limits import MODEL_LIMITS
from bittrue.ops import built_in_operators
from bittrue.ops.folding import fold, is_foldable
from bittrue.ops.operator import Operator
from bittrue.registry import Kernel, spell_datatypes
from bittrue.sizes import Assumptions, Undecided, estimate
from bittrue.tensor import Quantization, TensorSpec, as_array

# What is not a Value becomes a constant, and None is an omitted input.
Input: TypeAlias = Value | ArrayLike | None

# Constants are dequantized and transposed, but a small file must not unfold into a huge graph.
_SPARE_BYTES, _GROWTH = 2**27, 16
# A folded result may be this much larger than its inputs.
_SPARE_ELEMENTS = 2**16


@dataclass(frozen=True)
class Emitted:
    op: str
    inputs: tuple[Stored | None, ...]
    outputs: tuple[Stored, ...]
    attributes: Mapping[str, Any]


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
        operator = built_in_operators()[op]
        values = (self._value(each) for each in inputs)
        operands = tuple(self.plain(each).stored if each else None for each in values)
        resolved = self.assumptions.resolved

        def infer() -> tuple[Call, list[Operand] | None]:
            call = checked_call(operator, operands, outputs, attributes, resolved)
            if not is_foldable(operator, call):
                # The planner prepares it again. Here, a refusal lets a converter try another way.
                with suppress(Undecided):
                    self.assumptions.attempt(lambda: _kernel(operator, call), keep=False)
                return call, None
            kernel = _kernel(operator, call.with_sizes(estimate))
            room = _SPARE_ELEMENTS + sum(estimate(each.size) for each in call.inputs)
            return call, fold(operator, call, kernel, room)

        call, known = self.assumptions.attempt(infer)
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
        return [Value.of(each) for each in results]

    @contextmanager
    def undone_if_unsupported(self) -> Iterator[None]:
        """Swallows the refusal, so that the caller can try another way."""
        count = len(self.nodes)
        try:
            yield
        except Unsupported:
            dropped = {each for node in self.nodes[count:] for each in node.outputs}
            del self.nodes[count:]
            self._arranged = {k: v for k, v in self._arranged.items() if v.stored not in dropped}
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


def _kernel(operator: Operator, call: Call) -> Kernel:
    datatypes = operator.datatypes(call)
    rule = ONNXRUNTIME.rules.get(call.op, {}).get(datatypes, Move())
    if type(rule) not in operator.kernels:
        raise Unsupported(f"there is no kernel for {spell_datatypes(datatypes)}")
    return operator.kernels[type(rule)](call, rule)


def _operand(role: str, x: Stored) -> Operand:
    label = f"{role} {x.label!r:.200}"
    return Operand(label, x.dtype, x.shape, x.quantization, x.data, role, symbolic=x.symbolic)


def checked_call(
    operator: Operator,
    inputs: Sequence[Stored | None],
    outputs: Sequence[TensorSpec],
    attributes: Mapping[str, Any],
    resolved: Callable[[int], int],
) -> Call:
    slots = operator.slots([each is not None for each in inputs])
    call = Call(
        operator.name,
        tuple(
            _operand(s.name, x).with_sizes(resolved)
            for s, x in zip(slots, filter(None, inputs), strict=True)
        ),
        tuple(
            Operand(slot.name, spec.dtype, (), spec.quantization, role=slot.name)
            for slot, spec in zip(operator.output_slots(len(outputs)), outputs, strict=True)
        ),
        operator.parse_attributes(attributes),
    )
    try:
        operator.check_types(call)
    except InvalidInput as error:
        # ONNX allows more datatypes than the neutral operators do.
        raise Unsupported(str(error)) from None
    return operator.infer(call, MODEL_LIMITS)
