"""One use of an operator, as shape rules, rounding rules and kernels see it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.sizes import is_fixed
from bittrue.tensor import Array, DType, Quantization, Shape


class NotKnown(Unsupported):
    """The values of the operand in this role were asked for before a run."""

    def __init__(self, message: str, role: str = "") -> None:
        super().__init__(message)
        self.role = role


@dataclass(frozen=True, eq=False)
class Operand:
    """An input or output. Asking for what it lacks raises an error that names it."""

    label: str
    dtype: DType
    shape: Shape
    quantization: Quantization | None = None
    data: Array | None = None
    # The name of the operator's slot that it fills.
    role: str = ""
    # It belongs to a graph, and is not one of the inputs that the caller supplies.
    is_inner: bool = False
    # In place of `data`, values that follow from the free sizes: ints and Dims, as objects.
    symbolic: Array | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def constant(self) -> Array:
        if (values := self.symbolic if self.data is None else self.data) is None:
            raise NotKnown(
                f"{self.label} must follow from constants and shapes, not from values", self.role
            )
        return values

    @property
    def is_known(self) -> bool:
        """Whether it follows from constants and shapes."""
        return self.data is not None or self.symbolic is not None

    def with_shape(self, shape: Shape) -> "Operand":
        """Several times as fast as `replace`, which shows in loading a large graph."""
        changed = object.__new__(Operand)
        vars(changed).update(vars(self), shape=shape)
        return changed

    def with_sizes(self, size_of: Callable[[int], int]) -> "Operand":
        """With `size_of(size)` for every symbolic size and value."""
        if self.symbolic is None:
            shape = self.shape
            return self if is_fixed(*shape) else self.with_shape(tuple(map(size_of, shape)))
        return self.holding(list(map(size_of, self.symbolic.flat)))

    def holding(self, values: Sequence[Any]) -> "Operand":
        """With these values in row-major order, which may be symbolic."""
        if is_fixed(*values):
            data = np.array(values).astype(self.dtype).reshape(self.shape)
            return replace(self, data=data, symbolic=None)
        return replace(self, data=None, symbolic=np.array(values, object).reshape(self.shape))

    @property
    def type_range(self) -> tuple[int, int]:
        info = np.iinfo(self.dtype)
        return int(info.min), int(info.max)

    @property
    def scale(self) -> np.float32:
        """The scale of a tensor that has just one."""
        return np.float32(self._per_tensor().scales[0])

    @property
    def zero_point(self) -> int:
        """The zero point of a tensor that has just one."""
        return self._per_tensor().zero_points[0]

    @property
    def scales(self) -> Array:
        """One float32 scale or one per channel, shaped to broadcast against the tensor."""
        return self._along_axis(np.array(self._quantized().scales, np.float32))

    @property
    def zero_points(self) -> Array:
        """The int32 zero points, shaped like `scales`."""
        return self._along_axis(np.array(self._quantized().zero_points, np.int32))

    def invalid(self, complaint: str) -> InvalidInput:
        return InvalidInput(f"{self.label} {complaint}")

    def require_rank(self, rank: int, layout: str) -> None:
        if len(self.shape) != rank:
            raise self.invalid(f"has shape {list(self.shape)}; it must have rank {rank} ({layout})")

    def _quantized(self) -> Quantization:
        if self.quantization is None:
            raise self.invalid(f"is {self.dtype} and needs a quantization (scale and zero point)")
        return self.quantization

    def _per_tensor(self) -> Quantization:
        quantization = self._quantized()
        if quantization.axis is not None:
            count = len(quantization.scales)
            raise Unsupported(f"{self.label} has {count} scales; this kernel takes one")
        return quantization

    def _along_axis(self, values: Array) -> Array:
        axis = self._quantized().axis
        if axis is None:
            return values.reshape(())
        trailing_axes = len(self.shape) - 1 - axis % len(self.shape)
        return values.reshape(-1, *[1] * trailing_axes)


@dataclass(frozen=True, eq=False)
class Call:
    """Omitted optional inputs are left out of `inputs`; `find` tells which are there."""

    op: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    # An instance of the operator's own attribute schema.
    attributes: Any

    @property
    def input(self) -> Operand:
        return self.inputs[0]

    @property
    def output(self) -> Operand:
        return self.outputs[0]

    @property
    def activation(self) -> str:
        return str(getattr(self.attributes, "activation", "NONE"))

    def find(self, role: str) -> Operand | None:
        return next((each for each in self.inputs if each.role == role), None)

    def with_sizes(self, size_of: Callable[[int], int]) -> "Call":
        inputs, outputs = (
            [x.with_sizes(size_of) for x in side] for side in (self.inputs, self.outputs)
        )
        return Call(self.op, tuple(inputs), tuple(outputs), self.attributes)

    def with_output_shapes(self, shapes: Sequence[Shape]) -> "Call":
        pairs = zip(self.outputs, shapes, strict=True)
        outputs = tuple(each.with_shape(shape) for each, shape in pairs)
        return Call(self.op, self.inputs, outputs, self.attributes)
