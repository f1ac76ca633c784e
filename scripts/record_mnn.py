"""Compares the profile `mnn` with MNN, and records results for the tests.

It needs x86-64 Linux and a CPU with AVX2 but not AVX-512, for which MNN has other kernels:

    python3.11 -m venv /tmp/mnn && /tmp/mnn/bin/pip install MNN==3.6.1 numpy
    .venv/bin/python scripts/record_mnn.py /tmp/mnn/bin/python

Do not run that package's commands `mnnconvert` and `mnnquant`: they upload usage data.
"""

from functools import partial

import numpy as np
from mnn_models import case_job, graph_job
from recording import (
    Case,
    Draw,
    Family,
    Recorder,
    decimal_scales,
    make_case,
    near_ties,
    weighted_sum,
)

from bittrue import Quantization, Tensor, TensorSpec


def _without_negative_padding(case: Case, taps: tuple[int, ...]) -> Case:
    """Where a stride exceeds the window, the runtime's SAME padding can go below zero."""
    if any(t < stride - 1 for t, stride in zip(taps, case.attributes["strides"], strict=True)):
        return case.but(attributes=case.attributes | {"padding": "VALID"})
    return case


def _convolution(op: str, seed: int) -> Case:
    case = weighted_sum(op, seed, per_channel=True)
    return _without_negative_padding(case, case.inputs[1].data.shape[1:3])


def _with_lowest_values(op: str, seed: int) -> Case:
    case = _convolution(op, 8 * seed)
    codes, *others = case.inputs
    lowered = np.where(codes.data < -40, np.int8(-128), codes.data)
    return case.but(inputs=[Tensor(lowered, codes.quantization), *others])


def _cancelling(seed: int) -> Case:
    """A huge product meets a huge bias, so the grouping and fusing of float32 steps show."""
    rng, channels, depth = np.random.default_rng(seed), 16, 16
    source, output = rng.uniform(0.01, 0.1, 2).astype(np.float32)
    scales = np.float32(rng.uniform(0.1, 0.2, channels)) * output / source
    codes = rng.integers(119, 122, (1, 6, 6, depth)).astype(np.int8)
    weights = rng.integers(100, 128, (channels, 1, 1, depth)).astype(np.int8)
    inputs = [
        Tensor(codes, Quantization(source, 120)),
        Tensor(weights, Quantization(scales, 0, 0)),
        Tensor(
            rng.integers(-99, 99, channels).astype(np.int32), Quantization(scales * source, 0, 0)
        ),
    ]
    return make_case(
        "Conv2D", inputs, TensorSpec("int8", Quantization(output, 3)), {"padding": "VALID"}
    )


def _faint_depthwise(seed: int) -> Case:
    """Weight scales around the runtime's floor of 1e-6, and bias scales that are not products."""
    case, rng = _convolution("DepthwiseConv2D", 8 * seed), np.random.default_rng(seed)
    codes, weights, bias = case.inputs
    scales = 10 ** rng.uniform(-8, -4, bias.data.size)
    bias_scales = scales * codes.quantization.scale * rng.uniform(0.9, 1.1, scales.size)
    bias_values = np.clip(rng.uniform(-2, 8, scales.size) / bias_scales, -(2**30), 2**30)
    inputs = [
        codes,
        Tensor(weights.data, Quantization(scales, 0, 3)),
        Tensor(bias_values.astype(np.int32), Quantization(bias_scales, 0, 0)),
    ]
    output = Quantization(10 ** rng.uniform(-1.5, 0.3), (-128, -20, 100)[seed % 3])
    return case.but(inputs=inputs, output=TensorSpec("int8", output))


def _binary(op: str, seed: int) -> Case:
    return Draw(op, seed).case()


def _average_pool(seed: int) -> Case:
    case = Draw("AveragePool2D", seed).case(activation="NONE")
    return _without_negative_padding(case, case.attributes["filter_size"])


def _quantize(seed: int) -> Case:
    case = Draw("Quantize", seed).case(source="float32")
    edges = np.array([np.nan, np.inf, -np.inf, 1e20, -1e20, -0.0], np.float32)
    return case.but(inputs=[Tensor(np.append(case.inputs[0].data[:, seed % 3 :: 3], edges))])


def _dequantize(seed: int) -> Case:
    """One sample, since with more the runtime mixes up the channels' scales."""
    rng = np.random.default_rng(seed)
    channels = int(rng.integers(1, 40))
    codes = rng.integers(-128, 128, (1, 3, 4, channels)).astype(np.int8)
    codes[0, 0, :2, 0] = -128, 127
    quantization = Quantization(10 ** rng.uniform(-3, 0, channels), int(rng.integers(-128, 128)), 3)
    return make_case("Dequantize", [Tensor(codes, quantization)], TensorSpec("float32"))


def _families() -> dict[str, Family]:
    families: dict[str, Family] = {}
    for op in ("Conv2D", "DepthwiseConv2D"):
        families[op] = partial(_convolution, op)
        families[f"{op}-near-ties"] = partial(near_ties, op)
        families[f"{op}-lowest-code"] = partial(_with_lowest_values, op)
    for op in ("Add", "Sub", "Mul"):
        families[op] = partial(_binary, op)
        families[f"{op}-decimal"] = partial(decimal_scales, op)
    return families | {
        "Conv2D-cancelling": _cancelling,
        "DepthwiseConv2D-faint": _faint_depthwise,
        "AveragePool2D": _average_pool,
        "Quantize": _quantize,
        "Dequantize": _dequantize,
    }


if __name__ == "__main__":
    models = {"mlperf_kws_int8": 10, "mlperf_vww_int8": 28, "mlperf_resnet8_int8": 3}
    Recorder("mnn", _families(), models, case_job, graph_job).main(__doc__)
