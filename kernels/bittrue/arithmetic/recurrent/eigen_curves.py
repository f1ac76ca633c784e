"""The gates' curves in LiteRT's float32 cells: Eigen's vector code, built without FMA."""

import numpy as np

from bittrue.arithmetic.activation import limited
from bittrue.arithmetic.exponential import horner
from bittrue.tensor import Array

# tanh(x) = (x + x^3 * P(x^2)) / Q(x^2), highest powers first. It reaches 1 at the limit.
_TANH_P = (1.394553628e-8, 2.102733560e-5, 3.520756727e-3, 1.340216100e-1)
_TANH_Q = (8.015776984e-7, 3.326951409e-4, 2.597254514e-2, 4.673548340e-1, 1.0)
_TANH_LIMIT = np.float32(7.90738964080810547)
# Where the logistic function is 0, and where it is 1.
_LOGISTIC_LIMITS = np.float32(-104), np.float32(16.6355324)
_LOG2_E, _LN2_HIGH, _LN2_LOW = 1.44269504088896341, 0.693359375, -2.12194440e-4
# e^r, from the second power up.
_EXP = (0.49999141693115234, 0.16666877269744873, 4.189866781234741e-2, 8.33471305668354e-3)
# Adding it to a whole number leaves a float32's biased exponent in the low bits.
_TO_EXPONENT = 2.0**23 + 127


def tanh(value: Array) -> Array:
    x = limited(value, -_TANH_LIMIT, _TANH_LIMIT)
    square = x * x
    result: Array = (square * x * horner(_TANH_P, square) + x) / horner(_TANH_Q, square)
    return result


def logistic(value: Array) -> Array:
    """`e / (1 + e)`, where `e` is the square of the exponential of half the value."""
    half = limited(value, *_LOGISTIC_LIMITS) * 0.5
    octaves = np.floor(half * _LOG2_E + 0.5)
    rest = half - octaves * _LN2_HIGH - octaves * _LN2_LOW
    square = rest * rest
    even, odd = (square * _EXP[n + 2] + _EXP[n] for n in (0, 1))
    power = ((octaves + _TO_EXPONENT).view(np.uint32) << 23).view(np.float32)
    root = (square * (rest * odd + even) + (rest + 1)) * power
    result: Array = root * root / (1 + root * root)
    return result
