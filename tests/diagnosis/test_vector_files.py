"""Exported vectors, as numpy, a C compiler, LiteRT and a later release see them."""

import io
import json
import zipfile

import numpy as np
import pytest

from bittrue import InvalidInput, Quantization, Unsupported
from bittrue_service.vector_files import read_vectors
from support.case import assert_same
from support.oracles import litert
from support.programs import output_of, program

HOSTILE = '*/ "\\ ??/\n#error \x00 ../é %s 7'
# Written by format version 1. It must open in every later release.
VERSION_1 = {
    "format": "bittrue-vectors", "format_version": 1, "op": "Quantize", "seed": 4,
    "parameters": {"profile": "litert", "backend": "reference"},
    "cases": [{
        "id": "Quantize-4-0",
        "parameters": {"profile": "litert", "purpose": "ties", "catches": ["ties_even"],
                       "differs_from": ["xnnpack"]},
        "attributes": {},
        "inputs": [{"name": "input", "datatype": "FP32", "shape": [2], "data": [0.25, "Infinity"]}],
        "outputs": [{"name": "output0", "datatype": "INT8", "shape": [2],
                     "quantization": {"scale": 0.5, "zero_point": 3}, "data": [4, 127]}],
    }],
}  # fmt: skip
PRINTER = r"""
#include <stdio.h>
#include <string.h>
#include "vectors.h"
#include "vectors.h"

static void hex(const void *data, size_t size) {
  for (size_t i = 0; i < size; i++) printf("%02x", ((const unsigned char *)data)[i]);
  printf("\n");
}

static void show(const bittrue_tensor *t) {
  if (!t->name) return;
  hex(t->name, strlen(t->name));
  hex(t->shape, 8 * t->rank);
  hex(t->data, t->bytes);
  hex(t->scales, 4 * t->scale_count);
  hex(t->zero_points, 8 * t->scale_count);
}

int main(void) {
  for (const bittrue_case *c = CASES; c < CASES + COUNT; c++) {
    for (size_t i = 0; i < c->input_count; i++) show(c->inputs + i);
    for (size_t i = 0; i < c->output_count; i++) show(c->outputs + i);
    for (size_t i = 0; i < c->attribute_count; i++)
      if (!strcmp(c->attributes[i].name, "strides")) hex(c->attributes[i].numbers, 16);
  }
  return 0;
}
"""


def exported(api, op, form, **body):
    response = api.post(f"/v2/ops/{op}/vectors", json={"format": form, **body})
    assert response.status_code == 200, response.text
    return response.content


def test_every_readable_format_holds_the_same_cases(api, tmp_path):
    body = {"count": 2, "seed": 9, "inputs": [{"name": HOSTILE}, {}, None]}
    plain = json.loads(exported(api, "Conv2D", "json", **body))["cases"]
    for form in ("json", "npz", "zip"):
        (path := tmp_path / f"vectors.{form}").write_bytes(exported(api, "Conv2D", form, **body))
        vectors = read_vectors(path)
        assert (vectors.op, vectors.seed) == ("Conv2D", 9)
        for case, expected in zip(vectors.cases, plain, strict=True):
            assert (case.inputs[0].name, case.inputs[2]) == (HOSTILE, None)
            assert case.attributes == expected["attributes"]
            tensors = expected["inputs"][:2] + expected["outputs"]
            for tensor, entry in zip(case.tensors, tensors, strict=True):
                assert_same(tensor.data, np.reshape(entry["data"], entry["shape"]).tolist())
                assert tensor.quantization == Quantization(**entry["quantization"])
    with np.load(tmp_path / "vectors.npz") as arrays:
        assert arrays["case001_output0"].ravel().tolist() == plain[1]["outputs"][0]["data"]
        assert json.loads(arrays["manifest"].item())["format_version"] == 1


def version_1_npz():
    document, arrays = json.loads(json.dumps(VERSION_1)), {}
    for side, dtype in (("input", np.float32), ("output", np.int8)):
        (tensor,) = document["cases"][0][f"{side}s"]
        tensor["array"] = f"case000_{side}0"
        arrays[tensor["array"]] = np.array(list(map(float, tensor.pop("data"))), dtype)
    np.savez(file := io.BytesIO(), manifest=np.array(json.dumps(document).encode()), **arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        version_1_npz(),
        *(json.dumps(VERSION_1, indent=1).encode(x) for x in ("utf-8", "utf-8-sig", "utf-16")),
        json.dumps(VERSION_1 | {"added_later": 1}).encode(),
    ],
    ids=["npz", "utf-8", "bom", "utf-16", "new field"],
)
def test_version_1_opens(content):
    (case,) = read_vectors(content).cases
    assert (case.profile, case.purpose, case.catches) == ("litert", "ties", ("ties_even",))
    assert_same(case.inputs[0].data, np.array([0.25, np.inf], np.float32))
    assert_same(case.outputs[0].data, np.array([4, 127], np.int8))
    assert case.outputs[0].quantization == Quantization(0.5, 3)


