"""Multipliers, shifts and limits in place of scales, INT4 weights, and named deviations."""

import numpy as np
import pytest

import bittrue
from bittrue import Tensor, TensorSpec
from bittrue_service import read_vectors
from support.case import assert_same
from support.cases.seeded import MAKERS
from support.harness.server import assert_refused, with_binary
from support.programs import output_of, program

CONV = "/v2/ops/Conv2D/infer"
# An int8 convolution that uses the header's integers as they are.
KERNEL = r"""
#include <stdio.h>
#include "vectors.h"

static int32_t requantize(int32_t acc, int32_t multiplier, int32_t shift) {
  int right = shift > 0 ? 0 : -shift;
  int64_t high = ((int64_t)(acc * (1 << (shift + right))) * multiplier + (1 << 30)) >> 31;
  return (int32_t)(right ? (high + (1LL << (right - 1)) - (high < 0)) >> right : high);
}

int main(void) {
  for (int n = 0; n < BITTRUE_CONV2D_CASE_COUNT; n++) {
    const bittrue_case *c = &bittrue_conv2d_cases[n];
    const bittrue_integers *p = &bittrue_conv2d_integers[n];
    const int64_t *in = c->inputs[0].shape, *f = c->inputs[1].shape, *out = c->outputs[0].shape;
    const int8_t *x = c->inputs[0].data, *w = c->inputs[1].data, *y = c->outputs[0].data;
    const int32_t *bias = c->inputs[2].data;
    int wrong = 0;
    for (int i = 0; i < (int)c->outputs[0].elements; i++) {
      int o = i % out[3], column = i / out[3] % out[2], row = i / out[3] / out[2] % out[1];
      int image = i / out[3] / out[2] / out[1];
      int32_t acc = bias[o];
      for (int t = 0; t < f[1] * f[2]; t++) {
        int r = row * p->stride_height - p->pad_top + t / f[2] * p->dilation_height;
        int k = column * p->stride_width - p->pad_left + t % f[2] * p->dilation_width;
        for (int d = 0; d < f[3] && r >= 0 && r < in[1] && k >= 0 && k < in[2]; d++)
          acc += (x[((image * in[1] + r) * in[2] + k) * in[3] + d] + p->input_offset) *
                 w[(o * f[1] * f[2] + t) * f[3] + d];
      }
      acc = requantize(acc, p->multiplier[o], p->shift[o]) + p->output_offset;
      acc = acc < p->activation_min ? p->activation_min : acc;
      wrong += y[i] != (acc > p->activation_max ? p->activation_max : acc);
    }
    printf("%d\n", wrong);
  }
  return 0;
}
"""


def quarter(profile="cmsis-nn", **attributes):
    """A 1x1 convolution whose multiplier divides by four."""
    image = {"datatype": "INT8", "shape": [1, 1, 5, 1], "data": [2, 6, -5, 100, -100]}
    return {
        "parameters": {"profile": profile},
        "attributes": {"multiplier": 2**30, "shift": -1, **attributes},
        "inputs": [
            image | {"quantization": {"zero_point": 1}},
            {"datatype": "INT8", "shape": [1, 1, 1, 1], "data": [1]},
        ],
        "outputs": [{"datatype": "INT8"}],
    }


def result(client, body, path=CONV):
    reply = client.post(path, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"][0]["data"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (quarter(), [1, 2, -2, 25, -25]),
        (quarter("cmsis-nn-single-rounding"), [0, 1, -1, 25, -25]),
        (quarter("tflite-micro+single_rounding"), [0, 1, -1, 25, -25]),
        (quarter(activation_min=-1, activation_max=9), [1, 2, -1, 9, -1]),
        # The same ratio with no shift left over, so only the product is rounded.
        (quarter(multiplier=2**29, shift=0), [0, 1, -1, 25, -25]),
    ],
)
def test_a_multiplier_in_place_of_scales(client, body, expected):
    assert result(client, body) == expected


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (quarter(shift=None), 400, "go together"),
        (quarter(multiplier=[1, 2]), 400, "has 2 values"),
        (quarter(multiplier=-1), 400, "multiplier"),
        (quarter(activation_min=5, activation_max=4), 400, "in that order"),
        (quarter(activation_max=128), 400, "-128 to 127"),
        (quarter(activation="RELU6"), 400, "give activation_max"),
        (quarter("mnn"), 501, "takes no multiplier"),
        (quarter("litert+sloppy"), 400, "unknown deviation"),
    ],
)
def test_refusals(client, body, status, message):
    assert_refused(client.post(CONV, json=body), status, message)


def test_deviations_in_the_plumbing_and_in_pairs(client):
    body = quarter("cmsis-nn+missing_bias")
    body["inputs"].append({"datatype": "INT32", "shape": [1], "data": [400]})
    assert result(client, body) == [1, 2, -2, 25, -25]
    body["parameters"]["profile"] += "+single_rounding"
    assert result(client, body) == [0, 1, -1, 25, -25]


