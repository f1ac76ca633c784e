"""Finds the tensors in a serial log or a memory dump, line by line."""

import re
from collections.abc import Sequence

from bittrue import InvalidInput
from bittrue.runtime.thread_pool import check_stop
from bittrue_service.tensor_files.blocks import Block, is_zero
from bittrue_service.tensor_files.numbers import spaced

_LONGEST_LABEL = 2000
# The most that a row's offset grows by, where only that tells it from a name such as `fc1`.
_LONGEST_ROW = 256
_FLAGS = re.IGNORECASE | re.ASCII
# What terminals and loggers put first: a time, Zephyr's level and module, ESP-IDF's, an RTT
# channel, or a level alone.
_STAMP = re.compile(
    r"(?:\d\d> )?(?:(?:\[ *\d[\d:., T-]{0,30}[:.]\d[\d,]{0,9}\]|\d\d:\d\d:\d\d[.,\d]{0,10}(?: ->)?)"
    r"\s*(?:<\w{3}> [\w.]{1,40}: )?)?(?:[IDWEV] \(\d{1,12}\) (?P<tag>[\w.-]{1,40}): "
    r"|\[(?:INFO|DEBUG|INF|DBG)\] |(?:INFO|DEBUG)(?: -|:) )?\s*"
)
_ADDRESS = r"(?:0x)?[0-9a-f]{4,16}"
# xxd and `hexdump -C` group bytes in memory's order, and then show them as characters.
_XXD = re.compile(rf"({_ADDRESS}): ((?:[0-9a-f]{{2,8}} ){{1,64}}) +.{{1,64}}", _FLAGS)
_HEXDUMP = re.compile(rf"(?:({_ADDRESS}):? +)?((?:[0-9a-f]{{2}} +){{1,64}})\|.{{1,64}}", _FLAGS)
_NUMBER = r"(?:0x)?[0-9a-f]{1,16}"
# An offset ends in a mark, or is padded and plainly longer than the values after it.
_OFFSET = re.compile(
    rf"(?:row )?({_NUMBER})(?: <[^>]{{1,200}}>)? ?[:=|]|@({_NUMBER})\b"
    r"|(?P<bare>0[0-9a-f]{5,15})(?=\s++-?\w{1,4}(?:\s|$))"
    r"|(0x[0-9a-f]{4,16})(?=(?: ++[0-9a-f]{2})++$)",
    _FLAGS,
)
_PLAIN_ADDRESS = re.compile(r"0x\w{2,}|\d\w{3,}|(?=\D*\d)\w{8,}", _FLAGS)
_INDEX = r"\[ *+(?:\d{1,9}(?:, *\d{1,9}){1,7}|(?:0x)?[0-9a-f]{1,9}(?:(?::|\.\.)\d{1,9})?) *+\]"
_INDEXED = re.compile(
    rf"([^\[]{{0,{_LONGEST_LABEL}}}+)((?:{_INDEX}){{1,8}})(?:\s*+[:=]|\s++(?!\[))(.++)", _FLAGS
)
_ELLIPSIS = re.compile(r"(?:\.\.\.|…)[\])} ]*+$")
# Between a tensor's name and its values: a rule, or one of its properties.
_ASIDE = re.compile(
    r"[-=*#~_ ]++|\W{0,4}(?:shape|dims|d?type|scales?|zero[_ ]points?|zp|size|len|length|bytes"
    r"|count|elements|quantization|address)\s*+[:=].*+",
    _FLAGS,
)
_GENERIC = re.compile(r"data|values?|out(?:put)?|buf(?:fer)?|results?|\$\d+", _FLAGS)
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
_NUMBERED = re.compile(r"\b(?:layer|node|op|tensor|name)$", _FLAGS)
_SHAPE = re.compile(r"\s*[\[(]\s*\d+(?:\s*[, ]\s*\d+){0,5},?\s*[\])]\s*:?\s*")


def crc32_readings(token: str) -> tuple[int, ...]:
    if token.startswith("-"):
        return (int(token) % 2**32,)
    if not token.isdecimal():
        return (int(token, 16),)
    return (int(token), int(token, 16)) if len(token) <= 8 else (int(token),)


def is_plain_numbers(text: str) -> bool:
    """For text that `spaced` takes. Names such as `add` and `fc1` are hexadecimal numbers too."""
    first = text[:200].lstrip().partition("\n")[0]
    has_offsets = _OFFSET.match(first) or _INDEXED.fullmatch(first)
    return not (has_offsets or _has_hex_heading(text))


def _has_hex_heading(text: str) -> bool:
    return bool(re.search(r"^[a-fA-F]\w{1,7}\n *+\S++ ++\S", text, re.MULTILINE))


def blocks_in_log(lines: Sequence[str], origin: str) -> list[Block]:
    log, stamps = _Log(origin), map(_STAMP.match, lines)
    bare = [(x.string[x.end() :], x["tag"]) for x in stamps if x]
    for number, (line, tag) in enumerate(bare, 1):
        check_stop()
        log.read(number, line, tag, bare[number][0] if number < len(bare) else "")
    return [each for each in log.blocks if not each.is_empty]


