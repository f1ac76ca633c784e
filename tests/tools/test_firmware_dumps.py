"""`bittrue verify` on what firmware prints. The files go to the same route as the page's."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest

from support.harness.command import invoke, refusal, report
from support.harness.diagnosing import fault_names, with_status
from support.harness.firmware import FORMS, IMAGE, LAYOUTS, network, tensors
from support.models.graphs import write_repository

QUICK = "--backend", "reference"


@pytest.fixture(autouse=True)
def _model():
    Path("model.tflite").write_bytes(network())


def verify(files, *flags, folder="dumps"):
    write_repository(Path(folder), files)
    target = Path(folder, *files) if len(files) == 1 else folder
    return "verify", "model.tflite", target, *QUICK, *flags


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x not in ("serial log", "NCHW", "zip")))
        for x in FORMS
    ],
)
def test_a_correct_device_matches_and_a_fault_is_named(form):
    flags = ("--layout", form) if form in LAYOUTS else ()
    verdict = report(*verify(FORMS[form](tensors()), *flags))
    assert with_status(verdict, "match") == [0, 1, 2, 3] and verdict["checked"] == 4
    faulty = FORMS[form](tensors({1: "missing_bias"}))
    verdict = report(*verify(faulty, *flags, folder="faulty"), code=1)
    assert verdict["first_divergence"]["node"] == 1 and "missing_bias" in verdict["summary"]
    assert fault_names(verdict["first_divergence"]) == ["missing_bias"]
    assert [x["index"] for x in verdict["nodes"] if x["suspects"]] == [1]


def test_a_permuted_dump_is_reported_as_that():
    printed = invoke(*verify(FORMS["NCHW"](tensors())), code=1).stdout
    assert "permuted: they are in NCHW order" in printed and "faulty" not in printed


def test_a_file_that_is_named_after_a_tensor_must_be_read():
    files = FORMS["decimal"](tensors())
    broken = files["fc1.txt"].replace(b"\n", b"\nwatchdog reset\n", 3)
    assert "dumps/fc1.txt" in refusal(*verify(files | {"fc1.txt": broken}))
    del files["fc1.txt"]
    assert "fc1.pkl" in refusal(*verify(files | {"fc1.pkl": b"\x80\x04"}, folder="other"))


def test_a_wrong_constant_fails_the_dump():
    invoke("trace", "model.tflite", "-o", "dumps", *QUICK)
    graph = report("inspect", "model.tflite", *QUICK)
    index = next(
        x["index"] for x in graph["tensors"] if x["name"] == graph["nodes"][0]["inputs"][2]
    )
    np.zeros(6, np.int32).tofile(f"dumps/tensor{index}.bin")
    verdict = report("verify", "model.tflite", "dumps", *QUICK, code=1)
    assert [x["mismatches"] for x in verdict["constants"]] == [6]
    assert "other weights" in verdict["summary"]


@pytest.mark.parametrize("name", ["x.hex", "x.mem", "x.dat", "x.out", "x.bin", "x"])
def test_text_is_never_raw_bytes(models, name):
    values = np.arange(64) * 7 % 17
    Path("x.json").write_text(json.dumps(values.tolist()))
    spell = "{:02x}\n" if name in ("x.hex", "x.mem") else "{:2d}\n"
    # 192 bytes, which are three samples if they are taken as raw.
    Path(name).write_text("".join(map(spell.format, values)))
    run = "run", models / "digits", *QUICK
    assert report(*run, name)["outputs"] == report(*run, "x.json")["outputs"]


def test_an_input_is_checked_against_its_checksum():
    IMAGE.tofile("image.bin")
    files = {"stem.bin": tensors()["stem"].tobytes(), "image.crc": str(zlib.crc32(IMAGE) ^ 1)}
    assert "they differ" in refusal(*verify(files, "-i", "image.bin"))
    assert "only a CRC-32" in refusal(*verify(files))
    assert report(*verify(files | {"image.crc": hex(zlib.crc32(IMAGE))}, "-i", "image.bin"))[
        "match"
    ]
