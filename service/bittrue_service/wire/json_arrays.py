"""Turns a JSON array's text into a tensor. No value is wrapped, truncated or guessed.

The text is read in slices, so memory stays near the tensor's own size and other threads get turns.
"""

import json
import math
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from bittrue import InvalidInput
from bittrue.memory import empty, reserved
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Array, DType, Shape
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.int8_parser import read_bytes
from bittrue_service.wire.json_envelope import ArrayText

_SLICE_BYTES = 2**18
_LONGEST_VALUE = 2**17
# Up to this, setting out takes longer than parsing.
_SHORT_BYTES = 2**13
_MAX_BYTES_AT_ONCE = 2**21
_BYTES = np.dtype(np.int8), np.dtype(np.uint8)
_BRACKETS_AS_SPACES = bytes.maketrans(b"[]", b"  ")
_WHITESPACE = b" \t\r\n"
# Every byte but the three of an array's structure becomes "0".
_STRUCTURE = bytes(byte if byte in b"[]," else ord("0") for byte in range(256))
_MINUS_ZERO = re.compile(rb"-(?<![eE]-)0(?![.\deE])")
_WIDE = {"i": ("q", np.int64), "u": ("Q", np.uint64), "d": ("d", np.float64)}
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
# Each spelling comes before those that it contains.
_WORDS = {
    f"{quote}{word}{quote}".encode(): value
    for quote in ('"', "")
    for word, value in reversed(_NON_FINITE.items())
}


def parse_array(array: ArrayText, dtype: DType, shape: Shape) -> Array:
    """Errors are phrased to follow the tensor's name."""
    size = math.prod(shape)
    is_nested = array.has(b"[", skip=1) or array.text.find(b"]", array.start) != array.stop - 1
    if not is_nested and (whole := _at_once(array, dtype)) is not None and len(whole) == size:
        return whole.reshape(shape)
    commas = array.count_commas()
    count = commas + 1
    if size == 0 or commas == 0:
        count *= any(piece.strip(b"[]," + _WHITESPACE) for piece in _slices(array))
    if count != size:
        if (
            array.text[max(array.start, array.stop - 80) : array.stop]
            .rstrip(b"]" + _WHITESPACE)
            .endswith(b",")
        ):
            raise InvalidInput("has data that is not valid JSON: it ends in a comma")
        raise InvalidInput(
            f"has {count:,} values in its data, but shape {list(shape)} takes {size:,}"
        )
    values = empty((size,), dtype)
    if size:
        with reserved(4 * (array.stop - array.start) * is_nested):
            is_misnested = is_nested and not _is_nested_like(array, shape)
        if is_misnested:
            raise InvalidInput(
                f"has data whose nesting contradicts the shape {list(shape)}; "
                "send it flat, or nested exactly like the shape"
            )
        filled = 0
        for piece in _slices(array, inset=1):
            numbers = _parse_slice(piece, dtype, filled)
            values[filled : filled + len(numbers)] = numbers
            filled += len(numbers)
        if filled != size:
            raise InvalidInput("has data that is not valid JSON: a comma has no value beside it")
    return values.reshape(shape)


def _at_once(array: ArrayText, dtype: DType) -> Array | None:
    """The common cases of a flat list, without the passes that slicing and wording errors take."""
    length = array.stop - array.start
    if length < _SHORT_BYTES:
        return _quickly(array.text[array.start : array.stop], dtype)
    if dtype in _BYTES and length <= _MAX_BYTES_AT_ONCE:
        return read_bytes(array.text, dtype, array.start, array.stop)
    return None


def _slices(array: ArrayText, inset: int = 0) -> Iterator[bytes]:
    """Cuts at commas, and leaves those out. An inset of 1 leaves out the outer brackets too."""
    start, end = array.start + inset, array.stop - inset
    while start < end:
        comma = array.text.find(b",", start + _SLICE_BYTES, end)
        stop = end if comma < 0 else comma
        check_stop()
        piece = array.text[start:stop]
        last = piece[_SLICE_BYTES:]
        if len(last) > _LONGEST_VALUE < len(last) - sum(map(last.count, _WHITESPACE)):
            raise InvalidInput("has data that is not valid JSON: it goes on and on without a comma")
        yield piece
        start = stop + 1


def _is_nested_like(array: ArrayText, shape: Shape) -> bool:
    outlines = []
    for piece in _slices(array):
        structure = piece.translate(_STRUCTURE, _WHITESPACE)
        chars = np.frombuffer(structure, np.uint8)
        opens, closes, is_value = (chars == char for char in b"[]0")
        if (is_value[:-1] & opens[1:]).any() or (closes[:-1] & is_value[1:]).any():
            return False
        outlines.append(structure.translate(None, b"0"))
    found, expected = b",".join(outlines), b""
    for size in reversed(shape):
        if (len(expected) + 1) * size > len(found):
            return False
        expected = b"[" + (expected + b",") * (size - 1) + expected + b"]"
    return found == expected


