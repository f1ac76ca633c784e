"""Reads and checks the small integer operands that say where data goes."""

import numpy as np

from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput
from bittrue.limits import MAX_RANK
from bittrue.ops.operator import ANY_TYPE, Slot
from bittrue.tensor import Array, Shape

DATA = Slot("input", ANY_TYPE)
SAME_TYPE = Slot("output", ANY_TYPE, like_input=True)


def require_shape(operand: Operand, shape: Shape) -> None:
    if operand.shape != shape:
        raise operand.invalid(f"has shape {list(operand.shape)}; it must be {list(shape)}")


def require_least_rank(operand: Operand, rank: int) -> None:
    if len(operand.shape) < rank:
        raise operand.invalid(f"has shape {list(operand.shape)}; its rank must be {rank} or more")


def require_one_value(operand: Operand) -> None:
    if operand.size != 1:
        raise operand.invalid(f"has shape {list(operand.shape)}; it must hold one value")


def one_integer(operand: Operand) -> int:
    require_one_value(operand)
    value: int = operand.constant.item()
    return value


def axis_count(operand: Operand) -> int:
    """The length of a vector that has an entry for each of some axes."""
    operand.require_rank(1, "one entry per axis")
    if operand.size > MAX_RANK:
        raise operand.invalid(f"has {operand.size} entries; at most {MAX_RANK} fit")
    return operand.size


def sizes_in(operand: Operand, least: int = 0) -> Shape:
    axis_count(operand)
    sizes = operand.constant.tolist()
    if any(size < least for size in sizes):
        raise operand.invalid(f"is {sizes}; no entry may be below {least}")
    return tuple(sizes)


def margins_in(operand: Operand, axes: int) -> list[list[int]]:
    """An amount before and after each axis."""
    require_shape(operand, (axes, 2))
    pairs: list[list[int]] = (operand.constant.astype(object) + 0).tolist()
    if any(amount < 0 for pair in pairs for amount in pair):
        raise operand.invalid(f"is {pairs}; no amount may be negative")
    return pairs


def check_count(call: Call, attribute: str, count: int, what: str) -> None:
    """Files repeat the number of operands in an attribute."""
    stated = getattr(call.attributes, attribute)
    if stated not in (None, count):
        raise InvalidInput(f"attribute {attribute!r} is {stated}, but there are {count} {what}")


def check_coordinates(operand: Operand, coordinates: Array, sizes: Shape) -> None:
    """The last axis of `coordinates` has an index for each of the `sizes`."""
    for axis, size in enumerate(sizes):
        column = coordinates[..., axis]
        for index in (int(column.min()), int(column.max())) if column.size else ():
            if not 0 <= index < size:
                raise operand.invalid(f"holds the index {index}, for an axis of size {size}")


def flat_positions(operand: Operand, coordinates: Array, sizes: Shape) -> Array:
    """Checks the coordinates, and numbers them in row-major order."""
    check_coordinates(operand, coordinates, sizes)
    positions = np.zeros(coordinates.shape[:-1], np.int64)
    for axis, size in enumerate(sizes):
        positions = positions * size + coordinates[..., axis]
    return positions


def always(call: Call) -> bool:
    return True
