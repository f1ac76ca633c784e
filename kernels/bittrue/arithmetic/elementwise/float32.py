"""Functions of float32, with the roundings between their steps that LiteRT has."""

import math
from collections.abc import Callable

import numpy as np

from bittrue.arithmetic import exponential
from bittrue.arithmetic.activation import limited
from bittrue.arithmetic.elementwise.lookup import nearest_tanh
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.tensor import Array


def nearest(function: Callable[..., Array]) -> Callable[..., Array]:
    """The float32 nearest to the true value. C libraries differ from it in the last bit or two."""

    def rounded(*operands: Array) -> Array:
        return function(*(each.astype(np.float64) for each in operands)).astype(np.float32)

    return rounded


def _erfc(value: Array) -> Array:
    # numpy has none.
    flat = np.ravel(value)
    return np.fromiter(map(math.erfc, flat.tolist()), np.float64, flat.size).reshape(value.shape)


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
    return np.where(value < 0, nearest(np.expm1)(value), value)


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
