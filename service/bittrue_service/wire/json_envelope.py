"""Parses a request's JSON, leaving each tensor's `data` as text.

Those arrays are nearly all of a large body. As Python objects they would take many times their
size, and hold the GIL for seconds. So they are cut out first, and only the rest is parsed here.
"""

import itertools
import json
import re
import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np

from bittrue import InvalidInput, LimitExceeded
from bittrue.memory import claim
from bittrue_service.wire import HEADER_LENGTH

# What may remain once the arrays are cut out. Per-channel scales are most of a large one.
MAX_ENVELOPE_BYTES = 2 * 2**20
NON_FINITE = (b'"NaN"', b'"Infinity"', b'"-Infinity"')

# A quote within a string is escaped, so in valid JSON this can only be a key.
_DATA_KEY = re.compile(rb'"data"(?<!\\"data")\s*:\s*(?=\[)')
# An id of printable ASCII without escapes, so that its text is its value.
_PLAIN_ID = re.compile(rb'"id"\s*:\s*"([ !#-\[\]-~]{0,1024})"')
_COUNTED_AT_ONCE = 2**18
_MAX_FIELDS = 256
# Each value costs far more as a Python object than as text.
_MAX_VALUES = 2**18
_VALUE_BYTES = 400
# A character may take four bytes, both in the document and in the string parsed from it.
_TEXT_COPIES, _ASCII_COPIES = 10, 3
_NOT_TEXT = (
    f"the body is not JSON text. Binary tensors need the header {HEADER_LENGTH}, "
    "and a compressed body needs Content-Encoding"
)
_FIXED = ", a limit that no flag raises"
_PLACEHOLDER = secrets.token_hex(16)


@dataclass(slots=True, repr=False)
class ArrayText:
    """`text[start:stop]` opens and closes with a bracket. Nothing else has been checked."""

    text: bytes
    start: int
    stop: int

    @classmethod
    def of(cls, value: Any) -> "ArrayText":
        """Also takes a value that was parsed with the envelope; a lone number is one element."""
        if isinstance(value, ArrayText):
            return value
        text = json.dumps(value if isinstance(value, list) else [value], default=repr).encode()
        return cls(text, 0, len(text))

    def count(self, token: bytes) -> int:
        return self.text.count(token, self.start, self.stop)

    def count_commas(self) -> int:
        """numpy counts a long text twenty times as fast."""
        if self.stop - self.start < 4096:
            return self.count(b",")
        chars = np.frombuffer(self.text, np.uint8)[self.start : self.stop]
        starts = range(0, len(chars), _COUNTED_AT_ONCE)
        return sum(
            int(np.count_nonzero(chars[n : n + _COUNTED_AT_ONCE] == ord(","))) for n in starts
        )

    def has(self, token: bytes, skip: int = 0) -> bool:
        return self.text.find(token, self.start + skip, self.stop) >= 0

    def __repr__(self) -> str:
        return self.text[self.start : min(self.stop, self.start + 80)].decode(errors="replace")


class Outline:
    """A document's arrays, and the text around them, not parsed yet."""

    def __init__(self, text: bytes, max_envelope: int = MAX_ENVELOPE_BYTES) -> None:
        # Windows tools save JSON as UTF-16. A large UTF-8 body is spared the copies.
        if (encoding := json.detect_encoding(text)) != "utf-8":
            claim(_TEXT_COPIES * len(text))
            text = text.decode(encoding, "replace").encode()
        self.envelope, self.arrays = _cut_out_arrays(text, max_envelope)

    def without_id(self) -> tuple[bytes, str | None]:
        """Takes out the value of "id", if it is plain and no other field can have that name."""
        text = self.envelope
        if text.count(b'"id"') != 1 or b"\\" in text or not (found := _PLAIN_ID.search(text)):
            return text, None
        rest = b"%b%b%b" % (text[: found.start(1)], _PLACEHOLDER.encode(), text[found.end(1) :])
        return rest, found[1].decode()

    def parse(self, max_depth: int) -> Any:
        return _parse(self.envelope, self.arrays, max_depth)


