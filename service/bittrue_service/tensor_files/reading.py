"""Reads tensors from numpy, raw, JSON and text files. What they are for is not yet known."""

import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bittrue import InvalidInput
from bittrue.memory import claim
from bittrue.tensor import Array, DType, as_array
from bittrue_service.tensor_files import text
from bittrue_service.tensor_files.blocks import Block, first_column, in_order
from bittrue_service.tensor_files.files import Budget, File
from bittrue_service.tensor_files.files import reading as reading
from bittrue_service.tensor_files.json_lists import json_array
from bittrue_service.tensor_files.logs import crc32_readings
from bittrue_service.tensor_files.numbers import Words, if_hex, parse_numbers
from bittrue_service.wire.datatypes import DTYPES, canonical_name

RAW_SUFFIXES = (".bin", ".raw", ".dat")
SUFFIXES = (".npy", ".npz", ".json", *RAW_SUFFIXES)
TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".log", ".h", ".hpp", ".c", ".cc", ".cpp", ".inc")
CRC_SUFFIXES = (".crc", ".crc32")
HEX_SUFFIXES = (".hex", ".mem")
# Tools give these names to text and to raw bytes alike.
EITHER_SUFFIXES = (*HEX_SUFFIXES, ".out")
READABLE_SUFFIXES = (*SUFFIXES, *TEXT_SUFFIXES, *EITHER_SUFFIXES, *CRC_SUFFIXES)
# These must pass neither for raw bytes nor for a folder's name.
OTHER_FORMATS = (".pb", ".pkl", ".pt", ".zip", ".wav", ".gz", ".xlsx", ".mat", ".h5")

# A shorter .bin file can look like text by chance.
_SHORTEST_TEXT = 16
# What a parsed number takes in memory.
_NUMBER_BYTES = 8
# And what a number, a list or a dictionary takes as an object.
_OBJECT_BYTES = 100
# What `numpy.savez` calls an array that was given no name.
_POSITIONAL = re.compile(r"arr_\d+")
_LONE_CRC = re.compile(
    r"\s*(0x[0-9a-f]{1,8}|[0-9a-f]{1,8}|[0-9]{9,10})(?:\s[^\n]*)?\s*", re.IGNORECASE
)
# As the `crc32` program lists files.
_LISTED_CRC = re.compile(r"^([0-9a-f]{8})[ \t]++(\S+?)(?:\.bin|\.raw)?$", re.I | re.M)
_WORD = re.compile(r"\S+")
_INDEX_COLUMN = re.compile(r"\W*(?:index|idx|i|n)?\W*[,;\t]", re.IGNORECASE)


@dataclass(frozen=True)
class Stored:
    """`origin` says where it was found. `name` and `profile` are set if the file gives them."""

    origin: str
    # None if there is only a checksum.
    values: Array | bytes | Words | None
    name: str | None = None
    profile: str | None = None
    # It stood among a request's `inputs`.
    is_input: bool = False
    crc32: tuple[int, ...] = ()
    # `name` is a line of a log, which may say more than the name.
    is_labelled: bool = False
    # Set if `name` is a word such as "data": the line above it, or "".
    heading: str | None = None
    # If a table's first column might be an index: the other values, and the table's width.
    without_index: tuple[Array | bytes | Words, int] | None = None
    # The values in the other base, if they could be decimal or hexadecimal.
    other_base: Array | bytes | Words | None = None
    # Why the numbers cannot be read. In a log, that matters only if they are a tensor's.
    flaw: str | None = None


def read_tensors(file: File, budget: Budget) -> list[Stored]:
    content, suffix, origin = file.read(), file.suffix, file.name
    if suffix in (".npy", ".npz") or content.startswith(np.lib.format.MAGIC_PREFIX):
        return _from_numpy(content, origin, budget)
    if suffix in OTHER_FORMATS:
        raise InvalidInput(f"{origin} is not one of {', '.join(SUFFIXES)}, nor text")
    if suffix == ".json":
        budget.spend(_NUMBER_BYTES * content.count(b","), origin)
        return _from_json(parse_json(content, origin), origin)
    could_be_text = len(content) >= _SHORTEST_TEXT or suffix not in (".bin", ".raw")
    if suffix in (*TEXT_SUFFIXES, *CRC_SUFFIXES) or (
        could_be_text and text.is_text(content, is_likely=suffix in EITHER_SUFFIXES)
    ):
        return _from_text(text.decode(content), file, budget)
    return [Stored(origin, content)]


def _from_text(content: str, file: File, budget: Budget) -> list[Stored]:
    if file.suffix in CRC_SUFFIXES and (alone := _LONE_CRC.fullmatch(content)):
        return [Stored(file.name, None, crc32=crc32_readings(alone[1].lower()))]
    if file.suffix in CRC_SUFFIXES:
        content = _LISTED_CRC.sub(r"\2 crc32=0x\1", content)
    if not content:
        raise InvalidInput(f"{file.name} is empty, or not text in UTF-8, UTF-16 or Windows-1252")
    claim(8 * len(content))
    budget.check_pieces(content.count("\n"), file.name)
    blocks = text.blocks_of(content, file.name)
    if not blocks:
        raise InvalidInput(f"{file.name} holds no numbers")
    for block in blocks:
        count = sum(1 for row in block.rows for _ in _WORD.finditer(row))
        budget.check_pieces(count, file.name)
        budget.spend(_NUMBER_BYTES * count, file.name)
    return [_from_block(each, file, is_alone=len(blocks) == 1) for each in blocks]


