"""`bittrue vectors` writes cases, and `bittrue verify` checks a kernel's results for them."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support.harness.command import invoke, refusal, report

# A quarter of 1, 5 and -2 is [1, 2, -1] in LiteRT, and [0, 1, 0] in XNNPACK.
QUARTERS = {
    "inputs": [
        {"datatype": "INT8", "shape": shape, "data": data, "quantization": {"scale": 1}}
        for shape, data in (([1, 1, 3, 1], [1, 5, -2]), ([1, 1, 1, 1], [1]))
    ],
    "outputs": [{"datatype": "INT8", "quantization": {"scale": 4}, "data": [0, 1, 0]}],
}


def failures(path):
    return [
        (x["case"], x["mismatches"])
        for x in report("verify", path, code=1)["cases"]
        if not x["match"]
    ]


def export(name, *flags):
    invoke("vectors", "Add", "-n", 3, "-o", name, *flags)
    return Path(name)


def test_results_in_json():
    path = export("cases.json")
    assert "3 of 3 cases match" in invoke("verify", path).stdout
    document = json.loads(path.read_text())
    document["cases"][1]["outputs"][0]["data"][0] ^= 1
    path.write_text(json.dumps(document, indent=2), "utf-16")
    assert failures(path) == [(1, 1)]


def test_results_in_npz():
    arrays = dict(np.load(export("cases.npz")))
    assert report("verify", "cases.npz")["total"] == 3
    arrays["case002_output0"].flat[0] ^= 1
    np.savez("cases.npz", **arrays)
    assert failures("cases.npz") == [(2, 1)]


def test_results_in_a_zip_packed_or_not():
    zipfile.ZipFile(export("cases.zip")).extractall("rig")
    assert report("verify", "cases.zip")["total"] == report("verify", "rig")["total"] == 3
    assert report("verify", "rig/case000/model.tflite", "rig/case000")["match"]
    result = Path("rig/case001/output0.bin")
    first, *rest = result.read_bytes()
    result.write_bytes(bytes([first ^ 1, *rest]))
    assert failures("rig") == failures(shutil.make_archive("again", "zip", "rig")) == [(1, 1)]
    result.unlink()
    assert "case001/output0.bin" in refusal("verify", "rig")


def test_plain_requests():
    Path("one.json").write_text(json.dumps(QUARTERS))
    Path("list.json").write_text(json.dumps([{"op": "Conv2D", "request": QUARTERS}] * 2))
    assert "--op" in refusal("verify", "one.json")
    result = report("verify", "one.json", "list.json", "--op", "CONV_2D", code=1)
    assert result["failed"] == 3 and "xnnpack" in result["explained_by"]
    assert "[0, 0, 0, 0] is 0, not 1" in invoke("verify", "list.json", code=1).stdout
    assert report("verify", "list.json", "--profile", "xnnpack")["match"]


@pytest.mark.parametrize(
    ("document", "fragment"),
    [
        ([], "holds no case"),
        ({"cases": 3}, "must be a JSON object"),
        (QUARTERS | {"inputs": [1]}, "not a list of tensors"),
        (QUARTERS | {"atributes": {}}, "'atributes'"),
        ({"inputs": QUARTERS["inputs"]}, "x.json, case 0: Conv2D: output 0"),
        ({"format": "bittrue-vectors", "format_version": 99}, "newer"),
    ],
)
def test_what_is_no_case(document, fragment):
    Path("x.json").write_text(json.dumps(document))
    assert fragment in refusal("verify", "x.json", "--op", "Conv2D")


def test_what_is_fixed_stays_fixed():
    Path("body.json").write_text('{"inputs": [{"shape": [1, 5, 5, 2]}]}')
    fixed = "--attribute", "strides=2,1", "--attribute", "padding=SAME", "--datatype", "uint8"
    for case in report("vectors", "Conv2D", "-n", 2, "--body", "body.json", *fixed)["cases"]:
        assert (case["inputs"][0]["datatype"], case["inputs"][0]["shape"]) == (
            "UINT8",
            [1, 5, 5, 2],
        )
        assert case["outputs"][0]["shape"][1:3] == [3, 5]


def test_the_other_formats():
    assert "#include <stdint.h>" in export("cases.h").read_text()
    assert export("cases.txt", "--format", "c").read_text() == Path("cases.h").read_text()
    (node,) = report("inspect", export("one.tflite", "--case", 2))["nodes"]
    assert node["op"] == "Add"
    for flags, fragment in (
        (["-o", "cases.h"], "exists"),
        (["-o", "cases.csv"], "--output must name"),
        (["--case", 1], "--case is for"),
        (["--attribute", "RELU"], "must be like"),
    ):
        assert fragment in refusal("vectors", "Add", *flags)
