"""Softmax of float32, as ONNX Runtime computes it.

Each pass goes over a band of rows before the next begins. The rows then hide one another's long
waits, for a sum across lanes or a quotient.
"""

import math

import numpy as np

from bittrue.arithmetic.elementwise import float32_fma
from bittrue.arithmetic.elementwise.float32_fma import SOFTMAX_LANES
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Variable, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import folded, higher, one_by_one, widened
from bittrue.native.kernels.common.strided import even_share, pieces
from bittrue.ops.reduction.softmax import Float32Softmax
from bittrue.sizes import ceil_div, is_fixed, maximum, provably

# A band's values and terms stay in the first cache.
_BAND_ELEMENTS = 2**11


def write_softmax(b: Builder, isa: Isa, _kernel: Float32Softmax, call: Call) -> None:
    length, width = call.input.shape[-1], 4 * isa.lanes
    rows = math.prod(call.input.shape[:-1])
    band = even_share(rows, maximum(_BAND_ELEMENTS // length, 1))
    # Each row of terms ends in zeros, up to whole vectors of the sum.
    pitch = ceil_div(length, SOFTMAX_LANES) * SOFTMAX_LANES
    terms, by_row = b.scratch(np.float32, band * pitch), b.scratch(np.float32, band)
    for row in b.loop(0 if provably(pitch == length) else band):
        terms.store((row + 1) * pitch - SOFTMAX_LANES, b.full(0, np.float32, SOFTMAX_LANES))

    for first in pieces(b, rows, band):
        start = first * length
        values, shares = (each.window(start, band * length) for each in (b.input(), b.output))
        for row in b.loop(band):
            by_row.store(row, largest_of(b, values.window(row * length, length), width))
        for row in b.loop(band):
            largest = by_row.load(row)
            for offset, lanes in b.vectors(length, width):
                value = values.load(row * length + offset, lanes)
                power = traced(float32_fma.softmax_power, value, largest, call.attributes.beta)
                term = traced(float32_fma.softmax_term, power, isa.fused_multiply_add)
                terms.store(row * pitch + offset, term)
        for row in b.loop(band):
            by_row.store(row, _factor(b, terms.window(row * pitch, pitch)))
        for row in b.loop(band):
            factor = by_row.load(row)
            for offset, lanes in b.vectors(length, width):
                shares.store(
                    row * length + offset, terms.load(row * pitch + offset, lanes) * factor
                )


def largest_of(b: Builder, row: Buffer, width: int) -> Vec:
    """A NaN may be missed. Its own term is NaN, and so then are the sum and every share."""
    width = min(width, 1 << (row.size - 1).bit_length()) if is_fixed(row.size) else width
    held = Variable(b.full(-np.inf, np.float32, width))
    for offset, lanes in b.vectors(row.size, width):
        held.value = higher(held.value, widened(row.load(offset, lanes), width))
    return folded(higher, held.value)


def _factor(b: Builder, terms: Buffer) -> Vec:
    vectors = terms.size // SOFTMAX_LANES
    acc = Variable(b.full(0, np.float32, SOFTMAX_LANES))
    for vector in b.unrolled(vectors, 4 if is_fixed(vectors) else 1):
        acc.value += terms.load(vector * SOFTMAX_LANES, SOFTMAX_LANES)
    factor: Vec = traced(float32_fma.softmax_factor, one_by_one(acc.value))
    return factor


LOWERINGS = (Lowering(Float32Softmax, write_softmax),)
