"""The tensors of a graph that is being built, and the file's tensors as views of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from bittrue.errors import InvalidInput, Unsupported
from bittrue.tensor import Array, DType, Quantization, Shape

Order: TypeAlias = tuple[int, ...]


@dataclass(eq=False)
class Stored:
    """`shape` and `symbolic` are in terms of the free sizes."""

    label: str
    dtype: DType
    shape: Shape
    quantization: Quantization | None = None
    data: Array | None = None
    # Its shape or its known data may change with a free size.
    is_free: bool = False
    symbolic: Array | None = None
    # The float32 tensor that this float16 one is rounded from, and whether the file asks for that.
    unrounded: "Stored | None" = None
    is_cast: bool = False

    @property
    def is_known(self) -> bool:
        """Whether its values follow from constants and sizes."""
        return self.data is not None or self.symbolic is not None

    @property
    def is_constant(self) -> bool:
        return self.data is not None and not self.is_free


@dataclass(frozen=True)
class Value:
    """Axis `k` of what is stored is axis `order[k]` of the value, so transposing costs nothing."""

    stored: Stored
    order: Order

    @classmethod
    def of(cls, stored: Stored) -> "Value":
        return cls(stored, plain_order(len(stored.shape)))

    @property
    def dtype(self) -> DType:
        return self.stored.dtype

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def places(self) -> Order:
        """Where each axis is stored."""
        return tuple(self.order.index(axis) for axis in range(self.rank))

    @property
    def shape(self) -> Shape:
        return tuple(self.stored.shape[place] for place in self.places)

    @property
    def is_plain(self) -> bool:
        return self.order == plain_order(self.rank)

    @property
    def is_constant(self) -> bool:
        return self.stored.is_constant

    @property
    def constant(self) -> Array:
        if self.stored.data is None or self.stored.is_free:
            raise Unsupported(f"{self.stored.label!r:.200} must be a constant")
        return self.stored.data.transpose(self.places)

    @property
    def as_stored(self) -> "Value":
        return Value.of(self.stored)

    def standing_for(self, order: Sequence[int]) -> "Value":
        """The value whose axes, put in `order`, give this one."""
        return Value(self.stored, tuple(order[axis] for axis in self.order))

    def transposed(self, permutation: Sequence[int]) -> "Value":
        if sorted(permutation) != list(range(self.rank)):
            raise InvalidInput(f"{list(permutation)!s:.80} does not permute {self.rank} axes")
        return self.standing_for([permutation.index(axis) for axis in range(self.rank)])

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise InvalidInput(
                f"{self.stored.label!r:.200} has rank {self.rank}, so it has no axis {axis}"
            )
        return axis % self.rank

    def place(self, axis: int) -> int:
        return self.places[self.axis(axis)]


def plain_order(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return 0, *range(2, rank), 1


def ending_in(value: Value, axis: int) -> Order:
    """The value's own order, with one axis moved to the end."""
    last = value.axis(axis)
    return *(each for each in value.order if each != last), last
