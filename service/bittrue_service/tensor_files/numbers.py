"""Numbers written as text: decimal, hexadecimal, and the rows of a memory dump."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue import InvalidInput
from bittrue.tensor import Array, DType

_DECIMAL = r"[+-]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:e[+-]?+\d++)?+|nan|inf(?:inity)?+)"
_SEPARATORS = str.maketrans(dict.fromkeys(",;[]{}()\"'", " "))
_FLAGS = re.IGNORECASE | re.ASCII
_PLAIN = re.compile(rf"(?:\s*+(?:[+-]?0x[0-9a-f]++[ul]*+|{_DECIMAL}[ful]*+)(?!\S))*+\s*+", _FLAGS)
_BARE_HEX = re.compile(r"[0-9a-f\s]*+", _FLAGS)
_DECIMAL_COMMAS = re.compile(
    r"(?:\s*+[+-]?\d++(?:,\d++)?+(?:e[+-]?\d++)?+ *+(?:[;\t\n]|$))*+\s*+", _FLAGS
)
# printf's %4d leaves no room before -100 to -128.
_TOUCHING = re.compile(r"-(?<=\d-)1[012]\d(?![^\s-])")
_FRACTION = re.compile(r"\.|\d[eE]|n", _FLAGS)
_C_SUFFIX = re.compile(r"(?<=[\d.])[ful]++(?!\S)", _FLAGS)
_LONGEST_WORD = 16


@dataclass(frozen=True, eq=False)
class Words:
    """Unsigned words of `size` bytes. Only a tensor's datatype says which values they are."""

    words: Array
    size: int

    def values(self, dtype: DType, count: int) -> bytes:
        """A word is one of `count` elements, in two's complement, or else a piece of memory."""
        words, bits = self.words, 8 * dtype.itemsize
        unsigned = np.dtype(f"<u{dtype.itemsize}")
        is_one_each = self.size == dtype.itemsize or words.size == count
        if self.size > dtype.itemsize:
            # printf's %x shows a negative int8 as ffffff80.
            signs = np.uint64((1 << (8 * self.size - bits + 1)) - 1)
            fits = ((words >> np.uint64(bits) == 0) | (words >> np.uint64(bits - 1) == signs)).all()
            is_one_each = bool(fits) and words.size * self.size != count * dtype.itemsize
        return words.astype(unsigned if is_one_each else f"<u{self.size}").tobytes()


def spaced(text: str) -> str | None:
    """The text with only spaces between its numbers, or None if it holds anything else."""
    if ";" in text and "," in text and _DECIMAL_COMMAS.fullmatch(text):
        text = text.replace(",", ".")
    text = text.translate(_SEPARATORS)
    if _PLAIN.fullmatch(text) or _BARE_HEX.fullmatch(text):
        return text
    text, count = _TOUCHING.subn(r" \g<0>", text)
    return text if count and _PLAIN.fullmatch(text) else None


def parse_numbers(text: str, origin: str, is_hex_file: bool = False) -> Array | bytes | Words:
    """`text` is from `spaced`. Integers and floats are values; hexadecimal is bits."""
    lower = text.lower()
    tokens = lower.split()
    if "0x" in lower:
        if all(each.startswith("0x") or each == "0" for each in tokens):
            return _words([each.removeprefix("0x").rstrip("ul") for each in tokens], origin)
        return _integers([x.rstrip("ul") for x in tokens], origin, 0)
    if _BARE_HEX.fullmatch(lower) and _is_hex(lower, tokens, is_hex_file):
        return _words(tokens, origin)
    if not _PLAIN.fullmatch(lower):
        raise InvalidInput(f"{origin} mixes hexadecimal numbers with others")
    tokens = _C_SUFFIX.sub("", lower).split()
    if not _FRACTION.search(lower):
        return _integers(tokens, origin, 10)
    try:
        return np.array(list(map(float, tokens)), np.float64)
    except ValueError as error:
        raise InvalidInput(f"{origin} holds what is not a number: {error!s:.200}") from None


def if_hex(rows: Sequence[str]) -> Words | None:
    """For numbers that were read as decimal. A softmax's `80 80 95 80` may be either."""
    text = " ".join(rows)
    if not re.fullmatch(r"[\d\s]*+", text, re.ASCII):
        return None
    tokens = text.split()
    widths = set(map(len, tokens))
    words = _words(tokens, "") if widths <= {1, 2} or widths in ({4}, {8}) else None
    return words if isinstance(words, Words) else None


def _is_hex(text: str, tokens: Sequence[str], is_hex_file: bool) -> bool:
    """Hexadecimal may happen to hold no letter. Its words then still have one, even width."""
    if re.search("[a-f]", text):
        return True
    widths = set(map(len, tokens))
    if max(widths, default=0) > 20:
        return True
    is_even = len(widths) == 1 and widths.pop() % 2 == 0
    return is_even and (is_hex_file or any(each.startswith("0") for each in tokens))


def _words(tokens: Sequence[str], origin: str) -> bytes | Words:
    digits = max(map(len, tokens))
    if digits > _LONGEST_WORD:
        if any(len(each) % 2 for each in tokens):
            raise InvalidInput(f"{origin} has an odd number of hexadecimal digits in a row")
        return bytes.fromhex("".join(tokens))
    size = next(each for each in (1, 2, 4, 8) if 2 * each >= digits)
    return Words(np.array([int(each, 16) for each in tokens], np.uint64), size)


def _integers(tokens: Sequence[str], origin: str, base: int) -> Array:
    try:
        values = [int(each, base) for each in tokens]
        return np.array(values, np.uint64 if max(values, default=0) >= 2**63 else np.int64)
    except (ValueError, OverflowError) as error:
        raise InvalidInput(f"{origin} holds what is no 64-bit integer: {error!s:.200}") from None


def parse_intel_hex(lines: Sequence[str], origin: str) -> bytes:
    """A record is a count, an address, a type, the data and a checksum. Type 0 holds data."""
    content, base, expected = bytearray(), 0, None
    for number, line in enumerate(lines, 1):
        record = bytes.fromhex(line[1:])
        if len(record) != record[0] + 5 or sum(record) % 256:
            raise InvalidInput(f"record {number} of {origin} has a wrong length or checksum")
        kind, data = record[3], record[4:-1]
        if kind in (2, 4):
            base = int.from_bytes(data) << (4 if kind == 2 else 16)
        elif kind == 0:
            address = base + int.from_bytes(record[1:3])
            if expected not in (None, address):
                raise InvalidInput(f"record {number} of {origin} does not follow the one before")
            content += data
            expected = address + len(data)
    return bytes(content)
