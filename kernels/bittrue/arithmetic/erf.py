"""The error function as ONNX Runtime approximates it on a CPU with fused multiply-adds."""

from collections.abc import Callable, Sequence

import numpy as np

from bittrue.arithmetic.rounding import fused_multiply_add
from bittrue.tensor import Array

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
_MINUS_LN2_IN_TWO_PARTS = (-6.93145752e-1, -1.42860677e-6)
# Adding it leaves a whole number, which can then be read from the low bits.
_ROUNDER = 1.5 * 2**23


def erf(value: Array, fma: Callable[[Array, Array, Array], Array] = fused_multiply_add) -> Array:
    """Generated code passes the CPU's own instruction as `fma`."""

    def number(constant: float) -> Array:
        return np.full_like(value, constant)

    def polynomial(coefficients: Sequence[float], at: Array) -> Array:
        total = number(coefficients[0])
        for coefficient in coefficients[1:]:
            total = fma(total, at, number(coefficient))
        return total

    x = np.minimum(np.abs(value), _LIMIT)
    near = fma(polynomial(_NEAR, x * x), x, x)
    rest = -fma(polynomial(_FAR, x), x, x)
    rounded = fma(rest, number(np.log2(np.e)), number(_ROUNDER))
    for part in _MINUS_LN2_IN_TWO_PARTS:
        rest = fma(rounded - _ROUNDER, number(part), rest)
    power_of_two = ((rounded.view(np.int32) + 127) << 23).view(np.float32)
    far = 1 - polynomial(_EXP, rest) * power_of_two
    result: Array = np.copysign(np.where(x > _SPLIT, far, near), value)
    return result
