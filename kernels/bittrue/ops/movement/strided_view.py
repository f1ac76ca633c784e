"""A view of a tensor without its memory. It answers to numpy's ways of making views.

Unlike an array, it may have symbolic sizes.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bittrue.sizes import Undecided, clamped_slice, provably
from bittrue.tensor import DType, Shape


@dataclass(frozen=True, eq=False)
class StridedView:
    """`start` and `strides` count elements of the tensor that `base` names."""

    base: Hashable
    dtype: DType
    shape: Shape
    strides: Shape
    start: int = 0

    @classmethod
    def whole(cls, base: Hashable, shape: Shape, dtype: DType) -> "StridedView":
        return cls(base, dtype, shape, tuple(math.prod(shape[n + 1 :]) for n in range(len(shape))))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> "StridedView":  # noqa: N802
        return self.transpose(range(self.ndim)[::-1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "StridedView":
        parts = list(index) if isinstance(index, tuple) else [index]
        whole = [slice(None)] * (self.ndim - sum(x is not None and x is not ... for x in parts))
        at = next((n for n, part in enumerate(parts) if part is ...), len(parts))
        axes, kept, start = iter(zip(self.shape, self.strides, strict=True)), [], self.start
        for part in (*parts[:at], *whole, *parts[at + 1 :]):
            size, stride = (1, 0) if part is None else next(axes)
            if part is None or isinstance(part, slice):
                first, count = clamped_slice(part or slice(None), size)
                kept.append((count, stride * ((part and part.step) or 1)))
            else:
                first = part % size if part < 0 else part
            start += first * stride
        return replace(self._with_axes(kept), start=start)

    def box(
        self, corner: Sequence[int], shape: Sequence[int], steps: Sequence[int]
    ) -> "StridedView":
        """Unlike slices, it keeps symbolic sizes as they are given."""
        start = self.start + sum(map(operator.mul, corner, self.strides))
        strides = *map(operator.mul, steps, self.strides), *self.strides[len(shape) :]
        return replace(
            self, start=start, shape=(*shape, *self.shape[len(shape) :]), strides=strides
        )

    def transpose(self, *order: Any) -> "StridedView":
        axes = order[0] if len(order) == 1 and not isinstance(order[0], int) else order
        return self._with_axes([(self.shape[axis], self.strides[axis]) for axis in axes])

    def swapaxes(self, first: int, second: int) -> "StridedView":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def reshape(self, *shape: Any) -> "StridedView":
        """The sizes must agree. Only axes that are contiguous with each other can merge."""
        sizes = list(shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
        for axis, size in enumerate(sizes):
            if provably(size == -1):
                sizes[axis] = self.size // math.prod(sizes[:axis] + sizes[axis + 1 :])
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and provably(runs[-1][1] == size * stride):
                size *= runs.pop()[0]
            if not provably(size == 1):
                runs.append((size, stride))
        axes, (length, stride), done = [], runs.pop() if runs else (1, 1), 1
        for size in reversed(sizes):
            if runs and provably(done == length):
                (length, stride), done = runs.pop(), 1
            axes.append((size, stride * done))
            done *= size
        if runs:
            raise Undecided("its view cannot be reshaped without a copy")
        return self._with_axes(axes[::-1])

    def view(self, dtype: Any) -> "StridedView":
        """A whole tensor of one axis, as bytes."""
        assert self.ndim == 1 and np.dtype(dtype).itemsize == 1
        return self.whole(self.base, (self.nbytes,), np.dtype(dtype))

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return _FUNCTIONS[function](*args, **kwargs)

    def _with_axes(self, axes: Sequence[tuple[int, int]]) -> "StridedView":
        return replace(self, shape=tuple(x for x, _ in axes), strides=tuple(x for _, x in axes))


def _broadcast_to(view: StridedView, shape: Sequence[int] | int) -> StridedView:
    shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    own = (0 if provably(n == 1) else x for n, x in zip(view.shape, view.strides, strict=True))
    return replace(view, shape=shape, strides=(*[0] * (len(shape) - view.ndim), *own))


def _flip(view: StridedView, axes: Sequence[int] | int) -> StridedView:
    flipped = [axes] if isinstance(axes, int) else axes
    return view[tuple(slice(None, None, -1 if n in flipped else 1) for n in range(view.ndim))]


def _expand_dims(view: StridedView, axes: Sequence[int]) -> StridedView:
    return view[tuple(None if n in axes else slice(None) for n in range(view.ndim + len(axes)))]


def _move_axis(view: StridedView, source: int, target: int) -> StridedView:
    order = list(range(view.ndim))
    order.insert(target % view.ndim, order.pop(source))
    return view.transpose(order)


_FUNCTIONS: dict[Any, Callable[..., StridedView]] = {
    np.broadcast_to: _broadcast_to,
    np.flip: _flip,
    np.moveaxis: _move_axis,
    np.expand_dims: _expand_dims,
    np.atleast_1d: lambda view: view if view.ndim else view[None],
}
