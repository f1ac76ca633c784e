"""Functions of one code. Each rule works out the results for all codes once."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic import exponential
from bittrue.arithmetic.int16_tables import interpolate, sample_curve
from bittrue.arithmetic.real import decode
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
    """`results(call, codes)` gives the output's code for each of the input's."""

    def derive(call: Call) -> Formula:
        raw = np.dtype(f"u{call.input.dtype.itemsize}")
        with np.errstate(all="ignore"):
            table = results(call, every_code(call.input.dtype)).astype(call.output.dtype)
        return Formula(lambda codes: table[codes.astype(raw)])

    return Elementwise(derive)


def every_code(dtype: DType) -> Array:
    """All values of a type of one or two bytes, in the order of their bits."""
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def in_output_steps(call: Call, codes: Array, curve: Callable[[Array], Array]) -> Array:
    """The curve at each code, in float32, times the reciprocal of the output's scale."""
    real = decode(codes, np.asarray(call.input.scale), call.input.zero_points)
    steps: Array = curve(real) * (np.float32(1) / call.output.scale)
    return steps


def nearest_tanh(real: Array) -> Array:
    """The float32 nearest to the true value. C libraries differ from it in the last bits."""
    result: Array = np.tanh(real.astype(np.float64)).astype(np.float32)
    return result


def litert_tanh(call: Call, codes: Array) -> Array:
    return sampled(call, codes, nearest_tanh)


def sampled(call: Call, codes: Array, curve: Callable[[Array], Array]) -> Array:
    """LiteRT's table of a float32 function: every byte, or every 128th int16 and lines between."""
    if codes.dtype != np.int16:
        return _rounded_away(call, in_output_steps(call, codes, curve))
    ends = np.array(call.input.type_range, np.int32)
    inputs, (lowest, highest) = (
        decode(ends, np.asarray(each.scale), each.zero_points) for each in (call.input, call.output)
    )
    return interpolate(sample_curve(curve, inputs, 2**16 / (highest - lowest)), codes)


def litert_logistic(call: Call, codes: Array) -> Array:
    if call.output.scale != 1 / 256:
        raise Unsupported(
            f"{call.output.label} has scale {call.output.scale:g}; the runtime takes only 1/256"
        )
    return sampled(call, codes, lambda real: 1 / (1 + exponential.in_float32(-real)))


def _rounded_away(call: Call, steps: Array) -> Array:
    return clamp(to_integer(round_away(steps)) + call.output.zero_point, *call.output.type_range)
