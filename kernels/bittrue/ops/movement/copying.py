"""The base of the operators that only copy between views of their operands."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

from bittrue.arithmetic.rules import Formula, Rule
from bittrue.call import Call
from bittrue.ops.movement.strided_view import StridedView
from bittrue.ops.slicing import BYTES_PER_ELEMENT, operand_elements
from bittrue.registry import Task
from bittrue.tensor import Array

Arrays: TypeAlias = Sequence[Array]
Copies: TypeAlias = Iterable[tuple[Array, Array]]


class Copying(ABC):
    """An operator is a list of assignments `target[...] = source`, made in order.

    The reference backend makes them. The native one reads the views' offsets and strides, and
    writes loops.
    """

    # The inputs whose values `copies` reads, besides those that it takes from the call.
    steering: tuple[int, ...] = ()
    # What to apply to a source on the way, by the number of its copy.
    formulas: Mapping[int, Formula] = {}

    def __init__(self, call: Call, rule: Rule) -> None:  # noqa: B027
        """Checks the call's quantization, and derives constants from the rule."""

    def resize(self, call: Call) -> Task:
        return _Assignments(self, call)

    @abstractmethod
    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        """Pairs of a target and a source that broadcasts to it.

        Both are views of operands, never copies of them, but a source may be a constant scalar.
        """


class Viewing(Copying):
    """The output holds the elements of one view of the first input, in row-major order."""

    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        source = self.view(call, *inputs)
        return [(outputs[0].reshape(source.shape), source)]

    @abstractmethod
    def view(self, call: Call, *inputs: Array) -> Array: ...


@dataclass(frozen=True)
class _Assignments:
    kernel: Copying
    call: Call
    parts: int = 1

    @property
    def working_bytes(self) -> int:
        """Plain copies allocate nothing, but numpy may buffer one that might overlap."""
        call, kernel = self.call, self.kernel
        if kernel.formulas or kernel.steering:
            converted = operand_elements(call) if kernel.formulas else 0
            steering = sum(x.size for n, x in enumerate(call.inputs) if n in kernel.steering)
            return BYTES_PER_ELEMENT * (converted + steering) + call.output.nbytes
        return call.output.nbytes

    def run(self, inputs: Arrays, outputs: Arrays, parts: range) -> None:
        if any(output.size for output in outputs):
            formulas = self.kernel.formulas
            copies = self.kernel.copies(self.call, inputs, outputs)
            for number, (target, source) in enumerate(copies):
                target[...] = formulas[number](source) if number in formulas else source


def view_of(array: Array, parts: Iterable[int | slice]) -> Array:
    """Indexes the leading axes. The ellipsis keeps a result of rank 0 from being a copy."""
    index: Any = (*parts, ...)
    view: Array = array[index]
    return view


def along(array: Array, axis: int, part: int | slice) -> Array:
    """`array[:, :, part]`, on any axis."""
    return view_of(array, [*[slice(None)] * axis, part])


def box(
    array: Array, corner: Sequence[int], shape: Sequence[int], steps: Sequence[int] | None = None
) -> Array:
    """Of the leading axes. It must lie inside the array."""
    view: Any = array
    steps = steps or [1] * len(shape)
    if isinstance(view, StridedView):
        return cast(Array, view.box(corner, shape, steps))
    ends = (at + size * step for at, size, step in zip(corner, shape, steps, strict=True))
    return view_of(array, map(slice, corner, (end if end >= 0 else None for end in ends), steps))
