"""Files that a user drops in, seen through models that give their input back."""

import base64
import json
import zipfile
from itertools import product
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from bittrue import Quantization, TensorSpec
from bittrue_service.tensor_files.images import Layout, guess_mapping
from bittrue_service.wire.datatypes import NAMES
from support.harness.browser import watched_page
from support.harness.page import alert, choose, npy, press, rows, saved, settle, values, visit
from support.harness.server import Server
from support.models.graphs import write_repository
from support.public_models import model_bytes, shared

GRID = np.array([[[-128, -3, 0], [5, 44, 127]]], np.int8)
REAL = (GRID - np.float32(1)) * np.float32(0.5)
PIXELS = np.array([[[0, 10, 20], [30, 40, 50]], [[200, 210, 220], [235, 245, 255]]], np.uint8)


def texts(array):
    return [str(each) for each in np.ravel(array).tolist()]


def png(pixels):
    return saved(Image.fromarray(pixels).save, "png")


def test_every_form_of_one_tensor(page):
    tensor = {"name": "x", "datatype": "INT8", "shape": [1, 2, 3], "data": GRID.ravel().tolist()}
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 8):
        zip64 = saved(np.savez_compressed, y=GRID * 0, x=GRID)
    forms = {
        "plain.npy": npy(GRID),
        "no batch.npy": npy(GRID[0]),
        "flat.NPY": npy(GRID.ravel()),
        "wide.npy": npy(GRID, "int64"),
        "big-endian.npy": npy(GRID, ">i2"),
        "column-major.npy": npy(np.asfortranarray(GRID)),
        "version 3.npy": saved(np.lib.format.write_array, GRID, (3, 0)),
        "real.npy": npy(REAL),
        "double.npy": npy(REAL, "float64"),
        "half.npy": npy(REAL, "float16"),
        "unnamed.npz": saved(np.savez, GRID),
        "compressed.npz": saved(np.savez_compressed, y=GRID * 0, x=GRID),
        "zip64.npz": zip64,
        "codes.bin": GRID.tobytes(),
        "nested.json": GRID.tolist(),
        "real.json": REAL.tolist(),
        "by name.json": {"x": GRID.tolist()},
        "tensor.json": tensor,
        "request.json": {"id": "1.5", "inputs": [tensor]},
        "notepad.json": json.dumps(GRID.tolist(), indent=1).encode("utf-8-sig"),
        "values.csv": b"-128;-3;0\r\n5;44;127\r\n",
        "powershell.json": json.dumps(GRID.tolist()).encode("utf-16"),
    }
    visit(page, model="grid")
    for name, content in forms.items():
        choose(page, {name: content})
        assert name in page.locator(".sources").inner_text()
        assert values(page) == [texts(GRID)], name

    choose(page, {"whole reals.json": [1.0] * 6})
    assert values(page) == [["3"] * 6]
    choose(page, {"four samples.bin": GRID.tobytes() * 4})
    assert values(page) == [texts(GRID) * 4]
    expect(page.get_by_role("table")).to_have_count(0)


def test_a_bad_file_is_named_with_its_fault(page):
    archive = saved(np.savez, x=GRID)
    faults = {
        "cut.npy": (npy(GRID)[:-1], "cannot read cut.npy"),
        "empty.npy": (b"", "does not start like one"),
        "words.npy": (npy(["a"]), "numeric"),
        "over.npy": (npy([1, 2, 300, 4, 5, 6]), "300 at index 2, which is not int8"),
        "turned.npy": (npy(GRID[0].T), "shape [3, 2], but 'x' has shape [-1, 2, 3]"),
        "cut.npz": (archive[:-30], "cannot read cut.npz"),
        "flipped.npz": (archive.replace(GRID.tobytes(), bytes(6)), "Bad CRC-32"),
        "short.bin": (bytes(5), "5 bytes"),
        "ragged.json": ([[1, 2, 3], [4, 5]], "unequal lengths"),
        "holes.json": ([1, None, 3, 4, 5, 6], "null at index 1"),
        "notes.txt": (b"hello", "holds no numbers"),
        "nan.npy": (npy([np.nan] * 6), "holds NaN"),
        "photo.png": (png(PIXELS), "which is not an image"),
    }
    visit(page, model="grid")
    page.refusals.add(400)
    before = values(page)
    for name, (content, fault) in faults.items():
        choose(page, {name: content})
        assert name in alert(page) and fault in alert(page)
    assert values(page) == before
    visit(page, model="rgb")
    choose(page, {"cut.png": png(PIXELS)[:20]})
    assert "cannot read it as an image" in alert(page)


