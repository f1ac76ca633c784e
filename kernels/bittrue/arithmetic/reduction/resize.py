"""Where a resized image's pixels lie in the source, and how their neighbours are blended."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bittrue.arithmetic.rounding import (
    fused_multiply_add,
    round_away,
    round_even,
    shift_right_away,
    shift_right_upward,
)
from bittrue.arithmetic.rules import Rule
from bittrue.call import Call
from bittrue.tensor import Array

_FRACTION_BITS = 10
_ONE = 2**_FRACTION_BITS


class Taps(NamedTuple):
    """For each output position on an axis: its two neighbours, and the weight of the second."""

    first: Array
    second: Array
    weight: Array


@dataclass(frozen=True)
class Bilinear(Rule):
    """`vertical(top, bottom, weight)` gives the terms of one column of the source.

    `horizontal(terms of the left column, terms of the right one, weight)` gives the result.
    """

    taps: Callable[[Call, int], Taps]
    vertical: Callable[[Array, Array, Array], tuple[Array, ...]]
    horizontal: Callable[[tuple[Array, ...], tuple[Array, ...], Array], Array]


def nearest_positions(call: Call, axis: int) -> Array:
    position = _float32_positions(call, axis)
    nearest = round_away(position) if call.attributes.align_corners else np.floor(position)
    return _inside(nearest, call, axis)


def _spans(call: Call, axis: int) -> tuple[int, int]:
    """The lengths that are mapped onto each other: the source's, then the result's."""
    source, result = call.input.shape[axis], call.output.shape[axis]
    if call.attributes.align_corners and result > 1:
        return source - 1, result - 1
    return source, result


def _float32_positions(call: Call, axis: int) -> Array:
    source, result = _spans(call, axis)
    offset = np.float32(0.5 if call.attributes.half_pixel_centers else 0)
    steps = np.arange(call.output.shape[axis], dtype=np.float32) + offset
    return steps * (np.float32(source) / np.float32(result))


def _inside(position: Array, call: Call, axis: int) -> Array:
    inside: Array = np.clip(position, 0, call.input.shape[axis] - 1).astype(np.int32)
    return inside


def float32_taps(call: Call, axis: int, uses_fma: bool = False) -> Taps:
    position = _float32_positions(call, axis)
    if call.attributes.half_pixel_centers and uses_fma:
        centers = np.arange(len(position), dtype=np.float32) + np.float32(0.5)
        step = np.divide(*np.array(_spans(call, axis), np.float32))
        position = fused_multiply_add(centers, step, np.array(-0.5, np.float32))
    elif call.attributes.half_pixel_centers:
        position -= np.float32(0.5)
    first, second = (_inside(whole(position), call, axis) for whole in (np.floor, np.ceil))
    return Taps(first, second, position - first.astype(np.float32))


def _float32_vertical(top: Array, bottom: Array, weight: Array) -> tuple[Array, ...]:
    return top.astype(np.float32) * (1 - weight), bottom.astype(np.float32) * weight


def _float32_horizontal(left: tuple[Array, ...], right: tuple[Array, ...], weight: Array) -> Array:
    rest = 1 - weight
    acc: Array = left[0] * rest + left[1] * rest + right[0] * weight + right[1] * weight
    return acc


def _dequantize_float32(left: tuple[Array, ...], right: tuple[Array, ...], weight: Array) -> Array:
    # Where a quantized value gets a half for its rounding, a float gets +0, and so is never -0.
    return _float32_horizontal(left, right, weight) + np.float32(0)


def _requantize_float32(left: tuple[Array, ...], right: tuple[Array, ...], weight: Array) -> Array:
    return (_float32_horizontal(left, right, weight) + np.float32(0.5)).astype(np.int32)


def _fixed_point_taps(call: Call, axis: int) -> Taps:
    source, result = _spans(call, axis)
    step = (_ONE * source + result // 2) // result
    position = np.arange(call.output.shape[axis], dtype=np.int64) * step
    if call.attributes.half_pixel_centers:
        position += step // 2 - _ONE // 2
    # A step that was rounded up can carry the last pixels past the edge. The runtime reads on.
    position = np.clip(position, 0, _ONE * (call.input.shape[axis] - 1))
    first, second = (_inside((position + up) // _ONE, call, axis) for up in (0, _ONE - 1))
    # A quantized value times two weights has 20 bits more than the quantized value.
    weight_type = np.int32 if call.input.dtype.itemsize == 1 else np.int64
    return Taps(first, second, (position % _ONE).astype(weight_type))


def _fixed_point_vertical(top: Array, bottom: Array, weight: Array) -> tuple[Array, ...]:
    return (_between(top.astype(weight.dtype), bottom.astype(weight.dtype), weight),)


def _requantize_fixed_point(
    left: tuple[Array, ...], right: tuple[Array, ...], weight: Array
) -> Array:
    return shift_right_away(_between(left[0], right[0], weight), 2 * _FRACTION_BITS)


def _between(first: Array, second: Array, weight: Array, bits: int = _FRACTION_BITS) -> Array:
    blended: Array = (first << bits) + (second - first) * weight
    return blended


def _11_bit_taps(call: Call, axis: int) -> Taps:
    source, result = _spans(call, axis)
    step = np.float32(source) / np.float32(result)
    position = np.arange(call.output.shape[axis], dtype=np.float32) * step
    if call.attributes.half_pixel_centers:
        position += np.float32(0.5) * step - np.float32(0.5)
        position = np.clip(position, 0, call.input.shape[axis] - 1)
    first = _inside(np.floor(position), call, axis)
    weight = round_even((position - first.astype(np.float32)) * 2**11).astype(np.int32)
    return Taps(first, _inside(first + 1, call, axis), weight)


def _11_bit_vertical(top: Array, bottom: Array, weight: Array) -> tuple[Array, ...]:
    return (_between(top.astype(np.int32), bottom.astype(np.int32), weight, 11),)


def _requantize_11_bit(left: tuple[Array, ...], right: tuple[Array, ...], weight: Array) -> Array:
    return shift_right_upward(_between(left[0], right[0], weight, 11), 22)


# XNNPACK's kernel for bytes.
WITH_11_BIT_WEIGHTS = Bilinear(_11_bit_taps, _11_bit_vertical, _requantize_11_bit)
IN_FLOAT32 = Bilinear(float32_taps, _float32_vertical, _dequantize_float32)
REQUANTIZE_IN_FLOAT32 = Bilinear(float32_taps, _float32_vertical, _requantize_float32)
REQUANTIZE_IN_FIXED_POINT = Bilinear(
    _fixed_point_taps, _fixed_point_vertical, _requantize_fixed_point
)


def in_16_bits(rule: Bilinear, call: Call) -> Bilinear | None:
    """An equal rule for bytes whose two weights have 8 fraction bits together, if they do.

    Enlarging by a power of two gives such weights. No step of either rule then rounds but the last,
    which takes ties away from zero. The accumulator fits 16 bits, so sums may wrap on the way.
    """
    dtype = call.input.dtype
    if rule is REQUANTIZE_IN_FIXED_POINT and dtype.itemsize == 1:
        one = _ONE
    elif rule is REQUANTIZE_IN_FLOAT32 and dtype == np.uint8:
        one = 1
    else:
        return None
    wide, taps = np.dtype(f"{dtype.kind}2"), {axis: rule.taps(call, axis) for axis in (1, 2)}

    def scaled(axis: int, bits: int) -> Array:
        weights: Array = taps[axis].weight.astype(np.float64) * 2**bits / one
        return weights

    splits = ({1: bits, 2: 8 - bits} for bits in range(9))
    bits = next((x for x in splits if not any((scaled(*y) % 1).any() for y in x.items())), None)
    if bits is None:
        return None

    def whole_taps(_: Call, axis: int) -> Taps:
        return taps[axis]._replace(weight=scaled(axis, bits[axis]).astype(np.int32).astype(wide))

    def vertical(top: Array, bottom: Array, weight: Array) -> tuple[Array, ...]:
        return (_between(top.astype(wide), bottom.astype(wide), weight, bits[1]),)

    def horizontal(left: tuple[Array, ...], right: tuple[Array, ...], weight: Array) -> Array:
        acc = _between(left[0], right[0], weight, bits[2])
        return shift_right_upward(acc - (acc < 0).astype(wide), 8)

    return Bilinear(whole_taps, vertical, horizontal)
