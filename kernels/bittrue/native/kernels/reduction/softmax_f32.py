"""Softmax of float32, under the onnxruntime profile.

Each pass goes over a band of rows before the next begins. The rows then hide one another's long
waits, for a sum across lanes or a quotient.
"""

import numpy as np

from bittrue.arithmetic.elementwise import float32_fma
from bittrue.arithmetic.elementwise.float32_fma import SOFTMAX_LANES
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Variable, Vec, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import folded, higher, one_by_one, widened
from bittrue.ops.reduction.softmax import Float32Softmax

# A band's values and terms stay in the first cache.
_BAND_ELEMENTS = 2**11


def write_softmax(b: Builder, isa: Isa, _kernel: Float32Softmax, call: Call) -> None:
    length, width = call.input.shape[-1], 4 * isa.lanes
    rows = call.input.size // length
    bands = -(-rows // max(_BAND_ELEMENTS // length, 1))
    band = -(-rows // bands)
    terms, by_row = b.scratch(np.float32, band * length), b.scratch(np.float32, band)

    for part in b.parts(bands):
        start = least(part * band, rows - band) * length
        values, shares = (each.window(start, band * length) for each in (b.input(), b.output))
        for row in b.loop(band):
            by_row.store(row, _largest(b, values.window(row * length, length), width))
        for row in b.loop(band):
            largest = by_row.load(row)
            for offset, lanes in b.vectors(length, width):
                value = values.load(row * length + offset, lanes)
                power = traced(float32_fma.softmax_power, value, largest, call.attributes.beta)
                term = traced(float32_fma.softmax_term, power, isa.fused_multiply_add)
                terms.store(row * length + offset, term)
        for row in b.loop(band):
            by_row.store(row, _factor(b, terms.window(row * length, length)))
        for row in b.loop(band):
            factor = by_row.load(row)
            for offset, lanes in b.vectors(length, width):
                place = row * length + offset
                shares.store(place, terms.load(place, lanes) * factor)


def _largest(b: Builder, row: Buffer, width: int) -> Vec:
    """A NaN may be missed. Its own term is NaN, and so then are the sum and every share."""
    width = min(width, 1 << (row.size - 1).bit_length())
    held = Variable(b.full(-np.inf, np.float32, width))
    for offset, lanes in b.vectors(row.size, width):
        held.value = higher(held.value, widened(row.load(offset, lanes), width))
    return folded(higher, held.value)


def _factor(b: Builder, terms: Buffer) -> Vec:
    vectors, rest = divmod(terms.size, SOFTMAX_LANES)
    acc = Variable(b.full(0, np.float32, SOFTMAX_LANES))
    for vector in b.unrolled(vectors, 4):
        acc.value += terms.load(vector * SOFTMAX_LANES, SOFTMAX_LANES)
    if rest:
        last = terms.load(terms.size - rest, rest)
        acc.value += last.take([min(lane, rest) for lane in range(SOFTMAX_LANES)])
    factor: Vec = traced(float32_fma.softmax_factor, one_by_one(acc.value))
    return factor


LOWERINGS = (Lowering(Float32Softmax, write_softmax),)
