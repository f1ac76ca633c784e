"""TFLite's softmaxes: two on bytes, one on int16 and one on float32."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from bittrue.arithmetic import exponential
from bittrue.arithmetic.elementwise.int16_tables import interpolate, require_symmetric, sample_curve
from bittrue.arithmetic.given import given, has_multiplier, named_ratios
from bittrue.arithmetic.rescale import SplitRatio, scaled_product, split
from bittrue.arithmetic.roots import bit_length
from bittrue.arithmetic.rounding import (
    INT32_MAX,
    clamp,
    multiply_high,
    round_away,
    saturate_int32,
    shift_right_away,
    shift_right_upward,
    to_integer,
)
from bittrue.arithmetic.rows import RowSteps
from bittrue.arithmetic.rules import Formula, Integers, SoftmaxSteps, TabulatedSoftmax
from bittrue.call import Call
from bittrue.errors import InvalidInput, Unsupported
from bittrue.tensor import Array

SUM_INTEGER_BITS = 12


def fixed_point_softmax(call: Call) -> SoftmaxSteps:
    require_probability_output(call)
    exponentials, terms = ByteDistances.scaled(call, call.attributes.beta).exponentials()
    reciprocal = partial(_reciprocal, 8 * call.output.dtype.itemsize)
    normalize = partial(_normalize, *call.output.type_range)
    return SoftmaxSteps(exponentials.astype(np.int32), terms, reciprocal, normalize)


def _byte_integers(call: Call) -> Integers:
    distances = ByteDistances.scaled(call, call.attributes.beta)
    ratio = SplitRatio.of(np.asarray(distances.multiplier), np.asarray(distances.exponent))
    return Integers([ratio], call.output.type_range, {"diff_min": distances.diff_min})


FIXED_POINT_SOFTMAX = TabulatedSoftmax(fixed_point_softmax, integers=_byte_integers)


@dataclass(frozen=True, eq=False)
class ByteDistances:
    """Tables by a value's distance below its row's largest. `differences` have 5 integer bits."""

    multiplier: int
    exponent: int
    diff_min: int
    in_reach: Array
    differences: Array

    @classmethod
    def scaled(cls, call: Call, beta: float) -> "ByteDistances":
        def from_scale() -> list[Array]:
            ratio = float(np.float32(beta)) * float(call.input.scale) * 2**26
            if ratio <= 1:
                raise Unsupported(
                    f"beta times the scale of {call.input.label} is {ratio / 2**26:g}; "
                    "the runtime has no result unless it is above 2^-26"
                )
            # The ratio may reach 2^31, beyond what `split` takes.
            multiplier, exponent = split(min(ratio, INT32_MAX) / 4)
            return [SplitRatio.of(multiplier, exponent + 2)]

        multiplier, exponent = split(*named_ratios(call, ["the input"], from_scale))
        if exponent < 0:
            raise InvalidInput(f"attribute 'shift' is {exponent}; on bytes it must not be negative")
        lowest = -((31 * 2**26) >> int(exponent))
        if (diff_min := given(call, "diff_min", lowest)) < lowest:
            raise InvalidInput(
                f"attribute 'diff_min' is {diff_min}; below {lowest} the shift overflows 32 bits"
            )
        distance = np.arange(256, dtype=np.int64)
        in_reach = -distance >= diff_min
        differences = scaled_product(np.where(in_reach, -distance, 0), multiplier, exponent)
        return cls(int(multiplier), int(exponent), diff_min, in_reach, differences)

    def exponentials(self) -> tuple[Array, Array]:
        """As fractions, and as the terms of a sum."""
        exponentials = np.where(self.in_reach, exponential.of_negative(self.differences, 5), 0)
        return exponentials, shift_right_away(exponentials, SUM_INTEGER_BITS)


def float32_softmax(call: Call) -> SoftmaxSteps:
    """LiteRT's optimized kernel, as built for any CPU but 64-bit Arm."""
    require_probability_output(call)
    scale, zero_point = call.output.scale, call.output.zero_point
    low, high = call.output.type_range
    with np.errstate(over="ignore"):
        step = -call.input.scale * np.float32(call.attributes.beta)
        if np.isinf(step):
            raise Unsupported(f"beta times the scale of {call.input.label} overflows float32")
        exponentials = exponential.in_float32(step * np.arange(256, dtype=np.float32))
    is_signed = call.output.dtype != np.uint8

    def reciprocal(acc: Array) -> tuple[Array, ...]:
        return (np.float32(1) / (acc * scale),)

    def normalize(term: Array, inverse: Array) -> Array:
        share = term * inverse
        if is_signed:
            return clamp(to_integer(round_away(share)) + zero_point, low, high)
        # The runtime's uint8 form adds a half in float32, and never reads the zero point.
        return clamp(to_integer(np.trunc(share + np.float32(0.5))), low, high)

    return SoftmaxSteps(exponentials, exponentials, reciprocal, normalize)