@pytest.mark.parametrize(
    ("source", "error", "fragment"),
    [
        (json.dumps(VERSION_1 | {"format_version": 2}).encode(), Unsupported, "a newer one"),
        (json.dumps(VERSION_1).replace("127", "300").encode(), InvalidInput, "300"),
        (json.dumps(VERSION_1 | {"cases": [{}]}).encode(), InvalidInput, "is missing"),
        (version_1_npz()[:-30], InvalidInput, "damaged"),
        (b"[]", InvalidInput, "holds no vectors"),
        (b"", InvalidInput, "holds no vectors"),
        ("no/such/file", InvalidInput, "cannot read"),
    ],
    ids=range(7),
)
def test_bad_files(source, error, fragment):
    with pytest.raises(error, match=fragment):
        read_vectors(source)


def fixed(datatype, *values):
    return [{"datatype": datatype, "shape": [len(values)], "data": values}]


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Conv2D", [{"name": HOSTILE}, {}, None]),
        ("Quantize", []),
        ("Identity", fixed("INT64", -(2**63), 2**63 - 1)),
        ("Identity", fixed("UINT64", 2**64 - 1)),
        ("Identity", fixed("FP32", "NaN", "-Infinity", -0.0, 1e-45, 0.1, 16)),
        ("Identity", fixed("FP16", 0.1)),
        ("Identity", fixed("BOOL")),
    ],
)
def test_the_c_header_compiles_to_the_same_bytes(api, tmp_path, op, inputs):
    compiler, body = program("gcc"), {"count": 2, "inputs": inputs}
    (tmp_path / "vectors.h").write_bytes(exported(api, op, "c", **body))
    (tmp_path / "main.c").write_text(PRINTER)
    names = f"-DCASES=bittrue_{op.lower()}_cases", f"-DCOUNT=BITTRUE_{op.upper()}_CASE_COUNT"
    strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-trigraphs"
    output_of(compiler, *strict, *names, "main.c", "-o", "main", cwd=tmp_path)
    expected = []
    for case in read_vectors(exported(api, op, "json", **body)).cases:
        for tensor in case.tensors:
            given = tensor.quantization
            expected += [
                np.frombuffer(tensor.name.encode().partition(b"\0")[0], np.uint8),
                np.array(tensor.data.shape, np.int64),
                tensor.data,
                np.array(given.scales if given else (), np.float32),
                np.array(given.zero_points if given else (), np.int64),
            ]
        expected += [np.array(case.attributes["strides"], float)] if op == "Conv2D" else []
    assert output_of(tmp_path / "main").splitlines() == [x.tobytes().hex() for x in expected]


@pytest.mark.parametrize(
    ("op", "count"),
    [
        *(("Conv2D", 13), ("FullyConnected", 10), ("Add", 10), ("Quantize", 10)),
        *((op, 4) for op in ("DepthwiseConv2D", "TransposeConv", "AveragePool2D", "Mean")),
        *((op, 2) for op in ("BatchMatMul", "Softmax", "Pad", "Split", "Concatenation", "LSTM")),
    ],
)
@pytest.mark.slow
def test_the_real_litert_gives_the_expected_bytes(api, op, count):
    content = exported(api, op, "zip", count=count)
    archive = zipfile.ZipFile(io.BytesIO(content))
    for position, case in enumerate(read_vectors(content).cases):
        feeds = {}
        for number, each in enumerate(x for x in case.inputs if x):
            feeds[each.name + f"#{number}" * (each.name in feeds)] = each.data
        results = litert.run(archive.read(f"case{position:03}/model.tflite"), feeds)
        for number, (actual, expected) in enumerate(
            zip(results.values(), case.outputs, strict=True)
        ):
            assert_same(actual, expected.data, case.id)
            assert archive.read(f"case{position:03}/output{number}.bin") == actual.tobytes()
    main = case.inputs[{"TransposeConv": 2, "Split": 1}.get(op, 0)]
    assert archive.read(f"case{position:03}/input0.bin") == main.data.tobytes()


def test_one_case_as_a_model(api):
    body = {"format": "tflite", "case": 1, "inputs": [{"name": HOSTILE.replace("\0", "")}]}
    response = api.post("/v2/ops/MUL/vectors", json=body | {"parameters": {"profile": "xnnpack"}})
    assert response.headers["content-disposition"] == 'attachment; filename="Mul-0-1.tflite"'
    plain = exported(api, "Mul", "json", count=2, parameters={"profile": "xnnpack"})
    case = read_vectors(plain).cases[1]
    feeds = {body["inputs"][0]["name"]: case.inputs[0].data, "b": case.inputs[1].data}
    assert_same(
        litert.run(response.content, feeds, litert.DEFAULT)["output0"], case.outputs[0].data
    )
