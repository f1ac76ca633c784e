"""ONNX Runtime's formulas on quantized values. They rescale in floating point, and round ties to
even."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.activation import FLOAT_LIMITS
from bittrue.arithmetic.elementwise import lookup
from bittrue.arithmetic.elementwise.float32_fma import Fma, polynomial
from bittrue.arithmetic.quantize import decode
from bittrue.arithmetic.rescale import float32_rounded, requantize
from bittrue.arithmetic.rounding import clamp, fused_multiply_add, round_even, to_integer
from bittrue.arithmetic.rules import Elementwise, Formula, Rule, SoftmaxSteps
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.tensor import Array

_LARGEST = np.finfo(np.float32).max
# A row of softmax terms adds up to at most the largest float32 over e to this power.
_SOFTMAX_HEADROOM = 5

# The logistic function is a half plus an odd polynomial over an even one. Highest power first.
_LOGISTIC_REACH = 18
_LOGISTIC_ABOVE = (4.37031012579801e-11, 1.15627324459942e-07, 6.08574864600143e-05,
                   8.51377133304701e-03, 2.48287947061529e-01)  # fmt: skip
_LOGISTIC_BELOW = (6.10247389755681e-13, 5.76102136993427e-09, 6.29106785017040e-06,
                   1.70198817374094e-03, 1.16817656904453e-01, 9.93151921023180e-01)  # fmt: skip


@dataclass(frozen=True)
class DecodedAverage(Rule):
    """A window's cells are decoded, and added in float32 row by row.

    `derive` gives the formula from that sum and the count to a quantized value. A window that is
    the whole image takes the formula of `whole` instead, as a `Reduce` does.
    """

    derive: Callable[[Call], Formula]
    whole: Callable[[Call, int], Formula]


@dataclass(frozen=True)
class FittedQuantize(Rule):
    """`fit(lowest, highest)` gives the scale and the zero point that `encode` takes."""

    fit: Callable[[Array, Array], tuple[Array, Array]]
    encode: Callable[[Array, Array, Array], Array]


def encoder(low: int, high: int) -> Callable[[Array, Array, Array], Array]:
    """`even(real / scale) + zero_point`, saturating. NaN gives the lowest quantized value."""

    def encode(value: Array, scale: Array, zero_point: Array) -> Array:
        return clamp(to_integer(round_even(value / scale)) + zero_point, low, high)

    return encode


def encoding(output: Operand) -> Formula:
    return Formula(encoder(*output.type_range), (output.scales, output.zero_points))


def quantize(call: Call) -> Formula:
    return encoding(call.output)


def fit_uint8(lowest: Array, highest: Array) -> tuple[Array, Array]:
    """The range is widened to hold zero."""
    low, high = np.minimum(lowest, np.float32(0)), np.maximum(highest, np.float32(0))
    scale = np.where(low == high, np.float32(1), (high - low) / np.float32(255))
    steps = -low / scale
    return scale, round_even(np.where(steps < 255, steps, np.float32(255))).astype(np.int32)


def quantized_limits(call: Call) -> tuple[int, int]:
    """The runtime has no fused activations. These are the quantized values of a Clip's limits."""
    if call.activation == "NONE":
        return call.output.type_range
    with np.errstate(over="ignore"):
        low, high = encoding(call.output)(np.array(FLOAT_LIMITS[call.activation], np.float32)).flat
    return int(low), int(high)


def product_ratio(first: Array, second: Array, output: Array) -> Array:
    with np.errstate(over="ignore"):
        return fixed_point.float32_ratio(first, second, output)


def float32_reduction(call: Call) -> Formula:
    """A weighted sum that is not quantized again."""
    if call.activation != "NONE":
        raise Unsupported(f"{call.output.label} is float32, which takes no fused activation")
    with np.errstate(over="ignore"):
        step = call.input.scale * call.inputs[1].scales.reshape(-1)
    return Formula(lambda acc, step: acc.astype(np.float32) * step, (step,))


def recoding(source: Operand, target: Operand) -> Formula:
    """Decodes and encodes again. Equal parameters leave the quantized values as they are."""
    if (source.dtype, source.quantization) == (target.dtype, target.quantization):
        return Formula(lambda quantized: quantized)
    encode = encoder(*target.type_range)
    old, new = ((np.asarray(x.scale), np.asarray(x.zero_point, np.int32)) for x in (source, target))

    def recode(quantized: Array) -> Array:
        with np.errstate(over="ignore"):
            return encode(decode(quantized, *old), *new)

    return Formula(recode)


