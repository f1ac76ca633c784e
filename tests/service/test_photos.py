"""JPEG and PNG files as a model's input. The command line's own preparation is the oracle."""

import base64
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from bittrue import Quantization
from support.harness.command import report
from support.harness.server import assert_refused, serving, with_binary
from support.models.graphs import GraphBuilder, weighing_model, write_repository
from support.public_models import model_bytes, shared

PNG = {"Content-Type": "image/png"}


def mirror(shape, dtype, quantization=None, signature=None):
    """Its output is its input."""
    g = GraphBuilder()
    options = {"dtype": dtype, "quantization": quantization, "signature": signature}
    x = g.input("x", shape, **options)
    return g.model(g.node("Transpose", [x, g.indexes(range(len(shape)))], "y", shape, **options))


def quantizing():
    g = GraphBuilder()
    x = g.input("x", (1, 6, 5, 3), dtype="float32", quantization=None)
    return g.model(g.node("Quantize", [x], "y", (1, 6, 5, 3), quantization=Quantization(2 / 255)))


# The model, its config.toml, and the same as flags.
MODELS = {
    "bytes": (mirror((1, 6, 5, 3), "uint8", Quantization(1 / 128, 128)), "", ""),
    "planes": (mirror((1, 3, 6, 5), "int8", Quantization(0.0187, -14)), "", ""),
    "quantizing": (quantizing(), "", ""),
    "grey": (mirror((1, 6, 5), "float32"), "", ""),
    "chosen": (
        mirror((1, 6, 5, 3), "float32"),
        "pixels = '-1..1'\ncrop = true\nbgr = true",
        "--pixels=-1..1 --crop --bgr",
    ),
    "free": (mirror((1, 6, 5, 3), "uint8", signature=(1, -1, -1, 3)), "", ""),
}


def photo(kind="PNG", seed=0, size=(13, 20)):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def in_json(*files, shape=None):
    data = [base64.b64encode(each).decode() for each in files]
    tensor = {"name": "x", "datatype": "BYTES", "shape": shape or [len(files)], "data": data}
    return {"json": {"inputs": [tensor]}}


def in_binary(*files, count=None):
    blob = b"".join(struct.pack("<I", len(each)) + each for each in files)
    tensor = {"name": "x", "datatype": "BYTES", "shape": [count or len(files)]}
    return with_binary({"inputs": [tensor | {"parameters": {"binary_data_size": len(blob)}}]}, blob)


