"""The fast readers and writers of a tensor's data, against Python's own JSON."""

import ctypes
import itertools
import json
import math
import mmap
import random

import numpy as np
import orjson
import pytest

from bittrue import InvalidInput
from bittrue_service.wire import json_arrays
from bittrue_service.wire.encode import json_data
from bittrue_service.wire.int8_parser import compiled_reader, read_bytes
from bittrue_service.wire.json_envelope import ArrayText

BYTES = [np.dtype("int8"), np.dtype("uint8")]


def parse(text, dtype, *shape):
    return json_arrays.parse_array(ArrayText(text.encode(), 0, len(text)), np.dtype(dtype), shape)


def meaning(text, dtype):
    try:
        values = json.loads(f"[{text}]")
    except ValueError:
        return None
    limits = np.iinfo(dtype)
    fits = all(type(x) is int and limits.min <= x <= limits.max for x in values)
    return values if values and fits else None


@pytest.fixture
def no_python_per_element(monkeypatch):
    monkeypatch.setattr(json_arrays, "_checked", lambda *_: pytest.fail("it took the slow path"))


@pytest.mark.parametrize("dtype", BYTES)
def test_every_byte_at_every_place_in_a_block(dtype):
    values = list(range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1))
    for shift in range(64):
        text = " " * shift + ",".join(map(str, values))
        assert read_bytes(text.encode(), dtype).tolist() == values


@pytest.mark.parametrize("dtype", BYTES)
def test_damaged_lists_are_read_as_json_reads_them_or_not_at_all(dtype):
    rng, read = random.Random(0), 0
    for _ in range(10_000):
        count = rng.choice([1, 2, 17, 40])
        chars = list(",".join(str(rng.randrange(128) // rng.choice([1, 13])) for _ in range(count)))
        for _ in range(rng.randrange(3)):
            place = rng.randrange(len(chars) + 1)
            new = rng.choice([*"0012,,-- \t\r\n\v.e+/:x\0\xb1", "", "00", "-0", "256", "-129"])
            chars[place : place + rng.randrange(2)] = new
        text = "".join(chars)
        found = read_bytes(text.encode("latin-1"), dtype)
        assert (None if found is None else found.tolist()) == meaning(text, dtype), text
        read += found is not None
    assert 3000 < read < 7000


def test_the_reader_stays_within_its_buffers():
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 7 * page), np.uint8)
    for guard in memory[:: 2 * page, None]:
        address = ctypes.c_void_p(guard.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0

    def placed(buffer, chars, at_end):
        start = (2 * buffer + 1) * page + at_end * (page - len(chars))
        memory[start : start + len(chars)] = np.frombuffer(chars, np.uint8)
        return memory[start : start + len(chars)]

    for length, at_end in itertools.product((0, 64, page - 64), (False, True)):
        # As many numbers as fit.
        count = length // 2 + 32
        chars = b"    " + b"7," * (count - 1) + b"7 "
        text, tail = placed(0, chars[:-64], at_end), placed(1, chars[-68:], at_end)
        values = placed(2, bytes(2 * count), at_end).view(np.int16)
        places = text.ctypes.data + 4, length, tail.ctypes.data + 4, values.ctypes.data
        assert compiled_reader()(*places) == count and (values == 7).all()


@pytest.mark.parametrize("before", [b"", b'"data":', b"123 ", b"1234", b"   -", b"-12:"])
def test_a_list_within_a_longer_text(before):
    for count in range(1, 70):
        listed = b",".join([b"5"] * count)
        text = before + listed + b"9,9"
        assert read_bytes(text, BYTES[0], len(before), len(text) - 3).tolist() == [5] * count


@pytest.mark.parametrize("style", [{"separators": (",", ":")}, {}, {"indent": 1}])
@pytest.mark.parametrize("nested", [False, True])
def test_an_image_however_it_is_laid_out(style, nested, monkeypatch):
    image = np.random.default_rng(0).integers(-128, 128, (1, 160, 160, 3))
    text = json.dumps((image if nested else image.ravel()).tolist(), **style)
    monkeypatch.setattr(json_arrays, "_SHORT_BYTES", 0)
    monkeypatch.setattr(json_arrays, "_quickly", lambda *_: pytest.fail("it took the slower path"))
    np.testing.assert_array_equal(parse(text, "int8", *image.shape), image)


@pytest.mark.parametrize(
    ("value", "fragment"),
    [("128", "128 at index 90000"), ("1.5", "1.5 at index 90000"), ("01", "not valid JSON")],
)
def test_one_wrong_value_deep_in_a_long_list(value, fragment):
    with pytest.raises(InvalidInput, match=fragment):
        parse(f"[{'-100,' * 90_000}{value}{',1' * 9999}]", "int8", 100_000)


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        ("bool", "true, false,1,0, 1.0", [True, False, True, False, True]),
        ("int8", "3.0, -1e2, -0", [3, -100, 0]),
        ("uint64", "18446744073709551615, 0", [2**64 - 1, 0]),
        ("int64", "-9223372036854775808, 9007199254740993", [-(2**63), 2**53 + 1]),
        ("int64", "3.0, -7", [3, -7]),
        (
            "float32",
            'NaN,"NaN",Infinity, "Infinity",-Infinity,"-Infinity",0,-0,1,6,1e-60',
            [math.nan] * 2 + [math.inf] * 2 + [-math.inf] * 2 + [0.0, -0.0, 1, 6, 0],
        ),
    ],
)
@pytest.mark.parametrize("times", [1, 3000])
def test_unusual_spellings_need_no_python_per_element(
    dtype, text, expected, times, no_python_per_element
):
    found = parse(f"[{','.join([text] * times)}]", dtype, len(expected) * times)
    assert found.tobytes() == np.array(expected * times, dtype).tobytes()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *(("bool", x) for x in ("2", "-1", "-false", "1true", "0.false", '"true"')),
        *(("uint64", x) for x in ("-1", "-1.0", "18446744073709551616", "9007199254740993.0")),
        *(("int64", x) for x in ("9223372036854775808", "true", "0.5")),
        *(("float32", x) for x in ("-NaN", "1NaN", '" NaN"', "NaN NaN", "1e39", "--Infinity")),
    ],
)
def test_what_only_resembles_a_value(dtype, value):
    neighbour = "NaN" if dtype == "float32" else "1"
    with pytest.raises(InvalidInput):
        parse(f"[{neighbour},{value}]", dtype, 2)


def test_non_finite_floats_in_a_reply():
    values = np.array([1.5, math.nan, -math.inf, math.inf, -0.0] * 9000, np.float32)
    written = json.loads(orjson.dumps(json_data(values)))
    assert written == [1.5, "NaN", "-Infinity", "Infinity", 0] * 9000