def parse_document(text: bytes, max_depth: int, max_envelope: int = MAX_ENVELOPE_BYTES) -> Any:
    return Outline(text, max_envelope).parse(max_depth)


def _parse(envelope: bytes, arrays: list[ArrayText], max_depth: int) -> Any:
    if (values := envelope.count(b",")) > _MAX_VALUES:
        raise LimitExceeded(
            f"the JSON has over {_MAX_VALUES:,} values beside its tensors' data{_FIXED}"
        )

    is_ascii = envelope.isascii() and b"\\u" not in envelope
    claim((_ASCII_COPIES if is_ascii else _TEXT_COPIES) * len(envelope) + _VALUE_BYTES * values)

    def restore(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields) > _MAX_FIELDS:
            raise LimitExceeded(f"an object in the JSON has over {_MAX_FIELDS} fields{_FIXED}")
        members = dict(fields)
        if len(members) < len(fields):
            keys = sorted(key for key, _ in fields)
            repeated = next(key for key, after in itertools.pairwise(keys) if key == after)
            raise InvalidInput(f"the JSON gives the field {repeated!r:.80} twice in one object")
        if isinstance(data := members.get("data"), str) and data.startswith(_PLACEHOLDER):
            members["data"] = arrays[int(data.removeprefix(_PLACEHOLDER))]
        return members

    try:
        document = json.loads(envelope.decode(), object_pairs_hook=restore)
    except RecursionError:
        raise _too_deep(max_depth) from None
    except UnicodeDecodeError:
        raise InvalidInput(_NOT_TEXT) from None
    except ValueError as error:
        raise InvalidInput(_why_not_json(error)) from None
    if envelope.count(b"[") + envelope.count(b"{") > max_depth:
        _check_depth(document, max_depth)
    return document


def _cut_out_arrays(text: bytes, max_envelope: int) -> tuple[bytes, list[ArrayText]]:
    pieces, arrays = [], list[ArrayText]()
    copied, room = 0, max_envelope
    while key := _DATA_KEY.search(text, copied, copied + room):
        array = _array_at(text, key.end())
        if array is None:
            # It is refused in the end, so the arrays after it need no speed.
            break
        pieces += [text[copied : array.start], f'"{_PLACEHOLDER}{len(arrays)}"'.encode()]
        room -= len(pieces[-2]) + len(pieces[-1])
        arrays.append(array)
        copied = array.stop
    if len(text) - copied > room:
        if key:
            raise InvalidInput(
                f"the data at byte {key.end()} is truncated, or holds what is not a number"
            )
        raise LimitExceeded(
            f"the JSON has over {max_envelope:,} bytes beside its tensors' data{_FIXED}"
        )
    return b"".join([*pieces, text[copied:]]), arrays


def _array_at(text: bytes, start: int) -> ArrayText | None:
    """An array of numbers or of base64 ends before the next key, or the end of its object."""
    brace = text.find(b"}", start)
    if brace < 0:
        return None
    colon = text.find(b":", start, brace)
    array = ArrayText(text, start, text.rfind(b"]", start, brace if colon < 0 else colon) + 1)
    if array.stop == 0 or array.has(b"{"):
        return None
    # Otherwise its last bracket might be inside a string.
    if array.has(b'"') and (array.count(b'"') % 2 or array.has(b'\\"')):
        return None
    return array


def _why_not_json(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "the body holds a number with too many digits"
    if "\0" in error.doc:
        return _NOT_TEXT
    if not error.doc.strip():
        return "the body is empty; it must be a JSON object"
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return "the body is truncated: its JSON ends too soon"
    near = re.sub(f'"?{_PLACEHOLDER}\\d*"?', "[...]", error.doc[error.pos : error.pos + 400])
    return f"the body is not valid JSON: {error.msg}, at {near[:40]!r}"


def _check_depth(document: Any, max_depth: int) -> None:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(max_depth):
        members = (x.values() if isinstance(x, dict) else x for x in level)
        level = [each for group in members for each in group if isinstance(each, dict | list)]
    if level:
        raise _too_deep(max_depth)


def _too_deep(max_depth: int) -> LimitExceeded:
    return LimitExceeded(f"the JSON is nested more than {max_depth} deep (--max-json-depth)")
