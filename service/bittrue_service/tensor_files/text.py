"""Splits a text file into blocks of numbers, each under the words that introduce it."""

import math
import re
from collections.abc import Iterator

from charset_normalizer import from_bytes

from bittrue import InvalidInput
from bittrue.runtime.thread_pool import check_stop
from bittrue_service.tensor_files.blocks import Block
from bittrue_service.tensor_files.logs import blocks_in_log, is_plain_numbers
from bittrue_service.tensor_files.numbers import parse_intel_hex, spaced

_HEAD_BYTES = 512
_FLAGS = re.IGNORECASE | re.ASCII
_CONTROL = re.compile(r"[\0-\x08\x0b-\x1a\x1c-\x1f\x7f]")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]")
_PYTHON_WRAPPER = re.compile(r"(?:array|tensor)\((?=\[)|dtype=[\w.]{1,20}\)")
_PANDAS_HEADER = re.compile(r"\A,0(?:,\d++)*+(?=\n0,)")
_COMMENT = re.compile(r"/\*(?:[^*]++|\*(?!/))*+(?:\*/|\Z)|//[^\n]*+")
_C_ARRAY = re.compile(r"=\s*+\{([^;=]*+)")
_C_NAME = re.compile(r"(\w++)\s*+(?:\[[^\]\[]*+\]\s*+)++")
_C_BYTES = re.compile(r"\b(?:unsigned\s+char|uint8_t|u8)\b")
_INTEL_RECORD = re.compile(r":(?:[0-9a-f]{2}){5,260}", _FLAGS)


def decode(content: bytes) -> str:
    """With Unix line ends. Lists of numbers or labels look like noise to the default threshold."""
    # Latin-1 decodes any bytes, so there is always a match.
    encodings = ["utf_8", "utf_16", "cp1252", "latin_1"]
    found = from_bytes(content, cp_isolation=encodings, threshold=math.inf)
    return re.sub(r"\r+\n|\r", "\n", str(found[0]))


def is_text(content: bytes, is_likely: bool) -> bool:
    """For a file that may be raw. Raw values can all be printable, but they seldom form lines."""
    head = decode(content[:_HEAD_BYTES])
    if not head or _CONTROL.search(head):
        return False
    if is_likely:
        return True
    words = head[: head.rfind(" ") + 1 or None].replace(",", " ").split()
    is_list = len(words) > 3 and spaced(" ".join(words[:-1])) is not None
    return is_list or bool(re.search(r"[0-9a-fA-F][,; ]*\n", head))


def blocks_of(text: str, origin: str) -> list[Block]:
    text = _PANDAS_HEADER.sub("index,value", _PYTHON_WRAPPER.sub("", _COLOUR.sub("", text)))
    if (numbers := spaced(text)) is not None and is_plain_numbers(text):
        return [Block(None, rows=[numbers])] if numbers.strip() else []
    lines = [each.strip() for each in text.split("\n")]
    if all(_INTEL_RECORD.fullmatch(each) for each in lines if each):
        content = parse_intel_hex(list(filter(None, lines)), origin)
        return [Block(None, content=bytearray(content))]
    if arrays := list(_c_arrays(_COMMENT.sub(" ", text), origin)):
        return arrays
    return blocks_in_log(lines, origin)


def _c_arrays(source: str, origin: str) -> Iterator[Block]:
    for found in _C_ARRAY.finditer(source):
        check_stop()
        declaration = source[max(found.start() - 400, 0) : found.start()].rpartition(";")[2]
        if names := _C_NAME.findall(declaration):
            numbers = spaced(found[1])
            if numbers is None:
                raise InvalidInput(f"the array {names[-1]} in {origin} holds more than numbers")
            is_bytes = bool(_C_BYTES.search(declaration))
            yield Block(names[-1], 0, [numbers] if numbers.strip() else [], is_bytes=is_bytes)
