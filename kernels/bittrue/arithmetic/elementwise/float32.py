"""Functions of float32, with the roundings between their steps that LiteRT has."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from bittrue.arithmetic import exponential
from bittrue.arithmetic.activation import limited
from bittrue.arithmetic.elementwise.lookup import nearest_tanh
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.tensor import Array

_ERFC_REACH = 10.4


def nearest(function: Callable[..., Array]) -> Callable[..., Array]:
    """The float32 nearest to the true value. C libraries differ from it in the last bit or two."""

    def rounded(*operands: Array) -> Array:
        return function(*(each.astype(np.float64) for each in operands)).astype(np.float32)

    return rounded


@cache
def _scaled_erfc() -> list[float]:
    """`erfc(x) * e^(x^2)` as a polynomial in `(x - 3) / (x + 3)`, highest power first."""

    def exact(at: Array) -> Array:
        return np.array([math.erfc(x) * math.exp(x * x) for x in 3 * (1 + at) / (1 - at)])

    fitted = Chebyshev.interpolate(exact, 19, [-1, (_ERFC_REACH - 3) / (_ERFC_REACH + 3)])
    return list(fitted.convert(kind=Polynomial).coef[::-1].tolist())


def _erfc(value: Array) -> Array:
    """To about 13 digits, as far as a float32 has any. numpy has none."""
    x = limited(np.abs(value), 0, _ERFC_REACH)
    tail = exponential.horner(_scaled_erfc(), (x - 3) / (x + 3)) * exponential.in_float64(-x * x)
    return np.where(value < 0, 2 - tail, tail)


def logistic(value: Array) -> Array:
    """Far below zero, the 1 of the denominator is left out."""
    power = exponential.in_float32(np.where(value < -9, value, -value))
    return np.where(value < -9, power, 1 / (1 + power))


def reciprocal_root(value: Array) -> Array:
    result: Array = 1 / np.sqrt(value)
    return result


def hard_swish(value: Array) -> Array:
    result: Array = value * limited(value + 3, 0, 6) / 6
    return result


def elu(value: Array) -> Array:
    return np.where(value < 0, exponential.in_float64(value, less=1).astype(np.float32), value)


def leaky_relu(call: Call) -> Formula:
    alpha = np.float32(call.attributes.alpha)
    return Formula(lambda value: np.where(value > 0, value, value * alpha))


def prelu(value: Array, alpha: Array) -> Array:
    return np.where(value >= 0, value, value * alpha)


def gelu(call: Call) -> Formula:
    return Formula(_gelu_by_tanh if call.attributes.approximate else _gelu_by_erfc)


def _gelu_by_erfc(x: Array) -> Array:
    result: Array = 0.5 * x * nearest(_erfc)(x * -math.sqrt(0.5))
    return result


def _gelu_by_tanh(x: Array) -> Array:
    argument = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    result: Array = 0.5 * x * (1 + nearest_tanh(argument))
    return result
