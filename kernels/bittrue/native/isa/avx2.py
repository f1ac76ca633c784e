"""AVX2.

Its byte product, `vpmaddubsw`, adds pairs in 16 bits and saturates. So it is only given weights for
which no values can make it do so. Otherwise, values and weights are widened to 16 bits.
"""

from functools import partial

import numpy as np

from bittrue.native.builder import Vec
from bittrue.native.isa.dot import Dot, within_int8
from bittrue.native.isa.x86 import X86
from bittrue.tensor import Array

# 255 times this still fits 16 bits, with either sign.
_MAX_WEIGHT_IN_16_BITS = 128


class Avx2(X86):
    name = "avx2"
    needs: tuple[str, ...] = ("avx2", "fma")
    avoids: tuple[str, ...] = ("avx512f", "avxvnni")
    high_order = (0, 2, 1, 3)

    vpmaddwd = "x86.avx2.pmadd.wd"
    vpmaddubsw = "x86.avx2.pmadd.ub.sw"
    vpackssdw = "x86.avx2.packssdw"
    vpacksswb = "x86.avx2.packsswb"
    vpackuswb = "x86.avx2.packuswb"
    vpshufb = "x86.avx2.pshuf.b"

    def byte_dots(self) -> list[Dot]:
        dot = partial(Dot, np.dtype(np.uint8), np.dtype(np.int8), self._add_byte_products)
        return [
            dot(temporaries=2, cost=3.15, words=1, share=_unsaturating),
            dot(temporaries=3, cost=5.4, words=2, share=_unsaturating),
        ]

    def _add_byte_products(self, acc: Vec, values: Vec, weights: Vec) -> Vec:
        pairs = []
        for first in range(0, values.lanes, self.lanes):
            unsigned, signed = (x.take(range(first, first + self.lanes)) for x in (values, weights))
            pairs.append(
                unsigned.view(np.int8).call(self.vpmaddubsw, [signed.view(np.int8)], np.int16)
            )
        halves = sum(pairs[1:], pairs[0])
        return self.add_pair_products(acc, halves, Vec.full(acc.code, 1, np.int16, halves.lanes))


def _unsaturating(weights: Array) -> Array:
    """A 16-bit half of a lane adds up one pair from each word."""
    taken = within_int8(weights).reshape(*weights.shape[:-1], -1, 2, 2)
    most = np.full(taken[..., 0, :, 0].shape, _MAX_WEIGHT_IN_16_BITS, np.int16)
    least = -most
    for word in range(taken.shape[-3]):
        for member in range(2):
            weight = taken[..., word, :, member]
            np.minimum(np.maximum(weight, least), most, out=weight)
            most -= np.maximum(weight, 0)
            least -= np.minimum(weight, 0)
    return taken.reshape(weights.shape)