def int16_softmax(rescale: Callable[[Array], Formula]) -> TabulatedSoftmax:
    return TabulatedSoftmax(partial(_int16_softmax, rescale), integers=_int16_integers)


def _int16_integers(call: Call) -> Integers:
    with np.errstate(over="ignore"):
        step = float(call.input.scale * np.float32(call.attributes.beta))
    ratios = named_ratios(call, ["the input"], lambda: [np.asarray(step / (10 / 65535))])
    return Integers(ratios, call.output.type_range)


def _int16_softmax(rescale: Callable[[Array], Formula], call: Call) -> SoftmaxSteps:
    """The exponential on [-10, 0] and the reciprocal both come from interpolated tables."""
    output = call.output
    is_scaled = has_multiplier(call) or abs(float(output.scale) * 32768 - 1) <= 0.001
    if output.zero_point != 0 or not is_scaled:
        raise output.invalid(
            f"has scale {output.scale:g} and zero point {output.zero_point}; "
            "an int16 softmax needs 1/32768 and 0"
        )
    require_symmetric(call.input)
    scaled = rescale(*_int16_integers(call).ratios)(-np.arange(2**16))
    of_exponential, of_reciprocal = _int16_tables()
    exponentials = of_exponential[clamp(scaled + 65535, 0, 65535)]

    def normalize(term: Array, reciprocal: Array, shift: Array) -> Array:
        return clamp(shift_right_upward(term.astype(np.int32) * reciprocal, shift), 0, 32767)

    terms = exponentials.astype(np.int64)
    return SoftmaxSteps(exponentials, terms, TabulatedReciprocal(of_reciprocal), normalize)


@dataclass(frozen=True, eq=False)
class TabulatedReciprocal:
    """`table` holds `1 / (1 + n / 65536)`. Generated code brings its own way to read it."""

    table: Array

    def __call__(
        self, acc: Array, look_up: Callable[[Any], Any] | None = None
    ) -> tuple[Array, ...]:
        length = bit_length(acc)
        key = clamp(shift_right_upward(acc << 17, length) - 65536, 0, 65535).astype(np.uint16)
        reciprocal = self.table[key] if look_up is None else look_up(key)
        # From 32 bits on, where the runtime's sum would overflow, every output rounds to zero.
        return reciprocal.astype(np.int32), np.minimum(length - 1, 31).astype(np.int32)


@cache
def _int16_tables() -> tuple[Array, Array]:
    """Both are indexed by a quantized value plus 32768."""
    exponentials = _on_every_value(np.exp, 10 / 65535, 32767)
    return exponentials, _on_every_value(lambda x: 1 / (1 + x), 1 / 65535, -32768)


def softmax_of_floats(call: Call) -> RowSteps:
    beta = np.float32(call.attributes.beta)
    return RowSteps(
        lambda value, largest: exponential.in_float32((value - largest) * beta),
        lambda total: total,
        lambda _value, _largest, term, total: term / total,
    )


def below_largest(rows: Array) -> Array:
    differences: Array = rows - rows.max(-1, keepdims=True)
    return differences


def require_probability_output(call: Call) -> None:
    """LiteRT checks the quantization of an int8 output only."""
    output = call.output
    is_probability = output.zero_point == -128 and abs(float(output.scale) * 256 - 1) <= 0.001
    if output.dtype == np.int8 and not is_probability and not has_multiplier(call):
        raise output.invalid(
            f"has scale {output.scale:g} and zero point {output.zero_point}; "
            "an int8 softmax needs 1/256 and -128"
        )


def _reciprocal(output_bits: int, acc: Array) -> tuple[Array, ...]:
    """`1 / acc` as a Q0 fraction, and the right shift from a product to the output."""
    # The runtime's own sum has 32 bits, and overflows with 4096 equal elements.
    length = bit_length(acc)
    estimate = exponential.reciprocal((acc << 15) >> (length - 16))
    return saturate_int32(2 * estimate), length + SUM_INTEGER_BITS - 1 - output_bits


def _normalize(low: int, high: int, term: Array, reciprocal: Array, shift: Array) -> Array:
    share = shift_right_away(multiply_high(term.astype(np.int64), reciprocal), shift)
    return clamp(share + low, low, high)


def _on_every_value(curve: Callable[[Array], Array], scale: float, zero_point: int) -> Array:
    """In the order of the quantized values, from a table made in float64."""
    samples = sample_curve(curve, scale * (np.array([-32768.0, 32767.0]) - zero_point), 32768)
    return interpolate(samples, np.arange(-32768, 32768))
