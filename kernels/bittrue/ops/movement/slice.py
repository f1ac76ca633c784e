"""Operators that read or replace a window of a tensor."""

from dataclasses import dataclass, replace

from pydantic import Field

from bittrue.arithmetic.rules import Move
from bittrue.call import Call
from bittrue.errors import InvalidInput, Unsupported
from bittrue.ops.attributes import Attributes, Integer
from bittrue.ops.examples import MATRIX, Example, codes, int8, plain
from bittrue.ops.index_operands import DATA, SAME_TYPE, always, require_shape
from bittrue.ops.movement.copying import Arrays, Copies, Copying, Viewing, box
from bittrue.ops.operator import ANY_TYPE, INDEXES, Operator, Slot
from bittrue.sizes import clamped_slice, maximum, minimum, provably
from bittrue.tensor import Array, Shape

_MASK_BITS = 31


class StridedSliceAttributes(Attributes):
    begin_mask: Integer = 0
    end_mask: Integer = 0
    ellipsis_mask: Integer = 0
    new_axis_mask: Integer = 0
    shrink_axis_mask: Integer = 0
    offset: bool = Field(False, description="`end` counts from `begin`")


class Slice(Viewing):
    steering = (1,)

    def view(self, call: Call, *inputs: Array) -> Array:
        _check_window(call, inputs[1].tolist(), call.output.shape)
        return box(inputs[0], inputs[1].tolist(), call.output.shape)


def _check_window(call: Call, corner: list[int], shape: Shape) -> None:
    for at, size, whole in zip(corner, shape, call.input.shape, strict=True):
        if not 0 <= at <= at + size <= whole:
            raise call.input.invalid(
                f"has shape {list(call.input.shape)}, which holds no slice of size "
                f"{call.inputs[2].constant.tolist()} at {corner}"
            )


def _sliced(call: Call) -> Shape:
    whole, begin, sizes = call.inputs
    for operand in (begin, sizes):
        require_shape(operand, (len(whole.shape),))
    shape = tuple(
        whole.shape[axis] - begin.constant.item(axis) if provably(size == -1) else size
        for axis, size in enumerate(sizes.constant.tolist())
    )
    _check_window(call, begin.constant.tolist() if begin.is_known else [0] * len(shape), shape)
    return shape


@dataclass(frozen=True)
class _Entry:
    """What one entry of StridedSlice's begin, end and strides does to an axis of `size`."""

    call: Call
    number: int
    size: int

    def has(self, mask: str) -> bool:
        return bool(getattr(self.call.attributes, f"{mask}_mask") >> self.number & 1)

    def value(self, position: int) -> int:
        """Read on demand, since an operand may be computed if it does not decide the shape."""
        value: int = self.call.inputs[position].constant.item(self.number)
        return value

    @property
    def stride(self) -> int:
        if stride := self.value(3):
            return stride
        raise self.call.inputs[3].invalid(f"has 0 as entry {self.number}; a stride must not be 0")

    @property
    def start(self) -> int:
        begin = None if self.has("begin") else self.value(1)
        return clamped_slice(slice(begin, None, self.stride), self.size)[0]

    @property
    def count(self) -> int:
        if self.call.attributes.offset:
            return len(range(0, self.value(2), self.stride))
        begin, end = (None if self.has(x) else self.value(n) for n, x in ((1, "begin"), (2, "end")))
        return clamped_slice(slice(begin, end, self.stride), self.size)[1]

    def positions(self) -> tuple[int, int, int]:
        """The first, their count, and the step."""
        start, stride = self.start, self.stride
        count = 1 if self.has("shrink_axis") else self.count
        last = start + (count - 1) * stride
        if any(provably(at < 0) or provably(at >= self.size) for at in (start, last)):
            raise self.call.input.invalid(
                f"has no positions {start} to {last} on an axis of size {self.size}, "
                f"which entry {self.number} of the slice takes"
            )
        return start, count, 1 if provably(count <= 1) else stride


