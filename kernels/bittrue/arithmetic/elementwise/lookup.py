"""Functions of one quantized value. Each rule works out the results for all values once."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic import exponential
from bittrue.arithmetic.activation import limited
from bittrue.arithmetic.elementwise.int16_tables import interpolate, sample_curve
from bittrue.arithmetic.quantize import decode
from bittrue.arithmetic.rounding import (
    clamp,
    round_away,
    to_integer,
)
from bittrue.arithmetic.rules import Elementwise, Formula
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array, DType


def tabulated(results: Callable[[Call, Array], Array]) -> Elementwise:
    """`results(call, quantized values)` gives the output's quantized value for each of the
    input's."""

    def derive(call: Call) -> Formula:
        raw = np.dtype(f"u{call.input.dtype.itemsize}")
        with np.errstate(all="ignore"):
            table = results(call, every_value(call.input.dtype)).astype(call.output.dtype)
        return Formula(lambda quantized: table[quantized.astype(raw)])

    return Elementwise(derive)


def every_value(dtype: DType) -> Array:
    """All values of a type of one or two bytes, in the order of their bits."""
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def in_output_steps(call: Call, quantized: Array, curve: Callable[[Array], Array]) -> Array:
    """The curve at each quantized value, in float32, times the reciprocal of the output's scale."""
    value = decode(quantized, np.asarray(call.input.scale), call.input.zero_points)
    steps: Array = curve(value) * (np.float32(1) / call.output.scale)
    return steps


def nearest_tanh(value: Array) -> Array:
    """The float32 nearest to the true value. C libraries differ from it in the last bits."""
    rise = exponential.in_float64(2 * np.abs(limited(value, -20, 20)), less=1)
    result: Array = np.copysign((rise / (rise + 2)).astype(np.float32), value.astype(np.float32))
    return result


def litert_tanh(call: Call, quantized: Array) -> Array:
    return sampled(call, quantized, nearest_tanh)


def sampled(call: Call, quantized: Array, curve: Callable[[Array], Array]) -> Array:
    """LiteRT's table of a float32 function: every byte, or every 128th int16 and lines between."""
    if quantized.dtype != np.int16:
        return _rounded_away(call, in_output_steps(call, quantized, curve))
    ends = np.array(call.input.type_range, np.int32)
    inputs, (lowest, highest) = (
        decode(ends, np.asarray(each.scale), each.zero_points) for each in (call.input, call.output)
    )
    return interpolate(sample_curve(curve, inputs, 2**16 / (highest - lowest)), quantized)


def litert_logistic(call: Call, quantized: Array) -> Array:
    if call.output.scale != 1 / 256:
        raise Unsupported(
            f"{call.output.label} has scale {call.output.scale:g}; the runtime takes only 1/256"
        )
    return sampled(call, quantized, lambda value: 1 / (1 + exponential.in_float32(-value)))


def _rounded_away(call: Call, steps: Array) -> Array:
    return clamp(to_integer(round_away(steps)) + call.output.zero_point, *call.output.type_range)
