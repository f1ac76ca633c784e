"""Splits a text file into blocks of numbers, each under the words that introduce it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from charset_normalizer import from_bytes

from bittrue import InvalidInput
from bittrue.runtime.thread_pool import check_stop
from bittrue_service.tensor_files.numbers import parse_intel_hex, spaced

_HEAD_BYTES = 512
_LONGEST_LABEL = 2000
_FLAGS = re.IGNORECASE | re.ASCII
_CONTROL = re.compile(r"[\0-\x08\x0b-\x1a\x1c-\x1f\x7f]")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]")
_COMMENT = re.compile(r"/\*(?:[^*]++|\*(?!/))*+(?:\*/|\Z)|//[^\n]*+")
_C_ARRAY = re.compile(r"=\s*+\{([^;=]*+)")
_C_NAME = re.compile(r"(\w++)\s*+(?:\[[^\]\[]*+\]\s*+)++")
_C_BYTES = re.compile(r"\b(?:unsigned\s+char|uint8_t|u8)\b")
_INTEL_RECORD = re.compile(r":(?:[0-9a-f]{2}){5,260}", _FLAGS)
# What terminals and loggers put first: a time, Zephyr's level and module, or ESP-IDF's.
_STAMP = re.compile(
    r"(?:\[ *\d[\d:., T-]{0,30}[:.]\d[\d,]{0,9}\]|\d\d:\d\d:\d\d[.,\d]{0,10}(?: ->)?)\s*"
    r"(?:<\w{3}> [\w.]{1,40}: )?|[IDWEV] \(\d{1,12}\) [\w.-]{1,40}: |\[(?:INFO|DEBUG|INF|DBG)\] "
)
_ADDRESS = r"(?:0x)?[0-9a-f]{4,16}"
# xxd and `hexdump -C` group bytes in memory's order, and then show them as characters.
_XXD = re.compile(rf"{_ADDRESS}: ((?:[0-9a-f]{{2,8}} ){{1,64}}) +.{{1,64}}", _FLAGS)
_HEXDUMP = re.compile(rf"(?:{_ADDRESS}:? +)?((?:[0-9a-f]{{2}} +){{1,64}})\|.{{1,64}}", _FLAGS)
_ROW = re.compile(r"(?:0x[0-9a-f]{2,16}|\d[0-9a-f]{3,15})(?: <[^>]{1,200}>)?:\s", _FLAGS)
_CRC_NAME = r"crc(?:[-_ ]?32(?![0-9a-f]))?+"
# printf's %d shows half of all checksums as negative.
_CRC_FORMS = r"0x[0-9a-f]{1,8}|(?<=[\s:=])-\d{1,10}"
_CRC = re.compile(rf"(?<![a-z]){_CRC_NAME}[\s:=]*+({_CRC_FORMS}|[0-9a-f]{{1,10}})\b", _FLAGS)
_CRC_OF = re.compile(
    rf"{_CRC_NAME}(?: of |\W)(.{{1,300}}?)[\])]?[ :=]++({_CRC_FORMS}|[0-9a-f]{{8,10}})", _FLAGS
)
_LISTED = r"(?:(?:-?\d++(?:\.\d++)?+|0x\w++|[0-9a-f]{2})[\s,;]++)"
# A serial line's noise may come first.
_STARTS_AS_ROW = re.compile(rf"[^\w\s#\[(/-]{{0,4}}{_LISTED}{{2}}", _FLAGS)
# More numbers than a shape has.
_HOLDS_A_ROW = re.compile(rf"(?<![\w.]){_LISTED}{{7}}", _FLAGS)
_COUNTED = re.compile(
    r"(?:\b|_)(?:len|length|size|shape|dims|count|n|scale|zp|zero_point)$", _FLAGS
)
_NUMBERED = re.compile(r"\b(?:layer|node|op|tensor)$", _FLAGS)
_SHAPE = re.compile(r"\s*[\[(]\s*\d+(?:\s*[, ]\s*\d+){0,5},?\s*[\])]\s*:?\s*")


@dataclass
class Block:
    """`rows` are from `spaced`. Without a label, it is all that its file holds."""

    label: str | None
    line: int = 1
    rows: list[str] = field(default_factory=list)
    content: bytearray = field(default_factory=bytearray)
    crc32: tuple[int, ...] = ()
    # Its decimal numbers are memory's bytes, as in a C array of `unsigned char`.
    is_bytes: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.rows or self.content or self.crc32)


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


def crc32_readings(token: str) -> tuple[int, ...]:
    if token.startswith("-"):
        return (int(token) % 2**32,)
    if not token.isdecimal():
        return (int(token, 16),)
    return (int(token), int(token, 16)) if len(token) <= 8 else (int(token),)


def blocks_of(text: str, origin: str) -> list[Block]:
    text = _COLOUR.sub("", text)
    if (numbers := spaced(text)) is not None and not _has_hex_heading(text):
        return [Block(None, rows=[numbers])] if numbers.strip() else []
    lines = [each.strip() for each in text.split("\n")]
    if all(_INTEL_RECORD.fullmatch(each) for each in lines if each):
        content = parse_intel_hex(list(filter(None, lines)), origin)
        return [Block(None, content=bytearray(content))]
    if arrays := list(_c_arrays(_COMMENT.sub(" ", text), origin)):
        return arrays
    return _from_log(
        [line[found.end() :] if (found := _STAMP.match(line)) else line for line in lines], origin
    )


def _has_hex_heading(text: str) -> bool:
    """Names such as `add` and `fc1` are hexadecimal numbers too."""
    return bool(re.search(r"^[a-fA-F]\w{1,7}\n *+\S++ ++\S", text, re.MULTILINE))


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


def _from_log(lines: list[str], origin: str) -> list[Block]:
    blocks = [Block(None)]
    for number, line in enumerate(lines, 1):
        check_stop()
        block, following = blocks[-1], lines[number] if number < len(lines) else ""
        if row := _XXD.fullmatch(line) or _HEXDUMP.fullmatch(line):
            digits = "".join(row[1].split())
            if len(digits) % 2 == 0 and (
                row.re is _HEXDUMP or spaced(line[row.start(1) :]) is None or block.content
            ):
                block.content += bytes.fromhex(digits)
                continue
        if line == "*" and block.content:
            raise InvalidInput(
                f"line {number} of {origin} stands for repeated rows; use hexdump -v"
            )
        if row := _ROW.match(line) or re.match(r"@[0-9a-fA-F]+\b", line):
            line = line[row.end() :]
        numbers = spaced(line.partition("//")[0])
        if numbers is not None and not _has_hex_heading(f"{line}\n{following[:100]}"):
            # hexdump ends with the address after the last byte.
            if numbers.strip() and not block.content:
                block.rows.append(numbers)
            continue
        label, numbers, crc32 = _split(line, has_more=bool((spaced(following) or "").strip()))
        # A checksum covers the values that are passed over.
        if not crc32 and (
            _STARTS_AS_ROW.match(line) or _HOLDS_A_ROW.search(label[:_LONGEST_LABEL])
        ):
            raise InvalidInput(
                f"line {number} of {origin} has text among its numbers: {line!r:.80}"
            )
        label = re.sub(r"\[\s*(?:0x)?[0-9a-f]+(?:(?::|\.\.)\d+)?\s*\]$", "", label).strip()
        is_new = label != block.label or (block.rows and not (numbers or crc32))
        # A checksum with no name belongs to the tensor before it.
        if is_new and (label or not crc32):
            blocks.append(block := Block(label[:_LONGEST_LABEL], number))
        block.rows += [numbers] if numbers else []
        block.crc32 = crc32 or block.crc32
    return [each for each in blocks if not each.is_empty]


def _split(line: str, has_more: bool) -> tuple[str, str, tuple[int, ...]]:
    """A line's words, the numbers that end it, and its CRC-32."""
    crc32: tuple[int, ...] = ()
    if found := _CRC_OF.fullmatch(line):
        return found[1].strip(" :="), "", crc32_readings(found[2].lower())
    if found := _CRC.search(line):
        crc32 = crc32_readings(found[1].lower())
        line = f"{line[: found.start()]}{line[found.end() :]}".strip(" ,:=")
    head = line[:_LONGEST_LABEL]
    marks = [each.end() for each in re.finditer(r":(?!\d{1,2}(?:$|[\s:]\s*\D|: ))|=", head)]
    gaps = [each.end() for each in re.finditer(r"[\s,;]+", head)]
    for at in (*marks[-1:], *gaps[:16]):
        label, rest = line[:at].rstrip(" \t:=,;"), line[at:]
        numbers = spaced(rest)
        count = len(numbers.split(None, 3)) if numbers else 0
        if not numbers or not count or label.count("[") > label.count("]"):
            continue
        if at not in marks and _NUMBERED.search(label):
            continue
        is_size = _COUNTED.search(label) or (has_more and _SHAPE.fullmatch(rest))
        if is_size or (at not in marks and count < 2):
            break
        return label, numbers, crc32
    return line.rstrip(" \t:=,;[{"), "", crc32
