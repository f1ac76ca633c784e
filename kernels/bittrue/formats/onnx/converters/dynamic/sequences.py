"""Sequences of tensors. They exist only while a file is read, as lists or as cuts of a tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.indexing import joined, sliced
from bittrue.formats.onnx.converters.shapes import squeezed, unsqueezed
from bittrue.formats.onnx.nesting import one_value
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Stored, Value
from bittrue.sizes import provably

# Each costs nodes.
_MOST_ITEMS = 1024


@dataclass(frozen=True)
class _Sequence(Value):
    """`item` takes a position that counts from the start."""

    length: Value
    item: Callable[[Builder, Value], Value]

    @property
    def as_stored(self) -> NoReturn:
        raise Unsupported(
            f"{self.stored.label!r:.200} is a sequence; one can leave a Loop only to be joined, "
            "and cannot leave an If or the model"
        )


def _sequence(builder: Builder, length: Value, item: Callable[[Builder, Value], Value]) -> Value:
    return _Sequence(Stored(builder.label, np.dtype(np.int64), ()), (), length, item)


def _listed(builder: Builder, items: Sequence[Value]) -> Value:
    def item(inner: Builder, at: Value) -> Value:
        if at.is_constant:
            return items[int(at.constant)]
        if not items:
            raise InvalidInput("the sequence is empty")
        return inner.emit("Gather", inner.emit("Pack", *items), at)

    return _sequence(builder, builder.constant(len(items), np.int64), item)


def _given(inputs: Inputs) -> _Sequence:
    if not isinstance(first := inputs[0], _Sequence):
        raise InvalidInput(f"{first.stored.label!r:.200} must be a sequence")
    return first


def _items(builder: Builder, inputs: Inputs) -> list[Value]:
    sequence = _given(inputs)
    if (length := sequence.length.stored.data) is None or length > _MOST_ITEMS:
        raise Unsupported(f"the sequence must have a fixed length, of at most {_MOST_ITEMS:,}")
    return [sequence.item(builder, builder.constant(at, np.int64)) for at in range(int(length))]


def _common_size(builder: Builder, sizes: Value, total: int) -> int | None:
    """That of every piece, if it is small and known at load. Later shapes may then rely on it."""
    writer = builder.writers.get(sizes.stored)
    source = writer.inputs[0] if writer and writer.op == "BroadcastTo" else sizes.stored
    if not source or source.data is None or len(distinct := np.unique(source.data)) != 1:
        return None
    size = int(distinct[0])
    is_even = 0 < size <= _MOST_ITEMS and (sizes.rank or provably(total % size == 0))
    return size if is_even else None


def _split(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    whole, axis = inputs[0], inputs[0].axis(node.integer("axis", 0))
    dropped = [] if node.integer("keepdims", 1) or inputs.get(1) else [axis]
    size = builder.sizes(whole, axis)
    sizes = builder.cast(inputs.get(1) or builder.constant(1), np.int64)
    step = _common_size(builder, sizes, whole.shape[axis])
    if sizes.rank:
        ends, length = builder.emit("Cumsum", sizes, np.int32(0)), builder.sizes(sizes, 0)
    else:
        padded = builder.elementwise("Add", size, builder.elementwise("Sub", sizes, 1))
        length = builder.elementwise("FloorDiv", padded, sizes)

    def item(inner: Builder, at: Value) -> Value:
        apply, at = inner.elementwise, inner.with_rank(at, 1)
        if step:
            places = apply("Add", apply("Mul", at, step), inner.integers(range(step)))
            return squeezed(inner, inner.emit("Gather", whole, places, axis=axis), dropped)
        count = inner.emit("Gather", sizes, at) if sizes.rank else sizes
        end = (
            inner.emit("Gather", ends, at)
            if sizes.rank
            else apply("Mul", apply("Add", at, 1), count)
        )
        return sliced(inner, whole, [axis], apply("Sub", end, count), end, inner.integers([1]))

    return _sequence(builder, length, item)


def _at(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    sequence, apply = _given(inputs), builder.elementwise
    at = one_value(builder, builder.cast(inputs[1], np.int64), np.int64)
    if at.is_constant:
        at = apply("Add", at, sequence.length) if at.constant < 0 else at
    else:
        is_negative = apply("Less", at, 0, dtype=bool)
        at = apply("SelectV2", is_negative, apply("Add", at, sequence.length), at)
    length = sequence.length.stored.data
    if at.is_constant and not 0 <= at.constant < (np.inf if length is None else length):
        raise InvalidInput(f"the sequence has no position {inputs[1].constant}")
    return sequence.item(builder, at)


def _insert(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    items = _items(builder, inputs)
    items.insert(inputs[2].constant.item() if inputs.get(2) else len(items), inputs[1])
    return _listed(builder, items)


def _erase(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    items = _items(builder, inputs)
    del items[inputs[1].constant.item() if inputs.get(1) else -1]
    return _listed(builder, items)


def _concat(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    items, axis = _items(builder, inputs), node.integer("axis")
    added = [axis] * node.integer("new_axis", 0)
    return joined(builder, [unsqueezed(builder, each, added) for each in items], axis)


def _empty(builder: Builder, node: SourceNode, _inputs: Inputs) -> Value:
    # Its items will have their own.
    node.integer("dtype", 0)
    return _listed(builder, [])


CONVERTERS: Converters = {
    "SequenceEmpty": _empty,
    "SequenceConstruct": lambda b, _node, x: _listed(b, x.all()),
    "SplitToSequence": _split,
    "SequenceAt": _at,
    "SequenceLength": lambda _b, _node, x: _given(x).length,
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "ConcatFromSequence": _concat,
}