@pytest.mark.parametrize(
    ("dtype", "numbers", "shown"),
    [
        ("int64", [2**63 - 1, -(2**63), 2**53 + 1], None),
        ("uint64", [2**64 - 1, 0], None),
        ("float32", [np.nan, np.inf, -np.inf, -0.0, 0.1], "NaN Infinity -Infinity -0 0.1"),
        ("float16", [np.nan, -np.inf, 2049.0, 2051.0, 2**-24], f"NaN -Infinity 2048 2052 {2**-24}"),
    ],
)
def test_extreme_values_survive(page, dtype, numbers, shown):
    expected = shown.replace("e-08", "e-8").split() if shown else list(map(str, numbers))
    with np.errstate(over="ignore"):
        array = np.array(numbers, dtype)
    visit(page, model=dtype)
    for name, content in {"a.json": numbers, "a.npy": npy(array), "a.bin": array.tobytes()}.items():
        choose(page, {name: content})
        assert name in page.locator(".sources").inner_text()
        assert values(page) == [expected], name


def test_several_inputs_go_by_name(page):
    visit(page, model="pair")
    choose(page, {"b.npy": npy([1] * 4)})
    expect(page.locator(".sources")).to_contain_text("b is b.npy")
    choose(page, {"b.json": [1, 2, 3, 4], "a.npy": npy([11] * 4), "notes.txt": b""})
    assert values(page) == [texts([11, 12, 13, 14]), texts([11, 10, 9, 8])]
    expect(page.get_by_text("Not used: notes.txt")).to_be_visible()


def test_dropping_a_file(page):
    visit(page, model="grid")
    transfer = page.evaluate_handle(
        """text => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([Uint8Array.from(atob(text), x => x.charCodeAt())], "a"));
            return transfer;
        }""",
        base64.b64encode(npy(GRID)).decode(),
    )
    page.get_by_role("group", name="Input files").dispatch_event("drop", {"dataTransfer": transfer})
    settle(page)
    assert values(page) == [texts(GRID)]


def test_pixels_reach_the_model_in_its_layout(page):
    visit(page, model="rgb")
    choose(page, {"a.png": png(PIXELS)})
    assert values(page) == [texts(PIXELS.astype(int) - 128)]
    page.get_by_label("Invert").check()
    settle(page)
    assert values(page) == [texts(127 - PIXELS.astype(int))]

    visit(page, model="planes")
    choose(page, {"wide.png": png(np.pad(PIXELS, ((0, 0), (3, 3), (0, 0))))})
    page.get_by_label("Crop to fit").check()
    settle(page)
    normalized = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert np.array_equal(
        np.float32(values(page)[0]), np.float32(normalized.transpose(2, 0, 1).ravel())
    )
    page.get_by_label("Pixels").select_option("0 to 255")
    settle(page)
    assert values(page) == [texts(PIXELS.transpose(2, 0, 1))]


def test_the_page_guesses_pixels_as_the_command_line_does(page):
    names = {"0..1": "unit", "-1..1": "signed", "0..255": "byte"}
    ranges = [(1 / 255, -128), (1 / 128, 0), (1, 0), (0.0187, -14), (0.0127, -95), (1 / 16, 0)]
    codes = [TensorSpec("int8", Quantization(*each)) for each in ranges]
    codes += [TensorSpec("uint8", Quantization(1 / 32, 128)), TensorSpec("uint8")]
    codes += [TensorSpec("int16", Quantization(x)) for x in (2**-15, 2**-12, 8e-5, 0.0078)]
    pairs = [(x, x) for x in codes] + [(TensorSpec("float32"), x) for x in codes]

    def sent(spec):
        q = spec.quantization
        stated = q and {"scale": q.scales[0], "zero_point": q.zero_points[0]}
        return {"datatype": NAMES[spec.dtype], "quantization": stated}

    cases, expected = [], []
    for (spec, inner), (channels, planar) in product(pairs, [(1, False), (3, False), (3, True)]):
        cases.append([sent(spec), {"channels": channels, "isPlanar": planar}, sent(inner)])
        mapping, _ = guess_mapping(spec, [("Quantize", inner)], Layout(2, 2, channels, planar))
        expected.append(names.get(mapping, mapping))
    visit(page, model="quantizing")
    script = """async cases => {
        const { likelyScaling } = await import(document.querySelector("script").src
            .replace("main.js", "models/image.js"));
        return cases.map(each => likelyScaling(...each));
    }"""
    assert page.evaluate(script, cases) == expected and len(set(expected)) == 5
    choose(page, {"a.png": png(PIXELS)})
    assert values(page) == [texts(PIXELS.astype(int) - 128)]


