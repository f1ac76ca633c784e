"""Tanh and Logistic on bytes. Each rule works out its 256 results once."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic import exponential
from bittrue.arithmetic.real import decode
from bittrue.arithmetic.rounding import clamp, round_away, to_integer
from bittrue.arithmetic.rules import Elementwise, Formula
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array


def tabulated(results: Callable[[Call, Array], Array]) -> Elementwise:
    """`results(call, codes)` gives the output's code for each of the input's."""

    def derive(call: Call) -> Formula:
        with np.errstate(all="ignore"):
            table = results(call, np.arange(256, dtype=np.uint8).view(call.input.dtype))
        return Formula(lambda codes: table[codes.astype(np.uint8)])

    return Elementwise(derive)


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
    return _rounded_away(call, in_output_steps(call, codes, nearest_tanh))


def litert_logistic(call: Call, codes: Array) -> Array:
    if call.output.scale != 1 / 256:
        raise Unsupported(
            f"{call.output.label} has scale {call.output.scale:g}; the runtime takes only 1/256"
        )
    steps = in_output_steps(call, codes, lambda real: 1 / (1 + exponential.in_float32(-real)))
    return _rounded_away(call, steps)


def _rounded_away(call: Call, steps: Array) -> Array:
    return clamp(to_integer(round_away(steps)) + call.output.zero_point, *call.output.type_range)
