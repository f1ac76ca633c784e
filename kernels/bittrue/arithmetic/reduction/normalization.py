"""TFLite's normalizations over the last axis."""

import numpy as np

from bittrue.arithmetic.rescale import double_rounding
from bittrue.arithmetic.roots import inverse_root
from bittrue.arithmetic.rounding import (
    clamp,
)
from bittrue.arithmetic.rows import RowFunction, RowSteps
from bittrue.call import Call
from bittrue.tensor import Array

_SMALLEST_NORM = np.float32(1e-6)


FLOAT32_UNIT_LENGTH = RowSteps(
    lambda value, _largest: value * value,
    lambda total: np.maximum(np.sqrt(total), _SMALLEST_NORM),
    lambda value, _largest, _term, norm: value / norm,
)


def fixed_point_unit_length(call: Call) -> RowFunction:
    output, zero_point = call.output, call.input.zero_point
    low, high = output.type_range
    if (float(output.scale), output.zero_point) != (1 / 128, low + 128):
        raise output.invalid(
            f"has scale {output.scale:g} and zero point {output.zero_point}; "
            f"an L2 normalization of {output.dtype} needs 1/128 and {low + 128}"
        )

    def normalize(rows: Array) -> Array:
        centered = rows.astype(np.int64) - zero_point
        multiplier, right = inverse_root((centered * centered).sum(-1, keepdims=True))
        # The factor 128 goes into the value for uint8, and into the shift for int8.
        saved = np.minimum(right, 7 if output.dtype == np.int8 else 0)
        steps = double_rounding(centered, multiplier, 7 - saved, right - saved)
        return clamp(steps + output.zero_point, low, high)

    return normalize


def local_response(call: Call, is_centered: bool = False) -> RowFunction:
    """Unless it is centered, the window of channel c is `c - radius` to `c + radius - 1`."""
    options = call.attributes
    bias, alpha, beta = np.array([options.bias, options.alpha, options.beta], np.float32)

    def normalize(rows: Array) -> Array:
        depth, squares, acc = rows.shape[-1], rows * rows, np.zeros_like(rows)
        for offset in range(
            -min(options.radius, depth - 1), min(options.radius + is_centered, depth)
        ):
            first, last = max(-offset, 0), min(depth - offset, depth)
            acc[..., first:last] += squares[..., first + offset : last + offset]
        factor = np.power((bias + alpha * acc).astype(np.float64), -beta)
        scaled: Array = rows * factor.astype(np.float32)
        return scaled

    return normalize
