"""Multipliers, shifts and limits that a caller gives in place of scales and a fused activation."""

from collections.abc import Callable, Sequence

import numpy as np

from bittrue.arithmetic.rescale import SplitRatio
from bittrue.call import Call
from bittrue.errors import InvalidInput
from bittrue.tensor import Array


def has_multiplier(call: Call) -> bool:
    return getattr(call.attributes, "multiplier", None) is not None


def given(call: Call, name: str, default: int) -> int:
    value: int | None = getattr(call.attributes, name, None)
    return default if value is None else value


def channel_ratios(call: Call, derive: Callable[[], Array]) -> Array:
    """One ratio, or one for each output channel."""
    if not has_multiplier(call):
        return derive()
    channels = call.output.shape[-1]
    multiplier, shift = _lists(call, {1, channels}, f"one, or one per channel ({channels})")
    return SplitRatio.of(*np.broadcast_arrays(multiplier, shift))


def named_ratios(
    call: Call, names: Sequence[str], derive: Callable[[], Sequence[Array]]
) -> tuple[Array, ...]:
    """One ratio for each of an operator's rescales."""
    if not has_multiplier(call):
        return tuple(map(np.asanyarray, derive()))
    lists = _lists(call, {len(names)}, f"{len(names)}, for {', '.join(names)}")
    return tuple(SplitRatio.of(*map(np.asarray, pair)) for pair in zip(*lists, strict=True))


def given_limits(call: Call, low: int, high: int) -> tuple[int, int]:
    """`activation_min` and `activation_max` where they are given, and else these."""
    limits = given(call, "activation_min", low), given(call, "activation_max", high)
    lowest, highest = call.output.type_range
    if not lowest <= limits[0] <= limits[1] <= highest:
        raise InvalidInput(
            f"activation_min and activation_max are {limits[0]} and {limits[1]}; for "
            f"{call.output.dtype} they must lie in that order within {lowest} to {highest}"
        )
    return limits


def _lists(call: Call, counts: set[int], wanted: str) -> tuple[Array, Array]:
    multiplier, shift = (
        np.array(each, np.int64, ndmin=1)
        for each in (call.attributes.multiplier, call.attributes.shift)
    )
    for name, values in (("multiplier", multiplier), ("shift", shift)):
        if values.size not in counts:
            raise InvalidInput(f"attribute {name!r} has {values.size} values; it takes {wanted}")
    return multiplier, shift