def values(response):
    assert response.status_code == 200, response.text
    return response.json()["outputs"][0]["data"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    files = {"weigh.tflite": weighing_model()}
    files |= {"typo/model.tflite": MODELS["grey"][0], "typo/config.toml": "pixels = 'imagenet'"}
    for name, (model, config, _) in MODELS.items():
        files |= {f"{name}/model.tflite": model, f"{name}/config.toml": config}
    root = write_repository(tmp_path_factory.mktemp("models"), files)
    with serving(root, max_photo_pixels=1_000_000, max_elements=100_000) as client:
        client.root = root
        yield client


@pytest.mark.parametrize(
    "name", [x if x == "chosen" else pytest.param(x, marks=pytest.mark.slow) for x in MODELS]
)
def test_every_form_gives_what_the_command_line_does(client, tmp_path, name):
    files = {"a.png": photo(), "b.jpg": photo("JPEG", 1)}
    paths = [write_repository(tmp_path, files) / each for each in files]
    saved, flags = tmp_path / "out.npz", MODELS[name][2].split()
    report("run", client.root / name / "model.tflite", *paths, *flags, "--output", saved)
    expected, url = np.load(saved)["y"].reshape(2, -1), f"/v2/models/{name}/infer"
    assert len(np.unique(expected)) > 20
    both = expected.ravel().tolist()
    assert values(client.post(url, **in_json(*files.values()))) == both
    assert values(client.post(url, **in_json(*files.values(), shape=[2, 1]))) == both
    assert values(client.post(url, **in_binary(*files.values()))) == both
    assert values(client.post(url, content=files["a.png"], headers=PNG)) == expected[0].tolist()


def test_a_free_size_takes_the_photos_own_pixels(client):
    sent = values(client.post("/v2/models/free/infer", content=photo(), headers=PNG))
    assert sent == np.asarray(Image.open(io.BytesIO(photo()))).ravel().tolist()


def test_base64_is_not_held_to_the_envelopes_limit(client):
    large, url = photo(size=(900, 900)), "/v2/models/bytes/infer"
    assert len(large) > 2**21
    assert values(client.post(url, **in_json(large))) == values(
        client.post(url, **in_binary(large))
    )


def claiming(side):
    """A small PNG whose header states a large size."""
    head = b"IHDR" + struct.pack(">II", side, side) + photo()[24:29]
    return photo()[:12] + head + struct.pack(">I", zlib.crc32(head)) + photo()[33:]


@pytest.mark.parametrize(
    ("model", "request_", "status", "fragment"),
    [
        ("bytes", in_json(claiming(1001)), 413, "1,000,000 pixels (--max-photo-pixels)"),
        ("bytes", in_json(claiming(60_000)), 413, "--max-photo-pixels"),
        ("free", in_json(claiming(900)), 413, "--max-elements"),
        ("bytes", in_json(photo(), shape=[5000]), 413, "--max-elements"),
        ("bytes", in_json(photo(), photo("GIF")), 400, "photo 1 of input 'x'"),
        ("bytes", in_json(photo()[:200]), 400, "truncated"),
        ("bytes", in_json(photo(), shape=[2]), 400, "2 file(s) in base64"),
        ("bytes", in_json(photo(), shape=[1, 2]), 400, "photos need [N]"),
        ("bytes", in_binary(photo(), count=2), 400, "truncated at element 1"),
        ("bytes", in_binary(photo(), photo(), count=1), 400, "spare bytes"),
        ("free", in_json(photo(), photo(size=(4, 4))), 400, "differs in size"),
        ("weigh", in_json(photo()), 400, "no image's"),
        ("typo", in_json(photo()), 400, "pixels imagenet does not fit"),
        ("bytes", {"content": b"", "headers": PNG}, 400, "no JPEG or PNG"),
        ("bytes", {"content": photo(), "headers": PNG, "params": {"top": 1}}, 400, "'top'"),
    ],
)
def test_refusals(client, model, request_, status, fragment):
    assert_refused(client.post(f"/v2/models/{model}/infer", **request_), status, fragment)


@pytest.mark.parametrize("data", [["a file"], [7], [[]], [None], ["é"], [{"b64": "AA=="}]])
def test_data_that_is_not_base64(client, data):
    body = {"inputs": [{"name": "x", "datatype": "BYTES", "shape": [1], "data": data}]}
    assert_refused(client.post("/v2/models/bytes/infer", json=body), 400, "base64")


@pytest.mark.parametrize("name", ["mobilenet_v2_224_int8", "mobilenet_v2_224_torch_int8"])
def test_a_macaw_is_called_a_macaw(tmp_path, name):
    """One model has the background class, and the other lacks it."""
    labels = shared("data/images/imagenet_labels.txt").read_bytes()
    write_repository(tmp_path, {"m/model.tflite": model_bytes(name), "m/labels.txt": labels})
    parrot, jpeg = shared("data/images/parrot.jpg").read_bytes(), {"Content-Type": "image/jpeg"}
    with serving(tmp_path) as client:
        reply = client.post("/v2/models/m/infer?classification=1", content=parrot, headers=jpeg)
    assert values(reply)[0].endswith(":macaw")


def test_the_command_lines_flags_default_to_the_configuration(client, tmp_path):
    root = write_repository(tmp_path, {"a.png": photo(), "bare.tflite": MODELS["chosen"][0]})

    def run(model, *flags):
        return report("run", model, root / "a.png", *flags)["outputs"][0]["data"]

    served = values(client.post("/v2/models/chosen/infer", content=photo(), headers=PNG))
    assert run(client.root / "chosen") == served
    undone = run(client.root / "chosen", "--pixels=auto", "--no-crop", "--no-bgr")
    assert undone == run(root / "bare.tflite") != served


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_photo_without_its_content_type_is_told_so(client, kind):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    response = client.post("/v2/models/bytes/infer", content=photo(kind), headers=headers)
    assert_refused(response, 400, "Content-Type: image/jpeg")


@pytest.mark.parametrize("size", [(5, 1), (1, 5), (1, 1)])
def test_a_photo_of_one_row_or_column_keeps_its_shape(client, size):
    reply = client.post("/v2/models/free/infer", content=photo(size=size), headers=PNG)
    assert reply.json()["outputs"][0]["shape"] == [1, *size, 3]
