"""Formulas on values that are not quantized values: floats, and integers that wrap around."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from bittrue.arithmetic.activation import FLOAT_LIMITS, limited
from bittrue.arithmetic.rounding import round_away
from bittrue.arithmetic.rules import Check, Elementwise, Formula
from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput
from bittrue.tensor import Array, DType


def rule(function: Callable[..., Array], tolerance: float = 0.0) -> Elementwise:
    return Elementwise(lambda _call: Formula(function), tolerance=tolerance)


def activated(function: Callable[[Array, Array], Array]) -> Elementwise:
    """Followed by the fused activation, whose limits are finite even if there is none."""

    def derive(call: Call) -> Formula:
        low, high = _finite_limits(call.output.dtype, call.activation)
        return Formula(lambda a, b: limited(function(a, b), low, high))

    return Elementwise(derive)


def _finite_limits(dtype: DType, activation: str) -> tuple[Array, Array]:
    info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    low, high = FLOAT_LIMITS[activation]
    lowest = np.array(info.min if low == -np.inf else low, dtype)
    return lowest, np.array(info.max if high == np.inf else high, dtype)


def refuse_any(operand: Operand, values: Array, is_wrong: Array, why: str) -> None:
    if is_wrong.any():
        place = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
        raise operand.invalid(f"holds {values[place]} at {list(map(int, place))}; {why}")


DIVISOR_CHECK = Check(1, lambda _, values: values == 0, "division by zero has no result")
EXPONENT_CHECK = Check(1, lambda _, values: values < 0, "an integer exponent must not be negative")


def truncated_quotient(a: Array, b: Array) -> Array:
    """For integers of up to 32 bits, which float64 divides exactly enough. It never traps."""
    return (a.astype(np.float64) / b.astype(np.float64)).astype(np.int64).astype(a.dtype)


def floored_quotient(a: Array, b: Array) -> Array:
    whole: Array = np.floor(a.astype(np.float64) / b.astype(np.float64))
    return whole if a.dtype.kind == "f" else whole.astype(np.int64).astype(a.dtype)


def float_remainder(a: Array, b: Array) -> Array:
    """It has the sign of `b`, except that a zero keeps the sign of `a`."""
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((b < 0) != (rest < 0)), rest + b, rest)


def power(call: Call) -> Formula:
    """One exponent for a whole tensor, if it is close to a positive integer, multiplies."""
    source, exponents = call.inputs
    if exponents.size != 1 or exponents.shape == source.shape:
        return Formula(power_in_float64)

    def raised(base: Array, exponent: Array) -> Array:
        distinct = np.unique(exponent if exponents.data is None else exponents.data).tolist()
        if len(distinct) == 1 and 0.5 < distinct[0] < 2**31:
            whole = round(distinct[0])
            if abs(distinct[0] - whole) < 1e-5:
                return _power_by_squaring(base, whole)
        return power_in_float64(base, exponent)

    return Formula(raised)


def power_in_float64(base: Array, exponent: Array) -> Array:
    """An integer that does not fit becomes the lowest int32, as on x86-64."""
    result: Array = np.power(base.astype(np.float64), exponent.astype(np.float64))
    if base.dtype.kind != "f":
        result = np.where(np.abs(result) < 2.0**31, np.rint(result), -(2.0**31))
    return result.astype(base.dtype)


def _power_by_squaring(base: Array, exponent: int) -> Array:
    result, limits = base, _finite_limits(base.dtype, "NONE")
    for bit in f"{exponent:b}"[1:]:
        result = limited(result * result, *limits)
        if bit == "1":
            result = limited(result * base, *limits)
    return result


def total(*terms: Array) -> Array:
    low, high = _finite_limits(terms[0].dtype, "NONE")
    return reduce(lambda partial, term: limited(partial + term, low, high), terms)


def larger(a: Array, b: Array) -> Array:
    return np.where(a > b, a, b)


def smaller(a: Array, b: Array) -> Array:
    return np.where(a < b, a, b)


def square(value: Array) -> Array:
    squared: Array = value * value
    return squared


def sign(value: Array) -> Array:
    """NaN stays NaN, and -0.0 gives 0.0."""
    return np.where(value > 0, 1, np.where(value < 0, -1, value + 0))


def nearest_even(value: Array) -> Array:
    """A negative number that rounds up to zero gives 0.0, not -0.0."""
    return np.where(value == 0, value, np.rint(value) + 0)


def shifted_right(value: Array, bits: Array) -> Array:
    shifted: Array = value >> np.clip(bits, 0, 8 * value.dtype.itemsize - 1)
    return shifted


def cast(call: Call) -> Formula:
    """Floats are truncated and saturate, with NaN as the highest value. Integers wrap around."""
    source, target = call.input.dtype, call.output.dtype
    if target == np.float16:
        return Formula(lambda value: value.astype(np.float32).astype(target))
    if source.kind != "f" or target.kind not in "iu":
        return Formula(lambda value: value.astype(target))
    low, high = call.output.type_range

    def saturating(value: Array) -> Array:
        floats = value.astype(np.promote_types(source, np.float32))
        fits = (floats >= float(low)) & (floats < float(high + 1))
        limit = np.where(floats < 0, target.type(low), target.type(high))
        return np.where(fits, np.where(fits, floats, 0).astype(target), limit)

    return Formula(saturating)


def fake_quant(call: Call) -> Formula:
    """Rounds to a grid that is moved so that zero is on it."""
    low, high = np.float32(call.attributes.min), np.float32(call.attributes.max)
    steps = 2**call.attributes.num_bits - 1
    with np.errstate(all="ignore"):
        step = (high - low) / steps
        if not 0 < 1 / step < np.inf:
            raise InvalidInput(
                f"attributes min and max are {low:g} and {high:g}; min must be below max, by an "
                "amount that float32 can divide into steps"
            )
        zero = round_away(np.clip(0 - low / step, 0, steps))
        first, last, inverse = (0 - zero) * step, (steps - zero) * step, 1 / step

    def on_grid(value: Array) -> Array:
        inside = smaller(larger(value, first), last)
        result: Array = round_away((inside - first) * inverse) * step + first
        return result

    return Formula(on_grid)
