"""Large files and weights lie in mapped temporary files, which must change nothing but memory."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import bittrue
from bittrue import spill
from bittrue.formats import read_model
from support.case import assert_informative, assert_same
from support.cases import mindspore_cases, mnn_cases
from support.cases.weighted_cases import strained
from support.models.graphs import weighing_model
from support.models.onnx_models import Net
from support.oracles import litert

needs_proc = pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(spill, "_folders", lambda: [tmp_path / "missing", tmp_path / "spill"])
    return tmp_path / "spill"


def mapped_kilobytes(folder):
    """The size of this process's mappings of files there, and how much of that is resident."""
    totals, is_counted = {"Size:": 0, "Rss:": 0}, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        field, value, *_ = *line.split(), ""
        if not field.endswith(":"):
            is_counted = str(folder) in line
        elif is_counted and field in totals:
            totals[field] += int(value)
    return tuple(totals.values())


def onnx_product(weights):
    net = Net()
    x = net.input("x", (1, len(weights)), "uint8")
    return net.model(net.MatMulInteger(x, weights), dtype="int32").SerializeToString()


@needs_proc
def test_weights_are_private_and_not_resident(folder, tmp_path):
    case, path = strained("FullyConnected", (1, 1024), (512, 1024), 15), tmp_path / "m.tflite"
    path.write_bytes(case.model())
    model, expected = bittrue.load(path), litert.run_case(case)
    path.write_bytes(b"")
    assert_informative(expected)
    assert_same(model.run(case.feeds)["output"], expected)
    size, resident = mapped_kilobytes(folder)
    assert size >= 512 and resident == 0 and not list(folder.iterdir())
    # A trace compiles again, from the original weights.
    assert_same(model.trace(case.feeds)["output"], expected)


@needs_proc
@pytest.mark.parametrize("source", ["path", "bytes", "path with nowhere to write"])
def test_only_a_model_from_a_path_is_written_out(folder, tmp_path, source):
    rng, path = np.random.default_rng(0), tmp_path / "m.onnx"
    weights, x = rng.integers(-128, 128, (1024, 512), np.int8), rng.integers(0, 256, (1, 1024))
    path.write_bytes(onnx_product(weights))
    if "nowhere" in source:
        folder.rmdir()
    model = bittrue.load(path.read_bytes() if source == "bytes" else path)
    assert_same(*model.run({"x": np.uint8(x)}).values(), np.int32(x @ weights))
    assert (mapped_kilobytes(folder)[0] >= 512) == (source == "path")


@needs_proc
def test_a_mapping_goes_with_its_last_view(folder):
    view = spill.spilled(np.arange(2**17, dtype=np.int32))[5:].reshape(1, -1)
    assert view[0, 2] == 7 and mapped_kilobytes(folder)[0] == 512
    del view
    assert mapped_kilobytes(folder)[0] == 0


@pytest.mark.parametrize(
    "make",
    [
        weighing_model,
        lambda: onnx_product(np.ones((3, 2), np.int8)),
        lambda: bytes(mnn_cases.mnn_case(next(iter(mnn_cases.CASES)))),
        lambda: bytes(mindspore_cases.mindspore_case(next(iter(mindspore_cases.CASES)))),
    ],
    ids=["tflite", "onnx", "mnn", "mindspore"],
)
def test_every_reader_takes_a_mapped_file(make, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "_MIN_BYTES", 1)
    (path := tmp_path / "model").write_bytes(make())
    content = spill.read_spilled(path)
    assert spill.is_spilled(content)
    (mapped, _), (plain, _) = read_model(content, tmp_path), read_model(path.read_bytes())
    assert mapped.tensors == plain.tensors and plain.constants
    assert_same(list(mapped.constants.values()), list(plain.constants.values()))


def test_labels_are_read_from_a_mapped_file(folder, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(weighing_model() + bytes(2**18))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat")
    content = spill.read_spilled(path)
    assert read_model(content)[1].labels(content) == [(b"cat", None)]


def test_a_large_file_that_is_no_model_is_named_as_such(folder, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(b"<html>" * 2**16)
    with pytest.raises(bittrue.InvalidModel, match="393,216 bytes, and begins with b'<html><h'"):
        bittrue.load(path)