def _entries(call: Call) -> list[_Entry | int | None]:
    """For each axis its entry, or its size if it is taken whole. None is a new axis."""
    begin, sizes = call.inputs[1], list(call.input.shape)
    begin.require_rank(1, "one entry per axis")
    if begin.size > _MASK_BITS:
        raise begin.invalid(f"has {begin.size} entries; at most {_MASK_BITS} fit")
    for operand in call.inputs[2:]:
        require_shape(operand, begin.shape)
    given = [_Entry(call, number, 0) for number in range(begin.size)]
    if sum(each.has("ellipsis") for each in given) > 1:
        mask = call.attributes.ellipsis_mask
        raise InvalidInput(f"attribute 'ellipsis_mask' is {mask}; only one bit may be set")
    named = sum(not each.has("ellipsis") and not each.has("new_axis") for each in given)
    if (unnamed := len(sizes) - named) < 0:
        raise call.input.invalid(f"has rank {len(sizes)}, but the slice names {named} axes")
    entries: list[_Entry | int | None] = []
    for each in given:
        if each.has("ellipsis"):
            # LiteRT lets it take an axis all the same, which shifts the entries after it.
            if not unnamed and each is not given[-1]:
                raise Unsupported("an ellipsis that stands for no axis must be the last entry")
            entries += [sizes.pop(0) for _ in range(unnamed)]
        else:
            entries.append(None if each.has("new_axis") else replace(each, size=sizes.pop(0)))
    return [*entries, *sizes]


class StridedSlice(Viewing):
    steering = (1,)

    def view(self, call: Call, *inputs: Array) -> Array:
        whole, begin, *others = call.inputs
        known = replace(call, inputs=(whole, replace(begin, data=inputs[1]), *others))
        axes = [each for each in _entries(known) if each is not None]
        parts = [x.positions() if isinstance(x, _Entry) else (0, x, 1) for x in axes]
        return box(inputs[0], *zip(*parts, strict=True)) if parts else inputs[0]


def _strided(call: Call) -> Shape:
    shape = []
    for each in _entries(call):
        if not isinstance(each, _Entry):
            shape.append(1 if each is None else each)
        elif each.stride and not each.has("shrink_axis"):
            shape.append(each.count)
    return tuple(shape)


def _moves_samples(call: Call) -> bool:
    first = next(iter(_entries(call)), None)
    if not isinstance(first, _Entry):
        return first is None
    return first.has("shrink_axis") or first.stride != 1 or first.count != first.size


class DynamicUpdateSlice(Copying):
    steering = (2,)

    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        whole, update, start = inputs
        axes = zip(start.tolist(), whole.shape, update.shape, strict=True)
        corner = [minimum(maximum(at, 0), size - part) for at, size, part in axes]
        return [(outputs[0], whole), (box(outputs[0], corner, update.shape), update)]


def _updated(call: Call) -> Shape:
    whole, update, start = call.inputs
    require_shape(start, (len(whole.shape),))
    update.require_rank(len(whole.shape), f"like {whole.label}")
    if any(part > size for part, size in zip(update.shape, whole.shape, strict=True)):
        raise update.invalid(f"has shape {list(update.shape)}; it must fit {list(whole.shape)}")
    return whole.shape


_BEGIN = Slot("begin", INDEXES)

OPERATORS = (
    Operator(
        "Slice",
        (DATA, _BEGIN, Slot("size", INDEXES)),
        SAME_TYPE,
        _sliced,
        {Move: Slice},
        keeps_quantization=True,
        mixes_samples=lambda call: call.input.shape[:1] != call.output.shape[:1],
    ),
    Operator(
        "StridedSlice",
        (DATA, _BEGIN, Slot("end", INDEXES), Slot("strides", INDEXES)),
        SAME_TYPE,
        _strided,
        {Move: StridedSlice},
        StridedSliceAttributes,
        keeps_quantization=True,
        mixes_samples=_moves_samples,
    ),
    Operator(
        "DynamicUpdateSlice",
        (DATA, Slot("update", ANY_TYPE, like_input=True), _BEGIN),
        SAME_TYPE,
        _updated,
        {Move: DynamicUpdateSlice},
        keeps_quantization=True,
        mixes_samples=always,
    ),
)

EXAMPLES = {
    "Slice": Example([MATRIX, plain([0, 1]), plain([-1, 2])], int8()),
    "StridedSlice": Example(
        [MATRIX, plain([1, 0]), plain([2, 3]), plain([1, 2])], int8(), {"shrink_axis_mask": 1}
    ),
    "DynamicUpdateSlice": Example([MATRIX, codes([[8, 9]]), plain([1, 1])], int8()),
}