def _from_block(block: Block, file: File, is_alone: bool) -> Stored:
    place = f":{block.line}" if block.line else f"[{block.label!r:.200}]"
    origin, label = file.name + ("" if is_alone else place), block.label or None
    stored = Stored(origin, None, label, crc32=block.crc32, is_labelled=True, heading=block.heading)

    def parsed(rows: Sequence[str]) -> Array | bytes | Words:
        values = parse_numbers(" ".join(rows), origin, file.suffix in HEX_SUFFIXES)
        if block.is_bytes and isinstance(values, np.ndarray):
            return exactly_as(values, np.dtype(np.uint8), origin).tobytes()
        return values

    try:
        if block.rows and block.content:
            raise InvalidInput(f"{origin} mixes the rows of a hex dump with other numbers")
        rows, shape = in_order(block, file.name)
        if not rows:
            return replace(stored, values=bytes(block.content) or None)
        if block.line and not block.places and (counted := first_column(rows)):
            if label and _INDEX_COLUMN.match(label):
                return replace(stored, values=parsed(counted[0]))
            if counted[0][1:]:
                stored = replace(stored, without_index=(parsed(counted[0]), counted[1]))
        values = parsed(rows)
    except InvalidInput as error:
        return replace(stored, flaw=str(error))
    if isinstance(values, np.ndarray) and block.line and not stored.without_index:
        stored = replace(stored, other_base=if_hex(rows))
    if shape and isinstance(values, np.ndarray):
        with suppress(ValueError):
            values = values.reshape(shape)
    return replace(stored, values=values)


def parse_json(content: bytes, origin: str) -> Any:
    def members(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in fields:
            if key in found:
                raise InvalidInput(f"{origin} gives {key!r:.200} twice in one object")
            found[key] = value
        return found

    claim(8 * len(content) + _OBJECT_BYTES * sum(map(content.count, (b",", b"[", b"{"))))
    with reading(origin, "JSON"):
        # Only a call into Python lets other threads in. The parser alone keeps the GIL for seconds.
        return json.loads(
            content,
            object_pairs_hook=members,
            parse_int=lambda digits: int(digits),
            parse_float=lambda digits: float(digits),
        )


def exactly_as(values: Array, dtype: DType, origin: str) -> Array:
    """No integer is wrapped or cut, and no float overflows."""
    with np.errstate(all="ignore"):
        converted = values.astype(dtype, copy=False)
    lost = np.isinf(converted) != np.isinf(values) if dtype.kind == "f" else converted != values
    if lost.any():
        index = int(lost.argmax())
        raise InvalidInput(
            f"{origin} holds {values.flat[index]} at index {index}, which is not {dtype}"
        )
    return converted


def _from_numpy(content: bytes, origin: str, budget: Budget) -> list[Stored]:
    with reading(origin, "a numpy file"):
        if not content.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
            raise ValueError("it does not start like one. Raw bytes belong in a .bin file")
        if content.startswith(b"PK"):
            budget.open(content, origin)
        try:
            loaded = np.load(io.BytesIO(content), allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return [Stored(origin, _numeric(loaded, origin))]
            members = {key: np.asarray(loaded[key]) for key in loaded.files}
        except ValueError as error:
            if "allow_pickle" in str(error):
                raise ValueError("it holds pickled objects, which are never read") from None
            raise
    places = {key: f"{origin}[{key!r:.200}]" for key in members}
    return [
        Stored(places[key], _numeric(x, places[key]), None if _POSITIONAL.fullmatch(key) else key)
        for key, x in members.items()
    ]


def _from_json(document: Any, origin: str) -> list[Stored]:
    if not isinstance(document, dict) or _is_tensor(document):
        return [_json_tensor(document, origin)]
    sides = [document[side] for side in ("inputs", "outputs") if side in document]
    if not sides or not all(
        isinstance(side, list) and all(isinstance(x, dict) for x in side)
        for side in filter(None, sides)
    ):
        return [_json_tensor(x, f"{origin}[{key!r:.200}]", key) for key, x in document.items()]
    parameters = document.get("parameters")
    profile = parameters.get("profile") if isinstance(parameters, dict) else None
    # An infer body's outputs only say what is wanted.
    tensors = [(x, True) for x in document.get("inputs") or ()]
    tensors += [(x, False) for x in document.get("outputs") or () if _is_tensor(x)]
    return [
        replace(
            _json_tensor(x, f"{origin}[{x.get('name')!r:.200}]"), profile=profile, is_input=side
        )
        for x, side in tensors
    ]


def _is_tensor(fields: dict[str, Any]) -> bool:
    return "data" in fields and not fields.keys().isdisjoint(("datatype", "shape", "name"))


def _json_tensor(value: Any, origin: str, name: str | None = None) -> Stored:
    fields = value if isinstance(value, dict) else {"data": value}
    if fields.get("data") is None:
        raise InvalidInput(f"{origin} has no data")
    values = json_array(fields["data"], origin)
    if "datatype" in fields:
        dtype = DTYPES.get(str(canonical_name(fields["datatype"])))
        if dtype is None:
            raise InvalidInput(
                f"{origin} has datatype {fields['datatype']!r:.80}; "
                f"it must be one of {', '.join(DTYPES)}"
            )
        values = exactly_as(values, dtype, origin)
    if (shape := fields.get("shape")) is not None:
        place = f"the shape of {origin}"
        shape = exactly_as(json_array(shape, place), np.dtype(np.int64), place).tolist()
        with reading(origin, f"a tensor of shape {shape!r:.80}"):
            if values.ndim > 1 and list(values.shape) != shape:
                raise ValueError(f"its data is nested like {list(values.shape)}")
            values = values.reshape(shape)
    name = fields.get("name") if name is None else name
    return Stored(origin, values, None if name is None else str(name))


def _numeric(values: Array, origin: str) -> Array:
    if values.dtype.kind not in "biuf":
        raise InvalidInput(f"{origin} has datatype {values.dtype}; it must be a numeric one")
    return as_array(values)
