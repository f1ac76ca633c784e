"""AVX-512 with VNNI, whose `vpdpbusd` adds four unsigned-by-signed byte products to each lane."""

import numpy as np

from bittrue.native.builder import Vec
from bittrue.native.isa.portable import Dot
from bittrue.native.isa.x86 import X86
from bittrue.tensor import Array


class Avx512Vnni(X86):
    name = "avx512-vnni"
    needs = ("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
    lanes = 16
    registers = 32
    accumulators_in_flight = 10

    vpmaddwd = "x86.avx512.pmaddw.d.512"
    vpackssdw = "x86.avx512.packssdw.512"
    vpacksswb = "x86.avx512.packsswb.512"
    vpackuswb = "x86.avx512.packuswb.512"
    vpdpbusd = "x86.avx512.vpdpbusd.512"

    def dot(self, weights: Array) -> Dot:
        if weights.min() < -128 or weights.max() > 127:
            return super().dot(weights)
        return Dot(np.dtype(np.uint8), np.dtype(np.int8), self.add_quad_products, temporaries=0)

    def add_quad_products(self, total: Vec, values: Vec, weights: Vec) -> Vec:
        return total.call(self.vpdpbusd, [values.view(np.uint8), weights.view(np.int8)], np.int32)
