"""TFLite's normalizations over the last axis."""

import numpy as np

from bittrue.arithmetic.rescale import double_rounding
from bittrue.arithmetic.rounding import (
    INT32_MAX,
    clamp,
    multiply_high,
    saturate_int32,
    shift_right_away,
)
from bittrue.arithmetic.rows import RowFunction, ordered_sum
from bittrue.arithmetic.softmax import bit_length
from bittrue.call import Call
from bittrue.tensor import Array

_SMALLEST_NORM = np.float32(1e-6)


def real_unit_length(rows: Array) -> Array:
    scaled: Array = rows / np.maximum(np.sqrt(ordered_sum(rows * rows)), _SMALLEST_NORM)
    return scaled


def fixed_point_unit_length(call: Call) -> RowFunction:
    output, zero_point = call.output, call.input.zero_point
    low, high = output.type_range
    if (output.scale, output.zero_point) != (1 / 128, low + 128):
        raise output.invalid(
            f"has scale {output.scale:g} and zero point {output.zero_point}; "
            f"an L2 normalization of {output.dtype} needs 1/128 and {low + 128}"
        )

    def normalize(rows: Array) -> Array:
        centered = rows.astype(np.int64) - zero_point
        multiplier, right = _inverse_root((centered * centered).sum(-1, keepdims=True))
        # The factor 128 goes into the value for uint8, and into the shift for int8.
        saved = np.minimum(right, 7 if output.dtype == np.int8 else 0)
        steps = double_rounding(centered, multiplier, 7 - saved, right - saved)
        return clamp(steps + output.zero_point, low, high)

    return normalize


def _inverse_root(value: Array) -> tuple[Array, Array]:
    pairs = (bit_length(value) - 28) >> 1
    half = shift_right_away(
        (value << np.maximum(-2 * pairs, 0)) >> np.maximum(2 * pairs, 0) >> 1, 1
    )
    x = np.full_like(value, 2**28)
    for _ in range(5):
        cube = saturate_int32(multiply_high(multiply_high(x, x), x) << 6)
        x = saturate_int32((multiply_high(x, 3 * 2**27) - multiply_high(half, cube)) << 3)
    right = 11 + pairs
    x = multiply_high(x, 1518500250) << np.maximum(-right, 0)
    return np.where(value > 1, x, INT32_MAX), np.where(value > 1, np.maximum(right, 0), 0)


def local_response(call: Call) -> RowFunction:
    """The window of channel c is `c - radius` to `c + radius - 1`, as in LiteRT's reference."""
    options = call.attributes
    bias, alpha, beta = np.array([options.bias, options.alpha, options.beta], np.float32)

    def normalize(rows: Array) -> Array:
        depth, squares, total = rows.shape[-1], rows * rows, np.zeros_like(rows)
        for offset in range(-min(options.radius, depth - 1), min(options.radius, depth)):
            first, last = max(-offset, 0), min(depth - offset, depth)
            total[..., first:last] += squares[..., first + offset : last + offset]
        factor = np.power((bias + alpha * total).astype(np.float64), -beta)
        scaled: Array = rows * factor.astype(np.float32)
        return scaled

    return normalize
