"""Compares the profile `mindspore` with MindSpore Lite, and records results for the tests.

The runtime's wheel needs Python 3.7 on x86-64 Linux:

    python3.7 -m venv /tmp/mindspore && /tmp/mindspore/bin/pip install mindspore-lite==2.0.0
    .venv/bin/python scripts/record_mindspore.py /tmp/mindspore/bin/python
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
from recording import (
    Case,
    Draw,
    Family,
    Job,
    Recorder,
    activation,
    decimal_scales,
    make_case,
    near_ties,
    weighted_sum,
)

from bittrue import Quantization, Tensor, TensorSpec
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Graph
from bittrue.tensor import Array

_WEIGHTED_SUMS = ("Conv2D", "DepthwiseConv2D", "FullyConnected")
# From 16 elements in a row, the x86-64 release adds with an AVX2 kernel that rounds otherwise.
_LONGEST_PORTABLE_ADD = 15


def _binary(op: str, seed: int) -> Case:
    return Draw(op, seed).case(activation=activation(seed))


def _portable_add(seed: int) -> Case:
    shapes = [(20, _LONGEST_PORTABLE_ADD), (1, _LONGEST_PORTABLE_ADD)]
    return Draw("Add", seed).case(shapes=shapes, activation=activation(seed))


def _relu6_on_a_tie(dtype: str, seed: int) -> Case:
    """6 / 0.16 is 37.5, and the zero point decides which way that goes."""
    case = weighted_sum("FullyConnected", 2 * seed, dtype, rows=8, activation="RELU6")
    codes, weights, bias = case.inputs
    codes = Tensor(codes.data, Quantization(0.25, codes.quantization.zero_point))
    zero_point = np.iinfo(dtype).min + (37 * seed) % 200
    output = TensorSpec(dtype, Quantization(0.16, zero_point))
    return case.but(inputs=[codes, weights, bias], output=output)


def _sub_with_gain(seed: int) -> Case:
    """Output ratios from 1 to 2^12. From 8 on, the left shift can wrap."""
    rng = np.random.default_rng(seed)
    scale, codes = rng.uniform(0.1, 1), rng.integers(-128, 128, (2, 8, 16)).astype(np.int8)
    codes[1, :4] = codes[0, :4]
    scales = scale, scale * (1 - 2.0**-22)
    inputs = [Tensor(x, Quantization(each)) for x, each in zip(codes, scales, strict=True)]
    output = Quantization(scale / 2 ** rng.uniform(19, 31), int(rng.integers(-30, 30)))
    return make_case("Sub", inputs, TensorSpec("int8", output))


def _tanh(seed: int) -> Case:
    """Aims one result at a tie. Odd seeds go on until fusing the multiply-adds decides it."""
    rng, codes = np.random.default_rng(seed), np.arange(-128, 128, dtype=np.int8)[None]
    while True:
        source = Quantization(rng.uniform(0.005, 0.06), int(rng.integers(-30, 30)))
        value = np.tanh(source.scales[0] * rng.integers(10, 80))
        scale = value / (np.floor(value / rng.uniform(0.004, 0.02)) + 0.5)
        output = TensorSpec("int8", Quantization(scale, int(rng.integers(-30, 30))))
        case = make_case("Tanh", [Tensor(codes, source)], output)
        unfused = case.but(attributes={"fused_multiply_add": False})
        if seed % 2 == 0 or (case.run("mindspore") != unfused.run("mindspore")).any():
            return case


def _families() -> dict[str, Family]:
    families: dict[str, Family] = {}
    for op in _WEIGHTED_SUMS:
        families[f"{op}-int8"] = partial(weighted_sum, op)
        families[f"{op}-uint8"] = partial(weighted_sum, op, dtype="uint8")
        families[f"{op}-near-ties"] = partial(near_ties, op)
    for op in ("Sub", "Mul"):
        families[op] = partial(_binary, op)
        families[f"{op}-decimal"] = partial(decimal_scales, op)
    return families | {
        "Add": _portable_add,
        "Add-decimal": partial(decimal_scales, "Add", columns=_LONGEST_PORTABLE_ADD),
        "RELU6-tie-int8": partial(_relu6_on_a_tie, "int8"),
        "RELU6-tie-uint8": partial(_relu6_on_a_tie, "uint8"),
        "Sub-gain": _sub_with_gain,
        "Tanh": _tanh,
    }


def _graph_job(graph: Graph, feeds: Mapping[str, Array]) -> Job:
    return Job(".tflite", write_tflite(graph), feeds)


if __name__ == "__main__":
    Recorder(
        "mindspore",
        _families(),
        models={
            "mlperf_ad_int8": 10,
            "mlperf_kws_int8": 9,
            "mlperf_vww_int8": 27,
            "mobilenet_v2_224_uint8": 9,
        },
        case_job=lambda case: _graph_job(case.graph("mindspore"), case.feeds),
        graph_job=_graph_job,
    ).main(__doc__)
