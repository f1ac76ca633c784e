"""The models here return their input, which shows what a picture was turned into."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bittrue import Quantization
from bittrue_service.repository.layout import DEMO
from support.harness.command import invoke, refusal, report
from support.models.graphs import GraphBuilder, write_repository
from support.public_models import shared

RED, BLUE, WHITE = [255, 0, 0], [0, 0, 255], [255, 255, 255]
PIXELS = np.uint8([[RED, BLUE]])
UNIT_RANGE = Quantization(1 / 255, 0)


def command(file, *flags, shape=(1, 1, 2, 3), dtype="uint8", quantization=UNIT_RANGE, inner=None):
    g, kind = GraphBuilder(), {"dtype": dtype, "quantization": quantization}
    x = g.input("x", shape, **kind)
    outputs = [g.node("Reshape", [x, g.indexes([-1])], "y", (int(np.prod(shape)),), **kind)]
    if inner:
        outputs.append(g.node("Quantize", [x], "codes", shape, quantization=inner))
    Path("echo.tflite").write_bytes(g.model(*outputs))
    return "run", "echo.tflite", file, "--backend", "reference", "--top", 0, *flags


def seen(image, *flags, saving=None, file="x.png", **model):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, **saving or {})
    return report(*command(file, *flags, **model))["outputs"][0]["data"]


def test_layouts():
    assert seen(PIXELS) == RED + BLUE
    assert seen(PIXELS, file="X.BMP", shape=(1, 3, 1, 2)) == [255, 0, 0, 0, 0, 255]
    assert seen(PIXELS, "--bgr") == BLUE + RED
    assert seen(PIXELS, shape=(1, 1, 2, 4)) == [*RED, 255, *BLUE, 255]
    # ITU-R 601 weighs red with 0.299 and blue with 0.114.
    assert seen(PIXELS, shape=(1, 1, 2, 1)) == seen(PIXELS, shape=(1, 1, 2)) == [76, 29]


def test_kinds_of_picture():
    assert seen(np.uint8([[7, 9]])) == [7] * 3 + [9] * 3
    assert seen(np.uint16([[7 * 257, 65535]])) == [7] * 3 + WHITE
    assert seen(np.uint8([[[*RED, 255], [*BLUE, 0]]])) == RED + WHITE
    assert seen(Image.fromarray(PIXELS).convert("CMYK"), file="x.tiff") == RED + BLUE
    palette = Image.frombytes("P", (2, 1), b"\x01\x00")
    palette.putpalette(BLUE + RED)
    assert seen(palette) == RED + BLUE
    assert seen(palette, saving={"transparency": 0}) == RED + WHITE


def test_a_large_picture_is_converted_in_tiles_that_leave_no_seam(monkeypatch):
    monkeypatch.setattr("bittrue.ops.slicing.SLICE_ELEMENTS", 4)
    pixels = np.random.default_rng(0).integers(0, 256, (3, 7, 4), np.uint8)
    pixels[..., 3] = 255 * (pixels[..., 3] > 127)
    expected = np.where(pixels[..., 3:], pixels[..., :3], 255)
    assert seen(pixels, shape=(1, 3, 7, 3)) == expected.ravel().tolist()


def test_exif_turns_a_picture_upright():
    exif = Image.Exif()
    # Orientation 6: the stored top row is the right-hand side.
    exif[0x0112] = 6
    assert seen(PIXELS.transpose(1, 0, 2), saving={"exif": exif}) == BLUE + RED


def test_stretching_and_cropping():
    stripes = np.uint8([[0, 0, 90, 90, 90, 90, 90, 0, 0]])
    assert seen(stripes, "--crop", shape=(1, 1, 1, 1)) == [90]
    assert 50 <= seen(stripes, shape=(1, 1, 1, 1))[0] < 70


IMAGENET = [(1 - 0.485) / 0.229, -0.456 / 0.224, -0.406 / 0.225]
FLOATS = {"dtype": "float32", "quantization": None}


@pytest.mark.parametrize(
    ("flags", "model", "expected"),
    [
        ((), {"dtype": "int8", "quantization": Quantization(1 / 128)}, [127, -128, -128]),
        ((), {"quantization": None}, RED),
        (
            (),
            {"dtype": "int8", "quantization": Quantization(0.0187, -14)},
            [round(x / 0.0187) - 14 for x in IMAGENET],
        ),
        ((), {"dtype": "int16", "quantization": Quantization(2**-15)}, [32767, -32768, -32768]),
        ((), {"dtype": "int8", "quantization": Quantization(1 / 16)}, [16, 0, 0]),
        ((), {"dtype": "int16", "quantization": Quantization(2**-12)}, [4096, 0, 0]),
        ((), {"dtype": "int8", "quantization": Quantization(1 / 16, -128)}, [127, -128, -128]),
        ((), FLOATS, [1, 0, 0]),
        ((), FLOATS | {"shape": (1, 3, 1, 2)}, IMAGENET),
        ((), FLOATS | {"inner": Quantization(1, -128)}, RED),
        ((), FLOATS | {"inner": Quantization(1 / 127.5, -1)}, [1, -1, -1]),
        (("--pixels", "-2..6"), FLOATS, [6, -2, -2]),
        (("--pixels", "5,10,20/2"), FLOATS, [125, -5, -10]),
        (("--pixels", "0..1"), {"quantization": Quantization(1 / 16, 3)}, [19, 3, 3]),
    ],
)
def test_from_pixels_to_the_inputs_values(flags, model, expected):
    values = seen(np.uint8([[RED, RED]]), *flags, **model)
    first = values[::2] if "shape" in model else values[:3]
    assert first == pytest.approx(expected, rel=1e-6)


def test_a_mapping_without_evidence_is_called_a_guess():
    Image.fromarray(PIXELS).save("x.png")
    for scale, said in ((1 / 255, "pixels: codes"), (9, "pixels: codes, a guess; see --pixels")):
        result = report(*command("x.png", quantization=Quantization(scale)))
        assert result["inputs"][0]["conversion"] == said


def test_the_demo_reads_a_picture_of_a_digit():
    Image.fromarray(np.pad(np.full((8, 2), 255, np.uint8), ((0, 0), (3, 3)))).save("x.png")
    assert report("run", DEMO / "digits", "x.png")["top"][0]["classes"][0]["label"] == "one"


def test_refusals():
    Image.fromarray(PIXELS).save("x.png")
    Path("cut.png").write_bytes(Path("x.png").read_bytes()[:45])
    Path("text.jpg").write_text("<html>")
    assert "cannot read cut.png as an image" in refusal(*command("cut.png"))
    assert "none of JPEG" in refusal(*command("text.jpg"))
    for mapping in ("bright", "1..1", "0/0", "nan/1", "1,2/3"):
        assert "--pixels" in refusal(*command("x.png", "--pixels", mapping))
    assert "8-bit" in refusal(*command("x.png", "--pixels", "codes", **FLOATS))


@pytest.mark.parametrize("model", ["mobilenet_v2_224_int8", "mobilenet_v2_224_torch_int8"])
def test_the_defaults_suit_real_models(model):
    photos = [shared(f"data/images/{name}.jpg") for name in ("parrot", "cat_720p")]
    labels = shared("data/images/imagenet_labels.txt")
    result = report(
        "run", shared(f"models/{model}"), *photos, "--labels", labels, "--backend", "reference"
    )
    assert [x["classes"][0]["label"] for x in result["top"]] == ["macaw", "Egyptian cat"]


def test_boxes_and_masks_are_listed_and_drawn():
    cat = shared("data/images/cat_720p.jpg")

    def run(model, labels, *flags):
        labels = shared(f"data/images/{labels}_labels.txt")
        result = report("run", shared(f"models/{model}"), cat, "--labels", labels, *flags)
        assert result["top"] == []
        return result

    detector = run("ssd_mobilenet_v1_uint8", "coco", "--draw", "boxes.png")
    best = detector["detections"][0]["boxes"][0]
    assert best["label"] == "cat" and best["box"] == detector["outputs"][0]["data"][:4]
    mask = run("deeplabv3_mnv2_dm05_uint8", "pascal_voc_segmentation", "--draw", "mask.png")
    shares = {each["label"]: each["share"] for each in mask["masks"][0]["classes"]}
    assert shares["cat"] == (np.array(mask["outputs"][0]["data"]) == 8).mean() > 0.1
    photo = np.asarray(Image.open(cat))
    painted = {x: (np.asarray(Image.open(f"{x}.png")) != photo).any(-1) for x in ("boxes", "mask")}
    assert painted["mask"].mean() == pytest.approx(1 - shares["background"], abs=0.01)
    top, left, bottom, right = np.clip(best["box"], 0, 1) * np.tile(photo.shape[:2], 2)
    assert painted["boxes"][int(top) + 1, int(left) + 1 : int(right)].all() and bottom > top


@pytest.mark.parametrize(
    ("model", "is_classifier"),
    [("mlperf_ad_int8", False), ("mobilenet_v1_224_embed_uint8", False), ("micro_kws_qdq", True)],
)
def test_only_classes_get_a_top_five(model, is_classifier):
    result = report("run", shared(f"models/{model}"), "--backend", "reference")
    assert bool(result["top"]) == is_classifier


def test_a_models_labels_that_fit_nothing_get_a_warning():
    write_repository(Path("m"), {"model.tflite": (DEMO / "digits/model.tflite").read_bytes()})
    Path("m/labels.txt").write_text("yes\nno\n")
    result = invoke("run", "m", "--backend", "reference")
    assert "2 labels fit no output" in result.stderr and "yes" not in result.stdout