def test_the_derived_parameters_on_request(client):
    body = quarter() | {"attributes": {"padding": "SAME", "activation": "RELU6"}}
    body["parameters"]["integer_parameters"] = True
    body["inputs"][0]["quantization"]["scale"] = 0.5
    weights = {"shape": [2, 1, 2, 1], "data": [1] * 4}
    body["inputs"][1] |= weights | {"quantization": {"scale": [0.75, 4], "axis": 0}}
    body["outputs"][0]["quantization"] = {"scale": 2, "zero_point": -3}
    assert client.post(CONV, json=body).json()["integer_parameters"] == {
        "multiplier": [3 * 2**29, 2**30],
        "shift": [-2, 1],
        "input_offset": -1,
        "weights_offset": 0,
        "output_offset": -3,
        "activation_min": -3,
        "activation_max": 0,
        "padding": [[0, 0], [0, 1]],
    }


@pytest.mark.parametrize("op", ["DepthwiseConv2D", "FullyConnected", "Add", "Mul", "Softmax"])
def test_a_cases_parameters_give_its_results_without_scales(client, op):
    request = {"count": 3, "parameters": {"profile": "tflite-micro"}}
    for case in client.post(f"/v2/ops/{op}/vectors", json=request).json()["cases"]:
        derived = case["parameters"]["integer_parameters"]
        case["attributes"] |= {k: v for k, v in derived.items() if not k.endswith("offset")}
        for tensor in filter(None, (*case["inputs"], *case["outputs"])):
            zero_point = np.ravel(tensor.get("quantization", {}).get("zero_point", 0))[0]
            tensor["quantization"] = {"zero_point": int(zero_point)}
        assert client.post(f"/v2/ops/{op}/verify", json=case).json()["match"]


def test_add_takes_a_multiplier_for_each_operand_in_native_code_too():
    inputs = [Tensor(np.int8([8, -8, 100])), Tensor(np.int8([8, 16, 100]))]
    attributes = {"multiplier": [2**30] * 3, "shift": [0, -1, -8], "left_shift": 10}
    for backend in ("reference", "native"):
        (y,) = bittrue.run_op("Add", inputs, [TensorSpec("int8")], attributes, "cmsis-nn", backend)
        assert y.data.tolist() == [12, 0, 127]


def test_int4_weights_listed_packed_and_binary(client):
    path, weights = "/v2/ops/FullyConnected/infer", {"datatype": "INT4", "shape": [3, 1]}

    def body(**fields):
        image = {"datatype": "INT8", "shape": [1, 1], "data": [2]}
        return quarter(shift=1) | {"inputs": [image, weights | fields]}

    for data in ([7, -8, -1], [0x87, 0x0F], [0x87 - 256, 0x0F]):
        assert result(client, body(data=data), path) == [14, -16, -2]
    packed = with_binary(body(parameters={"binary_data_size": 2}), b"\x87\x0f")
    assert client.post(path, **packed).json()["outputs"][0]["data"] == [14, -16, -2]
    assert_refused(client.post(path, json=body(data=[8, 0, 0])), 400, "-8 to 7")


def test_the_c_header_is_enough_to_call_a_kernel(client, tmp_path):
    inputs = [{"datatype": "INT8"}, {"datatype": "INT8"}, {"datatype": "INT32"}]
    body = {"count": 10, "parameters": {"profile": "cmsis-nn"}, "inputs": inputs}
    compiler, path = program("gcc"), "/v2/ops/Conv2D/vectors"
    (tmp_path / "vectors.h").write_bytes(client.post(path, json=body | {"format": "c"}).content)
    (tmp_path / "main.c").write_text(KERNEL)
    output_of(compiler, "-std=c99", "-Wall", "-Werror", "main.c", "-o", "main", cwd=tmp_path)
    assert output_of(tmp_path / "main").split() == ["0"] * 10
    stored = read_vectors(client.post(path, json=body | {"count": 1, "format": "npz"}).content)
    assert len(stored.cases[0].integer_parameters["shift"]) == len(stored.cases[0].inputs[1].data)


@pytest.mark.parametrize("op", ["Conv2D", "FullyConnected", "Mul"])
def test_a_deviation_in_a_model_equals_the_build_that_has_it(op):
    """Under its own profile, CMSIS-NN's single rounding is checked against the real library."""
    case = next(
        case
        for case in map(MAKERS[op, "int8-ties" if op == "Mul" else "int8"], range(1, 40, 2))
        if (case.run("cmsis-nn-single-rounding") != case.run("cmsis-nn")).any()
    )
    model = bittrue.load(case.model(), "TFLite_Micro+single-rounding")
    assert model.profile == "tflite-micro+single_rounding"
    assert_same(model.run(case.feeds)["output"], case.run("cmsis-nn-single-rounding"))
