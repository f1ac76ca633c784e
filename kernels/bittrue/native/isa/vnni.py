"""VNNI, whose `vpdpbusd` adds four unsigned-by-signed byte products to each lane."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bittrue.native.builder import Builder, Vec, traced
from bittrue.native.host import host
from bittrue.native.isa.avx2 import Avx2
from bittrue.native.isa.dot import Dot, within_int8
from bittrue.native.isa.x86 import X86
from bittrue.tensor import Array


class _Vnni(X86):
    accumulators_in_flight = 10

    vpdpbusd: str
    vpdpwssd: str

    def byte_dots(self) -> list[Dot]:
        types = np.dtype(np.uint8), np.dtype(np.int8)
        return [Dot(*types, self.add_quad_products, temporaries=0, cost=1, share=within_int8)]

    def pair_dot(self) -> Dot:
        pairs = np.dtype(np.int16)
        return Dot(pairs, pairs, self.add_pair_products, temporaries=0, cost=1)

    def add_quad_products(self, acc: Vec, values: Vec, weights: Vec) -> Vec:
        return acc.call(self.vpdpbusd, [values.view(np.uint8), weights.view(np.int8)], np.int32)

    def add_pair_products(self, acc: Vec, values: Vec, weights: Vec) -> Vec:
        return acc.call(self.vpdpwssd, [values.view(np.int16), weights.view(np.int16)], np.int32)


class AvxVnni(_Vnni, Avx2):
    name = "avx-vnni"
    needs = (*Avx2.needs, "avxvnni")
    avoids = ("avx512f",)

    vpdpbusd = "x86.avx512.vpdpbusd.256"
    vpdpwssd = "x86.avx512.vpdpwssd.256"


class Avx512Vnni(_Vnni):
    name = "avx512-vnni"
    needs = ("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
    lanes = 16
    registers = 32

    vpdpbusd = "x86.avx512.vpdpbusd.512"
    vpdpwssd = "x86.avx512.vpdpwssd.512"
    vpackssdw = "x86.avx512.packssdw.512"
    vpacksswb = "x86.avx512.packsswb.512"
    vpackuswb = "x86.avx512.packuswb.512"
    vpshufb = "x86.avx512.pshuf.b.512"
    vpermi2b = "x86.avx512.vpermi2var.qi.512"

    @cached_property
    def has_vbmi(self) -> bool:
        """Cascade Lake has VNNI without it."""
        return bool(host().features.get("avx512vbmi"))

    def byte_table(self, b: Builder, table: Array) -> Callable[[Vec], Vec]:
        if not self.has_vbmi:
            return super().byte_table(b, table)
        entries = b.constant(table)

        def look_up(keys: Vec) -> Vec:
            low, high = (
                entries.load(at, 64).call(
                    self.vpermi2b, [keys, entries.load(at + 64, 64)], np.uint8
                )
                for at in (0, 128)
            )
            found: Vec = traced(np.where, keys.view(np.int8) < 0, high, low)
            return found

        return look_up
