"""Reads the packed numbers of coded weights, and never past their end."""

from typing import Literal

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.tensor import Array

_WIDEST = 32


class BitStream:
    def __init__(self, data: Array, order: Literal["big", "little"] = "big") -> None:
        """With the order "big", both bytes and fields start with their high bit."""
        self._data, self._order, self._bit = data, order, 0

    def take(self, dtype: str, count: int, alignment: int = 1) -> Array:
        """Whole numbers, from the next byte that is a multiple of `alignment`."""
        self._bit += -self._bit % (8 * alignment)
        return self._advance(8 * count * np.dtype(dtype).itemsize).view(dtype)

    def number(self, dtype: str, alignment: int = 1) -> int:
        return int(self.take(dtype, 1, alignment)[0])

    def fields(self, count: int, bits: int) -> Array:
        """Unsigned numbers of that many bits."""
        if not 0 <= bits <= _WIDEST:
            raise InvalidInput(f"its coded weights have fields of {bits} bits")
        skipped = self._bit % 8
        packed = self._advance(count * bits)
        if bits == 8 and not skipped:
            return packed
        flat = np.unpackbits(packed, bitorder=self._order)[skipped : skipped + count * bits]
        columns = flat.reshape(count, bits).T
        values = np.zeros(count, np.min_scalar_type(2**bits - 1))
        for column in columns if self._order == "big" else columns[::-1]:
            values = values << 1 | column
        return values

    def _advance(self, bits: int) -> Array:
        start, self._bit = self._bit // 8, self._bit + bits
        if self._bit > 8 * self._data.size:
            raise InvalidInput("its coded weights end too soon")
        return self._data[start : -(-self._bit // 8)]