def test_samples_and_drawings_on_the_demo(page):
    visit(page, model="digits")
    for digit in ("three", "seven", "two", "zero", "five"):
        assert rows(page, "Top classes")[0][0] == digit
        press(page, "Sample")
    press(page, "Clear")
    expect(page.get_by_text("Draw something")).to_be_visible()
    expect(page.get_by_role("table")).to_have_count(0)


def _arc(x, y, across, down, start, stop):
    angles = np.radians(np.linspace(start, stop, 9))
    return list(zip(x + across * np.cos(angles), y + down * np.sin(angles), strict=True))


# Model-drawn strokes, in a box of height 1 and width 0.6.
DIGITS = {
    "zero": [_arc(0.3, 0.5, 0.3, 0.5, -90, 270)],
    "one": [[(0.3, 0), (0.3, 1)]],
    "two": [[*_arc(0.3, 0.25, 0.27, 0.25, 180, 390), (0, 1), (0.6, 1)]],
    "three": [_arc(0.27, 0.24, 0.28, 0.24, 200, 450) + _arc(0.27, 0.74, 0.33, 0.26, -90, 160)],
    "four": [[(0.3, 0), (0, 0.65), (0.6, 0.65)], [(0.47, 0.3), (0.42, 1)]],
    "five": [[(0.55, 0), (0.07, 0), (0.05, 0.42), *_arc(0.27, 0.7, 0.31, 0.3, -100, 140)]],
    "six": [[(0.45, 0), (0.15, 0.25), *_arc(0.3, 0.73, 0.3, 0.27, 180, -180)]],
    "seven": [[(0, 0), (0.6, 0), (0.2, 1)]],
    "eight": [_arc(0.3, 0.23, 0.25, 0.23, 90, 450), _arc(0.3, 0.73, 0.3, 0.27, -90, 270)],
    "nine": [[*_arc(0.3, 0.25, 0.28, 0.25, 0, 360), (0.56, 0.75), (0.4, 1), (0.1, 0.97)]],
}


@pytest.mark.parametrize(("height", "left", "top"), [(0.75, 0.28, 0.12), (0.4, 0.65, 0.5)])
def test_digits_are_read_at_any_size_and_place(page, height, left, top):
    visit(page, model="digits")
    pad, read = page.get_by_role("img", name="Drawing pad").bounding_box(), {}
    for digit, strokes in DIGITS.items():
        press(page, "Clear")
        for stroke in strokes:
            points = (np.array(stroke) * height + [left, top]) * pad["width"] + [pad["x"], pad["y"]]
            page.mouse.move(*points[0])
            page.mouse.down()
            for point in points[1:]:
                page.mouse.move(*point)
            page.mouse.up()
        expect(page.locator(".sources")).to_contain_text("your drawing")
        settle(page)
        read[digit] = rows(page, "Top classes")[0][0]
    print(read)
    assert sum(drawn == seen for drawn, seen in read.items()) >= 8, read


def test_a_photo_on_a_public_model(browser, tmp_path):
    """It takes NCHW, normalized in a way that only its quantization tells."""
    files = {
        "model.tflite": model_bytes("mobilenet_v2_224_torch_int8"),
        "labels.txt": shared("data/images/imagenet_labels.txt").read_bytes(),
        "config.toml": 'backend = "reference"',
    }
    write_repository(tmp_path / "mobilenet", files)
    with Server(tmp_path) as server, watched_page(browser, f"{server.until_ready().url}/") as page:
        visit(page)
        choose(page, {"parrot.jpg": shared("data/images/parrot.jpg").read_bytes()})
        assert page.get_by_label("Pixels").input_value() == "imagenet"
        assert rows(page, "Top classes")[0][0] == "macaw"