def _parse_slice(listed: bytes, dtype: DType, first: int) -> Array:
    is_long = dtype in _BYTES and len(listed) >= _SHORT_BYTES
    if is_long and (numbers := read_bytes(listed, dtype)) is not None:
        return numbers
    text = b"[%b]" % listed.translate(_BRACKETS_AS_SPACES)
    if (numbers := _quickly(text, dtype)) is not None:
        return numbers
    try:
        # As a float, "-0" keeps its sign.
        items = json.loads(
            text, parse_int=_float if dtype.kind == "f" else None, parse_float=_float
        )
    except (ValueError, RecursionError) as error:
        at = getattr(error, "pos", 0)
        near = text[max(at - 10, 1) : at + 10].decode(errors="replace")
        raise InvalidInput(f"has data that is not valid JSON, near {near!r}") from None
    limits = _limits(dtype)
    return np.array([_checked(x, dtype, limits, first + n) for n, x in enumerate(items)], dtype)


def _quickly(text: bytes, dtype: DType) -> Array | None:
    """None leaves the slice to the careful path, which words the errors."""
    if dtype.kind == "f":
        # orjson reads "-0" as the integer, which has no sign.
        return _floats(_MINUS_ZERO.sub(b"-0.0", text), dtype)
    if dtype.kind == "b":
        # With the spaces, "-true" does not become a number.
        text = text.replace(b"true", b" 1 ").replace(b"false", b" 0 ")
    wide = _parsed(text, "u" if dtype.kind == "u" else "i")
    if wide is None:
        # 3.0 is 3, but beyond 2^53 a literal with a point has already lost digits.
        reals = _parsed(text, "d")
        if reals is None or not ((abs(reals) < 2**53) & (np.rint(reals) == reals)).all():
            return None
        wide = reals.astype(np.int64)
        if dtype.kind == "u" and (wide < 0).any():
            return None
    numbers = wide.astype(dtype)
    return numbers if numbers.astype(wide.dtype).tobytes() == wide.tobytes() else None


def _floats(text: bytes, dtype: DType) -> Array | None:
    if (wide := _parsed(text, "d")) is not None:
        with np.errstate(all="ignore"):
            numbers = wide.astype(dtype)
        return numbers if np.isfinite(numbers).all() else None
    # The words are read twice: as 0, and as their places in the table. Numbers read alike.
    zeroed = numbered = text
    for place, word in enumerate(_WORDS, 1):
        zeroed, numbered = zeroed.replace(word, b" 0 "), numbered.replace(word, b" %d " % place)
    finite = None if zeroed == text else _floats(zeroed, dtype)
    if finite is None or (marked := _parsed(numbered, "d")) is None:
        return None
    places = np.where(finite == 0, marked, 0).astype(np.intp)
    return np.where(places, np.array([0, *_WORDS.values()], dtype)[places], finite)


def _parsed(text: bytes, kind: str) -> Array | None:
    """`struct` refuses what is no number of that kind, except for true and false."""
    if b"t" in text or b"f" in text:
        return None
    code, dtype = _WIDE[kind]
    try:
        numbers = orjson.loads(text)
        return np.frombuffer(struct.pack(f"{len(numbers)}{code}", *numbers), dtype)
    except (ValueError, TypeError, struct.error):
        return None


def _float(text: str) -> Any:
    """A literal too large for any float stays text, so that it cannot pass for infinity."""
    number = float(text)
    return number if math.isfinite(number) else text


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind != "f":
        return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # Whatever is nearer to the largest float than half a step rounds to it.
    info = np.finfo(dtype)
    bound = math.nextafter(float(info.max) + 2.0 ** (info.maxexp - info.nmant - 2), 0)
    return -bound, bound


def _checked(item: Any, dtype: DType, limits: tuple[float, float], index: int) -> Any:
    low, high = limits
    is_number = type(item) in (int, float)
    if dtype.kind == "f":
        if isinstance(item, str) and item in _NON_FINITE:
            return _NON_FINITE[item]
        if is_number and (low <= item <= high or not math.isfinite(item)):
            return item
        rule = f'a number within +-{high:.7g}, "NaN", "Infinity" or "-Infinity"'
    else:
        is_legal = is_number or (dtype.kind == "b" and isinstance(item, bool))
        # Beyond 2^53 a literal with a point has already lost digits.
        if is_legal and low <= item <= high and (isinstance(item, int) or _is_whole(item)):
            return int(item)
        rule = "true or false" if dtype.kind == "b" else f"a whole number from {low} to {high}"
    raise InvalidInput(
        f"has the value {json.dumps(item):.80} at index {index}; {NAMES[dtype]} takes {rule}"
    )


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) < 2**53
