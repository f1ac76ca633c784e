"""ONNX Runtime's float32 functions and softmax, as it computes them on a CPU with AVX2."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from bittrue.arithmetic.rounding import clamp, fused_multiply_add
from bittrue.arithmetic.rules import Elementwise, Formula, Rule
from bittrue.call import Call
from bittrue.tensor import Array

Fma: TypeAlias = Callable[[Array, Array, Array], Array]

SOFTMAX_LANES = 8
_MINUS_LN2_IN_TWO_PARTS = (-6.93145752e-1, -1.42860677e-6)
# Adding it leaves a whole number, which can then be read from the low bits.
ROUNDER = 1.5 * 2**23
# Here the power of two has run out of exponent, and is zero.
_LOWEST_POWER = -88.3762626647949
_SOFTMAX_EXP = (1.37805939e-3, 8.37312452e-3, 4.16695364e-2, 1.66664720e-1, 4.99999851e-1, 1.0, 1.0)
_TANH_REACH = 9
TANH_ABOVE = (
    *(-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08),
    *(1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03),
)
TANH_BELOW = (
    1.19825839466702e-06,
    1.18534705686654e-04,
    2.2684346324390e-03,
    4.89352518554385e-03,
)


@dataclass(frozen=True)
class FmaFunction(Elementwise):
    """Its formula takes float32 values, and optionally the FMA to use."""

    @classmethod
    def of(cls, function: Callable[..., Array]) -> "FmaFunction":
        return cls(lambda _call: Formula(function))


@dataclass(frozen=True)
class FmaSoftmax(Rule):
    """Follows `softmax` below."""


def polynomial(coefficients: Sequence[float], at: Array, fma: Fma) -> Array:
    """Highest power first."""
    acc = np.full_like(at, coefficients[0])
    for coefficient in coefficients[1:]:
        acc = fma(acc, at, np.full_like(at, coefficient))
    return acc


def exponential(coefficients: Sequence[float], power: Array, fma: Fma) -> Array:
    """The nearest power of two, times a polynomial in what that leaves of `power`."""
    rounded = fma(power, np.full_like(power, np.log2(np.e)), np.full_like(power, ROUNDER))
    whole, rest = rounded - ROUNDER, power
    for part in _MINUS_LN2_IN_TWO_PARTS:
        rest = fma(whole, np.full_like(power, part), rest)
    power_of_two = ((rounded.view(np.int32) + 127) << 23).view(np.float32)
    result: Array = polynomial(coefficients, rest, fma) * power_of_two
    return result


def tanh(value: Array, fma: Fma = fused_multiply_add) -> Array:
    x = clamp(value, -_TANH_REACH, _TANH_REACH)
    result: Array = polynomial(TANH_ABOVE, x * x, fma) * x / polynomial(TANH_BELOW, x * x, fma)
    return result


def softmax_power(value: Array, largest: Array, beta: float) -> Array:
    power: Array = value - largest
    return power if beta == 1 else power * np.float32(beta)


def softmax_term(power: Array, fma: Fma = fused_multiply_add) -> Array:
    """The exponential of what is not above zero."""
    return exponential(_SOFTMAX_EXP, np.where(power < _LOWEST_POWER, _LOWEST_POWER, power), fma)


def softmax_factor(lanes: Sequence[Array]) -> Array:
    """The reciprocal of the lanes' sum, in which neighbours are added first."""
    while len(lanes) > 1:
        lanes = [even + odd for even, odd in zip(lanes[::2], lanes[1::2], strict=True)]
    factor: Array = 1 / lanes[0]
    return factor


def softmax(rows: Array, beta: float) -> Array:
    """Each of eight lanes sums every eighth term of a row."""
    terms = softmax_term(softmax_power(rows, rows.max(-1, keepdims=True), beta))
    vectors, rest = divmod(rows.shape[-1], SOFTMAX_LANES)
    whole = terms[..., : vectors * SOFTMAX_LANES].reshape(*rows.shape[:-1], vectors, SOFTMAX_LANES)
    # Along an outer axis, numpy adds from the first to the last.
    lanes = np.ascontiguousarray(np.moveaxis(whole, -2, 0)).sum(0)
    lanes[..., :rest] += terms[..., vectors * SOFTMAX_LANES :]
    terms *= softmax_factor(np.split(lanes, SOFTMAX_LANES, -1))
    return terms


_LIMIT, _SPLIT = 3.925, 0.921875
# Highest power first. Below the split, erf(x) = x + x * near(x^2).
_NEAR = (
    *(-5.99104969e-4, 4.99339588e-3, -2.67667342e-2),
    *(1.12818025e-1, -3.76124859e-1, 1.28379151e-1),
)
# Above it, erf(x) = 1 - exp(-(x + x * far(x))).
_FAR = (
    *(1.72948930e-5, -3.83208680e-4, 3.88393435e-3, -2.42545605e-2),
    *(1.06777847e-1, 6.34846687e-1, 1.28717512e-1),
)
_EXP = (1.38319808e-3, 8.37550033e-3, 4.16689515e-2, 1.66664466e-1, 4.99999851e-1, 1.0, 1.0)


def erf(value: Array, fma: Fma = fused_multiply_add) -> Array:
    """Generated code passes the CPU's own instruction as `fma`."""
    x = np.abs(value)
    x = np.where(x > _LIMIT, _LIMIT, x)
    near = fma(polynomial(_NEAR, x * x, fma), x, x)
    far = 1 - exponential(_EXP, -fma(polynomial(_FAR, x, fma), x, x), fma)
    result: Array = np.copysign(np.where(x > _SPLIT, far, near), value)
    return result


def gelu(call: Call) -> Formula:
    return Formula(_gelu_by_tanh if call.attributes.approximate else _gelu_by_erf)


def _gelu_by_erf(x: Array, fma: Fma = fused_multiply_add) -> Array:
    result: Array = 0.5 * x * (erf(x * math.sqrt(0.5), fma) + 1)
    return result


def _gelu_by_tanh(x: Array, fma: Fma = fused_multiply_add) -> Array:
    slope = math.sqrt(2 / math.pi)
    result: Array = 0.5 * x * (tanh(x * (0.044715 * slope * x * x + slope), fma) + 1)
    return result