def recoded_choice(call: Call) -> Formula:
    first, second = (recoding(each, call.output) for each in call.inputs[1:])
    return Formula(lambda condition, a, b: np.where(condition, first(a), second(b)))


def _converted(steps: Array, limits: tuple[int, int]) -> Array:
    """x86 converts whatever lies beyond int32 to its lowest value, even a positive number."""
    return clamp(to_integer(np.where(steps < 2.0**31, round_even(steps), -np.inf)), *limits)


def add(call: Call) -> Formula:
    """Raw quantized values are multiplied, with every zero point in one constant. `b` is added
    first."""
    first, second = call.inputs
    zero_a, zero_b, zero_y = (
        np.asarray(x.zero_point, np.float32) for x in (*call.inputs, call.output)
    )
    with np.errstate(all="ignore"):
        gain_a, gain_b = (np.asarray(x.scale / call.output.scale) for x in (first, second))
        offset = np.asarray(zero_y - fused_multiply_add(gain_a, zero_a, gain_b * zero_b))
    limits = quantized_limits(call)

    def combine(a: Array, b: Array) -> Array:
        partial = fused_multiply_add(b.astype(np.float32), gain_b, offset)
        return _converted(fused_multiply_add(a.astype(np.float32), gain_a, partial), limits)

    return Formula(combine)


def multiply(call: Call) -> Formula:
    """The zero point is added before the rounding."""
    first, second = call.inputs
    ratio = product_ratio(*map(np.asarray, (first.scale, second.scale, call.output.scale)))
    zero_point, limits = np.float32(call.output.zero_point), quantized_limits(call)

    def combine(a: Array, b: Array) -> Array:
        product = fixed_point.centered(a, first) * fixed_point.centered(b, second)
        return _converted(product.astype(np.float32) * ratio + zero_point, limits)

    return Formula(combine)


def mean(call: Call, count: int) -> Formula:
    with np.errstate(all="ignore"):
        ratio = call.input.scale / (call.output.scale * np.float32(count))
    return requantize(float32_rounded(ratio), call.output.zero_point, quantized_limits(call))


def average(call: Call) -> Formula:
    scale, zero_point = call.output.scale, np.float32(call.output.zero_point)
    limits = quantized_limits(call)
    return Formula(
        lambda acc, count: _converted(acc / count.astype(np.float32) / scale + zero_point, limits)
    )


def largest_quantized(call: Call) -> Formula:
    low, high = quantized_limits(call)
    return Formula(lambda largest, _count: clamp(largest, low, high))


def tabulated(curve: Callable[[Call, Array], Array]) -> Elementwise:
    """Decodes, applies a float32 function, and encodes."""

    def results(call: Call, quantized: Array) -> Array:
        value = decode(quantized, np.asarray(call.input.scale), call.input.zero_points)
        encode = encoder(*call.output.type_range)
        return encode(curve(call, value), np.asarray(call.output.scale), call.output.zero_points)

    return lookup.tabulated(results)


def leaky_relu(call: Call, value: Array) -> Array:
    return np.where(value >= 0, value, value * np.float32(call.attributes.alpha))


def logistic(value: Array, fma: Fma = fused_multiply_add) -> Array:
    """A rational approximation, with every step of both polynomials fused. It can pass 1."""
    x = clamp(value, -_LOGISTIC_REACH, _LOGISTIC_REACH)
    above, below = (polynomial(each, x * x, fma) for each in (_LOGISTIC_ABOVE, _LOGISTIC_BELOW))
    result: Array = np.maximum(above * x / below + np.float32(0.5), np.float32(0))
    return result


def softmax(call: Call) -> SoftmaxSteps:
    """The exponentials are scaled up as far as the row's length allows, so they depend on it."""
    if call.attributes.beta != 1:
        raise Unsupported(f"beta is {call.attributes.beta:g}; the runtime's softmax has none")
    step, (low, high) = float(call.input.scale), call.output.type_range
    room = float(np.float32(math.log(_LARGEST / np.float32(max(call.input.shape[-1], 1)))))
    lift = (room - _SOFTMAX_HEADROOM) / step
    terms = np.exp((lift - np.arange(256)) * step).astype(np.float32)
    with np.errstate(over="ignore"):
        gain, zero_point = np.float64(np.floor(1 / call.output.scale)), call.output.zero_point

    def normalize(term: Array, acc: Array) -> Array:
        share = term.astype(np.float64) * gain / acc.astype(np.float64)
        return clamp(to_integer(round_even(share)) + zero_point, low, high)

    return SoftmaxSteps(terms, terms, lambda acc: (acc,), normalize)
