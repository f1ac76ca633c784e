"""Reads a long list of bytes, which is what a quantized image is in JSON.

A JSON parser takes several branches for each number and holds the GIL, and on an image that is
half the time of the model. The vector loop in digits.ll is several times as fast, without the GIL.
"""

import ctypes
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bittrue.native.isa import Isa
from bittrue.native.jit import MachineCode, compile_object
from bittrue.tensor import Array, DType

_BLOCK = 64
_MARGIN = 4


def read_bytes(text: bytes, dtype: DType, start: int = 0, stop: int | None = None) -> Array | None:
    """For int8 and uint8. Brackets count as white space, so the caller checks the nesting.

    None means that `text[start:stop]` is not such a list, or that a number does not fit the
    datatype. It may be wrong, or only be spelled in another way.
    """
    if sys.byteorder != "little":
        return None
    start, stop, _ = slice(start, stop).indices(len(text))
    # It is read in place if what comes before it cannot pass for part of a number.
    if start < _MARGIN or stop < start or text[start - 1] not in b": \t\r\n":
        return read_bytes(b" " * _MARGIN + text[start:stop], dtype, _MARGIN)
    length = (stop - start) // _BLOCK * _BLOCK
    # At least one space follows, so that the last number ends too.
    tail = text[start + length - _MARGIN : stop].ljust(_MARGIN + _BLOCK)
    # No two runs of digits end next to each other.
    values = np.empty((length + _BLOCK) // 2, np.int16)
    places = _address(text) + start, length, _address(tail) + _MARGIN, values.ctypes.data
    if (count := compiled_reader()(*places)) < 0:
        return None
    numbers = values[:count].astype(dtype)
    return numbers if (numbers == values[:count]).all() else None


def _address(text: bytes) -> int:
    return int(np.frombuffer(text, np.uint8).ctypes.data)


@cache
def compiled_reader() -> Any:
    """The first call compiles it, and may have to wait for a model that is being compiled."""
    source = Path(__file__).with_suffix(".ll").read_text("ascii")
    code = MachineCode(compile_object(source, Isa()))
    pointer, size = ctypes.c_void_p, ctypes.c_int64
    signature = ctypes.CFUNCTYPE(size, pointer, size, pointer, pointer)
    function: Any = signature(code.address("read_list"))
    # The function must keep its code alive.
    function.code = code
    return function
