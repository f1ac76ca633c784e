"""Operators that join tensors along an axis, or part them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic import Field

from bittrue.arithmetic.movement.rules import Join
from bittrue.arithmetic.rules import Move
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.ops.attributes import Attributes, Count, Integer
from bittrue.ops.examples import MATRIX, Example, int8, plain
from bittrue.ops.index_operands import DATA, SAME_TYPE, check_count, one_integer, require_shape
from bittrue.ops.movement.copying import Arrays, Copies, Copying, along
from bittrue.ops.movement.reshape import new_axis, with_axis
from bittrue.ops.operator import INDEXES, Operator, Slot, resolve_axis
from bittrue.sizes import provably
from bittrue.tensor import Array, Shape


class ConcatenationAttributes(Attributes):
    axis: Integer = 0


class PackAttributes(ConcatenationAttributes):
    values_count: Count | None = Field(None, description="If given, the number of inputs")


class UnpackAttributes(ConcatenationAttributes):
    num: Count | None = Field(None, description="If given, the number of outputs")


class SplitAttributes(Attributes):
    num_splits: Count | None = Field(None, description="If given, the number of outputs")


def _parts(whole: Array, axis: int, pieces: Arrays) -> Iterator[Array]:
    """The places of the pieces in the whole."""
    start = 0
    for piece in pieces:
        # Scalars are concatenated as vectors of one element.
        size = piece.shape[axis] if piece.ndim else 1
        yield along(whole, axis, slice(start, start + size))
        start += size


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return *shape[:axis], size, *shape[axis + 1 :]


class _Joining(Copying):
    def __init__(self, call: Call, rule: Move | Join) -> None:
        self.formulas = formulas = {}
        for position, operand in enumerate(call.inputs):
            if operand.dtype.kind not in "iu" or operand.quantization == call.output.quantization:
                continue
            if not isinstance(rule, Join):
                raise Unsupported(
                    f"{operand.label} is quantized unlike {call.output.label}, "
                    f"and {call.op} does not rescale"
                )
            if rule.derive:
                formulas[position] = rule.derive(operand, call.output)


class Concatenation(_Joining):
    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        places = _parts(outputs[0], call.attributes.axis % outputs[0].ndim, inputs)
        return zip(places, inputs, strict=True)


def _concatenated(call: Call) -> Shape:
    if call.attributes.axis == 0 and not any(operand.shape for operand in call.inputs):
        return (len(call.inputs),)
    axis, first = resolve_axis(call.attributes.axis, call.input), call.input.shape
    for operand in call.inputs:
        shape = operand.shape
        if len(shape) != len(first) or _resized(shape, axis, first[axis]) != first:
            raise operand.invalid(
                f"has shape {list(shape)}; off axis {axis} it must match {list(first)}"
            )
    return _resized(first, axis, sum(operand.shape[axis] for operand in call.inputs))


class Pack(_Joining):
    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        axis = new_axis(call.attributes.axis, call)
        return ((along(outputs[0], axis, n), piece) for n, piece in enumerate(inputs))


def _packed(call: Call) -> Shape:
    check_count(call, "values_count", len(call.inputs), "inputs")
    for operand in call.inputs:
        require_shape(operand, call.input.shape)
    return with_axis(call, call.attributes.axis, len(call.inputs))


class Unpack(Copying):
    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        axis = resolve_axis(call.attributes.axis, call.input)
        return ((piece, along(inputs[0], axis, n)) for n, piece in enumerate(outputs))


def _unpacked(call: Call) -> list[Shape]:
    shape, count = call.input.shape, len(call.outputs)
    check_count(call, "num", count, "outputs")
    axis = resolve_axis(call.attributes.axis, call.input)
    if shape[axis] != count:
        raise call.input.invalid(
            f"has shape {list(shape)}; axis {axis} must have size {count}, one per output"
        )
    return [shape[:axis] + shape[axis + 1 :]] * count


def _split_operand(call: Call) -> tuple[Operand, int]:
    """What is split, and on which axis."""
    by_role = {operand.role: operand for operand in call.inputs}
    return by_role["input"], resolve_axis(one_integer(by_role["axis"]), by_role["input"])


class Split(Copying):
    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        whole, axis = _split_operand(call)
        places = _parts(inputs[call.inputs.index(whole)], axis, outputs)
        return zip(outputs, places, strict=True)


def _split(call: Call) -> list[Shape]:
    (whole, axis), count = _split_operand(call), len(call.outputs)
    check_count(call, "num_splits", count, "outputs")
    total = whole.shape[axis]
    sizes: Sequence[int] = [total // count] * count
    if given := call.find("sizes"):
        require_shape(given, (count,))
        sizes = given.constant.tolist()
        if sum(provably(size == -1) for size in sizes) == 1:
            rest = total - sum(sizes) - 1
            sizes = [rest if provably(size == -1) else size for size in sizes]
    if any(size < 0 for size in sizes) or sum(sizes) != total:
        parts = f"the sizes {given.constant.tolist()!s:.200}" if given else f"{count} equal parts"
        raise whole.invalid(f"has size {total} on axis {axis}, which does not split into {parts}")
    return [_resized(whole.shape, axis, size) for size in sizes]


_PIECES_IN = replace(DATA, repeated=True, like_input=True)
_PIECES_OUT = replace(SAME_TYPE, repeated=True)
_AXIS = Slot("axis", INDEXES)

OPERATORS = (
    Operator(
        "Concatenation",
        (_PIECES_IN,),
        SAME_TYPE,
        _concatenated,
        {Move: Concatenation, Join: Concatenation},
        ConcatenationAttributes,
        keeps_quantization=True,
        mixes_samples=lambda call: call.input.shape[:1] != call.output.shape[:1],
    ),
    Operator(
        "Pack",
        (_PIECES_IN,),
        SAME_TYPE,
        _packed,
        {Move: Pack},
        PackAttributes,
        keeps_quantization=True,
    ),
    Operator(
        "Unpack",
        (DATA,),
        _PIECES_OUT,
        _unpacked,
        {Move: Unpack},
        UnpackAttributes,
        keeps_quantization=True,
    ),
    Operator(
        "Split",
        (_AXIS, DATA),
        _PIECES_OUT,
        _split,
        {Move: Split},
        SplitAttributes,
        keyed_inputs=2,
        main_input=1,
        keeps_quantization=True,
        mixes_samples=lambda call: _split_operand(call)[1] == 0,
    ),
    Operator(
        "SplitV",
        (DATA, Slot("sizes", INDEXES), _AXIS),
        _PIECES_OUT,
        _split,
        {Move: Split},
        SplitAttributes,
        keeps_quantization=True,
        mixes_samples=lambda call: _split_operand(call)[1] == 0,
    ),
)

EXAMPLES = {
    "Concatenation": Example([MATRIX, MATRIX], int8(), {"axis": 1}),
    "Pack": Example([MATRIX, MATRIX], int8(), {"axis": 1}),
    "Unpack": Example([MATRIX], [int8(), int8()], {"axis": 0}),
    "Split": Example([plain(0), MATRIX], [int8(), int8()]),
    "SplitV": Example([MATRIX, plain([1, -1]), plain(1)], [int8(), int8()]),
}
