"""Every way in which this machine can compute a result."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from bittrue.native.isa import Isa, available_isas
from bittrue.native.isa.vnni import Avx512Vnni


class SpelledOutVnni:
    """Keeps a set's widths, tiles and operand forms, and spells its instructions out.

    It lets a CPU without the extension run all of that path but the intrinsics themselves.
    """

    add_pair_products = Isa.add_pair_products
    pack = Isa.pack
    has_vbmi = False

    def shuffle_bytes(self, entries, keys):
        found = np.zeros_like(keys)
        for key in range(16):
            entry = entries.take([lane & ~15 | key for lane in range(keys.lanes)])
            found = np.where(keys & 0x8F == key, entry, found)
        return found

    def add_quad_products(self, total, values, weights):
        unsigned, signed = values.view(np.uint16), weights.view(np.int16)
        for value, weight in ((unsigned & 255, signed << 8 >> 8), (unsigned >> 8, signed >> 8)):
            # An unsigned byte times a signed one fits 16 bits, so a lane holds two products.
            products = (value.view(np.int16) * weight).view(np.int32)
            total = total + (products << 16 >> 16) + (products >> 16)
        return total


class ModelledVnni(SpelledOutVnni, Avx512Vnni):
    pass


ISAS = {"avx512-vnni": ModelledVnni()} | available_isas()
ENGINES = ("reference", *ISAS)


@contextmanager
def using(engine):
    """Yields the name of the backend to ask for."""
    if engine == "reference":
        yield "reference"
        return
    with mock.patch("bittrue.native.backend.current_isa", return_value=ISAS[engine]):
        yield "native"
