"""Quantizes float32 values as they come, for a hybrid layer."""

import numpy as np

from bittrue.arithmetic.products.hybrid import RowQuantizer, vectors_end
from bittrue.native.builder import Buffer, Builder, Variable, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernels.common.lanes import folded, widened
from bittrue.sizes import is_fixed, provably

_SIGN_BIT = 2**31


def fit_row(b: Builder, isa: Isa, quantizer: RowQuantizer, row: Buffer) -> list[Vec]:
    """The gain, the scale and the zero point. A row with NaN or an infinity falls back."""
    width = 4 * isa.lanes
    width = min(width, 1 << (row.size - 1).bit_length()) if is_fixed(row.size) else width
    # As unsigned integers, negative floats rise with their magnitude. As signed ones, positive
    # floats do. Either way, a NaN comes out on top.
    ends = Variable(b.full(_SIGN_BIT, np.uint32, width)), Variable(b.full(0, np.int32, width))
    for offset, lanes in b.vectors(row.size, width):
        values = widened(row.load(offset, lanes), width)
        for end in ends:
            end.value = _maximum(end.value, values.view(end.value.dtype))
    low, high = (folded(_maximum, end.value).view(np.float32) for end in ends)
    gain, scale, zero_point = traced(quantizer.fit, low, high)
    b.fall_back_if(~((high - low) * gain < np.inf))
    return [gain, scale, zero_point]


def quantize_vector(
    b: Builder, quantizer: RowQuantizer, length: int, values: Vec, gain: Vec, zero_point: Vec
) -> Vec:
    """Some values of a row of that length, as int8."""
    steps = traced(quantizer.in_vectors, values * gain).astype(np.int32)
    if not provably(vectors_end(length) == length):
        # The last values are rounded another way, which differs for one float32 of each sign.
        b.fall_back_if(steps != traced(quantizer.one_by_one, values * gain).astype(np.int32))
    quantized: Vec = traced(quantizer.shifted, steps, zero_point).astype(np.int8)
    return quantized


def _maximum(held: Vec, new: Vec) -> Vec:
    larger: Vec = traced(np.maximum, held, new)
    return larger