class _Log:
    def __init__(self, origin: str) -> None:
        self.blocks, self._origin, self._number = [Block(None)], origin, 0
        self._tag: str | None = None
        self._bare_offset_digits = 0

    def read(self, number: int, line: str, tag: str | None, following: str) -> None:
        self._number, cut = number, _ELLIPSIS.search(line, max(len(line) - 16, 1))
        line = line[: cut.start()] if cut else line
        if tag and tag != self._tag and (_HEXDUMP.fullmatch(line) or spaced(line)):
            # ESP-IDF prints a buffer under a tag, which may be the tensor's name.
            self._begin(tag, is_generic=True)
        self._tag = tag or self._tag
        if not (self._memory(line) or self._indexed(line, following) or self._row(line, following)):
            self._words(line, following)
        if cut and self.blocks[-1].rows:
            self._begin("...")

    def _begin(self, label: str | None, is_generic: bool = False) -> Block:
        above, heading = self.blocks[-1], None
        if is_generic or _GENERIC.fullmatch(label or ""):
            heading = (above.heading or above.label or "") if above.is_empty else ""
        self.blocks.append(Block(label and label[:_LONGEST_LABEL], self._number, heading=heading))
        return self.blocks[-1]

    def _memory(self, line: str) -> bool:
        block = self.blocks[-1]
        if line == "*" and (block.content or block.places):
            raise InvalidInput(
                f"line {self._number} of {self._origin} stands for repeated rows; "
                "use hexdump -v or od -v"
            )
        row = _XXD.fullmatch(line) or _HEXDUMP.fullmatch(line)
        if not row or len(digits := "".join(row[2].split())) % 2:
            return False
        if row.re is _XXD and not block.content and spaced(line[row.start(2) :]) is not None:
            return False
        if row[1]:
            block.mark(self._number, row[1])
        block.content += bytes.fromhex(digits)
        return True

    def _indexed(self, line: str, following: str) -> bool:
        """`x[3] = 5`. The brackets may also hold a size, or a layer's number."""
        found, block = _INDEXED.fullmatch(line), self.blocks[-1]
        numbers = found and spaced(found[3])
        if not (found and numbers and numbers.strip()) or _NUMBERED.search(found[1].rstrip()):
            return False
        label, index = found[1].strip(), re.findall(r"(?<![:.\w])\w+", found[2])
        if index[1:] and not "".join(index).isdecimal():
            return False
        is_next = block.is_indexed and label in ("", block.label) and not is_zero(index)
        if not is_next:
            is_lone_value = line[found.start(3) - 1] == "=" and not numbers.split(None, 1)[1:]
            has_more = bool(label) and following.startswith(f"{found[1]}[")
            if not (is_zero(index) or has_more or (is_lone_value and index != ["1"])):
                return False
            if (label and label != block.label) or not block.is_empty:
                block = self._begin(label or block.label)
        block.is_indexed = True
        block.mark(self._number, *index)
        block.rows.append(numbers)
        return True

    def _row(self, line: str, following: str) -> bool:
        block, offset = self.blocks[-1], self._offset(line)
        numbers = spaced(line[offset.end() if offset else 0 :].partition("//")[0])
        if numbers is None or (not offset and _has_hex_heading(f"{line}\n{following[:100]}")):
            return False
        if offset:
            place = offset[offset.lastindex or 0]
            if block.places and is_zero([place]):
                block = self._begin(block.label)
            block.mark(self._number, place)
        # hexdump and od end with the offset after the last byte.
        is_end = len(line) == self._bare_offset_digits and not offset
        self._bare_offset_digits = len(offset["bare"] or "") if offset else 0
        if numbers.strip() and not (block.content or is_end):
            block.rows.append(numbers)
        return True

    def _offset(self, line: str) -> re.Match[str] | None:
        """A short number may be a tensor's name, unless it is 0 or follows another offset."""
        if not (found := _OFFSET.match(line)) or not (place := found[1]):
            return found
        block = self.blocks[-1]
        if not line[found.end() :].strip():
            return None
        if is_zero([place]) or _PLAIN_ADDRESS.fullmatch(place):
            return found
        if not block.places or block.is_indexed:
            return None
        step = int(place, 16) - int(block.places[-1].numbers[0], 16)
        return found if place[0].isdecimal() or 0 < step <= _LONGEST_ROW else None

    def _words(self, line: str, following: str) -> None:
        block = self.blocks[-1]
        label, numbers, crc32 = _split(line, has_more=bool((spaced(following) or "").strip()))
        # A checksum covers the values that are passed over.
        if not crc32 and (
            _STARTS_AS_ROW.match(line) or _HOLDS_A_ROW.search(label[:_LONGEST_LABEL])
        ):
            raise InvalidInput(
                f"line {self._number} of {self._origin} has text among its numbers: {line!r:.80}"
            )
        is_short = len(numbers.split(None, 8)) <= 8
        if block.label and block.is_empty and is_short and not crc32 and _ASIDE.fullmatch(line):
            return
        if sized := re.search(rf"{_INDEX}$", label, _FLAGS):
            label = label[: sized.start()].strip()
            label += f" {sized[0][1:-1].strip()}" if _NUMBERED.search(label) else ""
        is_new = label != block.label or (block.rows and not (numbers or crc32))
        # A checksum with no name belongs to the tensor before it.
        if is_new and (label or not crc32):
            block = self._begin(label)
        block.rows += [numbers] if numbers else []
        block.crc32 = crc32 or block.crc32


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
        # In "Layer: fc1", a name looks like a hexadecimal number.
        if _NUMBERED.search(label) and (at not in marks or count == 1):
            continue
        is_size = _COUNTED.search(label) or (has_more and _SHAPE.fullmatch(rest))
        if is_size or (at not in marks and count < 2):
            break
        return label, numbers, crc32
    return line.rstrip(" \t:=,;[{"), "", crc32
