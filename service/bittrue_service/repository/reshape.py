"""Triton's `reshape`: clients see a tensor in one shape, and the model in another."""

import math
from dataclasses import dataclass

from bittrue.tensor import Shape


@dataclass(frozen=True)
class Reshape:
    """Both include any batch axis. The free sizes, -1, pair up in order."""

    dims: Shape
    shape: Shape

    def fits(self, signature: Shape) -> bool:
        return (
            math.prod(self.dims) == math.prod(self.shape)
            and self.dims.count(-1) == self.shape.count(-1)
            and min((*self.dims, *self.shape), default=0) >= -1
            and _matches(signature, self.shape)
        )

    def for_model(self, shape: Shape) -> Shape:
        return _converted(shape, self.dims, self.shape)

    def for_client(self, shape: Shape) -> Shape:
        return _converted(shape, self.shape, self.dims)


def _converted(shape: Shape, source: Shape, target: Shape) -> Shape:
    """A shape that does not match `source` stays as it is."""
    if not _matches(shape, source):
        return shape
    free = (size for size, stated in zip(shape, source, strict=True) if stated == -1)
    return tuple(next(free) if size == -1 else size for size in target)


def _matches(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(x == y or -1 in (x, y) for x, y in zip(a, b, strict=True))
