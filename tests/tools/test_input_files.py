"""However an input was saved, `bittrue run` gives the same answer or names the trouble."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from support.harness.command import refusal, report


def npy(values, dtype="int8"):
    np.save(buffer := io.BytesIO(), np.array(values, dtype), allow_pickle=True)
    return buffer.getvalue()


def npz(*unnamed, **named):
    np.savez_compressed(buffer := io.BytesIO(), *unnamed, **named)
    return buffer.getvalue()


def body(data, datatype="INT8", shape=(1, 2), **fields):
    tensor = {"name": "x", "datatype": datatype, "shape": shape, "data": data}
    return json.dumps({"inputs": [tensor], **fields}).encode()


@pytest.fixture
def run(models):
    return lambda model, *more: ("run", models / model, "--backend", "reference", *more)


# The model gives 3a + 4b.
READABLE = {
    "x.npy": npy([[1, -2]]),
    "flat.NPY": npy([1, -2]),
    "wide.npy": npy([[[1], [-2]]], ">i8"),
    "real.npy": npy([[1.2, -2.4]], "float64"),
    "saved_as.bin": npy([[1, -2]]),
    "x.bin": b"\x01\xfe",
    "no_suffix": b"\x01\xfe",
    "a=b.bin": b"\x01\xfe",
    "named.npz": npz(x=np.int8([[1, -2]])),
    "unnamed.npz": npz(np.int8([[1, -2]])),
    "with_result.npz": npz(x=np.int8([[1, -2]]), y=np.int8([[99]])),
    "table.csv": b"1,-2\n",
    "list.json": b"[[1, -2]]\r\n",
    "names.json": b'{"x": [1, -2]}',
    "marked.json": '{"x": [1, -2]}'.encode("utf-8-sig"),
    "powershell.json": '{"x": [1, -2]}\r\n'.encode("utf-16"),
    "tensor.json": b'{"datatype": "int8", "shape": [1.0, 2], "data": [1.0, -2]}',
    "body.json": body([1, -2], outputs=[{"name": "y"}]),
    "real_body.json": body([0.9, -2], "FP32"),
}
UNREADABLE = {
    "empty.bin": (b"", "is empty"),
    "odd.bin": (b"123", "has 3 bytes, but 'x' has int8 [-1, 2], each 2 bytes"),
    "objects.npy": (npy([[1, None]], "object"), "pickled"),
    "objects.npz": (npz(x=np.array([None])), "pickled"),
    "pickle.npy": (pickle.dumps([[1, 2]]), "does not start like one"),
    "cut.npy": (npy([[1, 2]])[:-1], "cannot read cut.npy"),
    "cut.npz": (npz(x=[1, 2])[:-9], "cannot read cut.npz"),
    "text.npy": (npy([["a", "b"]], "str"), "numeric"),
    "unsigned.npy": (npy([[1, 200]], "uint8"), "holds 200 at index 1, which is not int8"),
    "turned.npy": (npy(np.ones((2, 3))), "has shape [2, 3]"),
    "nan.json": (b'[1, "NaN"]', "NaN"),
    "ragged.json": (b"[[1, 2], [3]]", "unequal lengths"),
    "words.json": (b'[1, "2"]', '"2" at index 1'),
    "huge.json": (b"[1, 1%s]" % (b"0" * 30), "cannot read huge.json"),
    "cut.json": (b"[1, 2", "cannot read cut.json as JSON"),
    "twice.json": (b'{"x": [1, 2], "x": [3, 4]}', "twice"),
    "other.json": (b'{"x": [1, 2], "z": [3, 4]}', "unknown input 'z'"),
    "nothing.json": (b"{}", "holds no tensor"),
    "short.json": (body([1]), "shape [1, 2]"),
    "null.json": (body([1, 2], shape=(None, 2)), "shape of null.json['x'] holds null"),
    "half.json": (body([1, 1.5]), "holds 1.5 at index 1"),
    "words.csv": (b"a,z\n", "holds no numbers"),
    "x.pkl": (b"12", "is not one of"),
    "x.png": (b"?", "no image's"),
}


@pytest.mark.parametrize("name", READABLE)
def test_every_form_gives_the_same(run, name):
    Path(name).write_bytes(READABLE[name])
    assert report(*run("weigh", name))["outputs"][0]["data"] == [-5]


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_bad_file_is_named_with_its_cause(run, name):
    content, cause = UNREADABLE[name]
    Path(name).write_bytes(content)
    assert cause in refusal(*run("weigh", name))


def test_a_body_keeps_its_profile_unless_the_flag_overrides(run):
    Path("x.json").write_bytes(body([1, 2], parameters={"profile": "xnnpack"}))
    assert report(*run("weigh", "x.json"))["parameters"]["profile"] == "xnnpack"
    assert report(*run("weigh", "x.json", "-p", "litert"))["parameters"]["profile"] == "litert"


def test_files_form_a_batch(run):
    Path("samples").mkdir()
    Path("samples/0.bin").write_bytes(bytes([1, 0, 0, 1]))
    Path("samples/1.npy").write_bytes(npy(np.asfortranarray([[1, 2], [3, 4]])))
    Path("samples/.DS_Store").write_bytes(b"?")
    assert report(*run("weigh", "samples"))["outputs"][0]["data"] == [3, 4, 11, 25]


def test_several_inputs_go_by_order_or_by_name(run):
    # Ten samples, where the model's configuration allows four in a request.
    Path("a.bin").write_bytes(bytes(range(40)))
    Path("one.bin").write_bytes(bytes([2] * 40))
    for arguments in (["a.bin", "one.bin"], ["b=one.bin", "a.bin"], ["b=one.bin", "a=a.bin"]):
        total, gap = report(*run("pair", *arguments))["outputs"]
        assert (total["data"], gap["data"]) == (list(range(1, 41)), list(range(-1, 39)))
    assert "input 'b'" in refusal(*run("pair", "a.bin"))
    assert "NAME=FILE" in refusal(*run("pair", *["a.bin"] * 3))
    assert "unknown input 'c'" in refusal(*run("pair", "c=a.bin"))
    assert "'gone.bin': No such file" in refusal(*run("pair", "a=gone.bin"))


def test_raw_bytes_are_little_endian_and_floats_stay_exact(run):
    Path("x.bin").write_bytes(b"\x02\x01\xff\xff\x00\x80")
    assert report(*run("echo_int16.tflite", "x.bin"))["outputs"][0]["data"] == [258, -1, -32768]
    Path("x.json").write_text('[0.5, "-Infinity", NaN]')
    (echoed,) = report(*run("echo_float32.tflite", "x.json"))["outputs"]
    assert echoed["data"] == [0.5, "-Infinity", "NaN"]


def test_raw_floats_are_told_from_a_batch_of_codes(run):
    codes = (np.arange(64) * 7 % 17).astype(np.int8)
    files = {"codes": codes, "real": codes / np.float32(16), "four": np.tile(codes, 4)}
    outputs = {}
    for name, values in (files | {"blank": np.zeros(256, np.int8)}).items():
        values.tofile(f"{name}.raw")
        outputs[name] = report(*run("digits", f"{name}.raw"))["outputs"][0]["data"]
    assert outputs["real"] == outputs["codes"]
    assert outputs["four"] == outputs["codes"] * 4 and len(outputs["blank"]) == 40


def test_a_random_input_follows_its_seed_and_shape(run):
    def echoed(*flags):
        return report(*run("echo_float32.tflite", "--shape", 50, *flags))["outputs"][0]["data"]

    assert len(set(echoed())) == 50 and echoed() == echoed("--seed", 0) != echoed("--seed", 1)
    assert "takes [-1, 2]" in refusal(*run("weigh", "--shape", "x=1,3"))
    assert "must be like" in refusal(*run("weigh", "--shape", "big"))
    assert "elements" in refusal(*run("weigh", "--shape", f"{10**20},2"))
