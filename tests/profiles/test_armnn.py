"""The profile armnn against the real Arm NN, and where Arm NN has no result."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import bittrue
from bittrue import InvalidInput, LimitExceeded, Quantization, Tensor, TensorSpec, Unsupported
from bittrue.formats.tflite.writer import write_tflite
from support.case import (
    Case,
    assert_every_engine_gives,
    assert_informative,
    assert_same,
    indexes,
    spec,
    tensor,
)
from support.cases.byte_cases import BYTES, WEIGHTED_SUMS, every_pair, middle
from support.cases.random_cases import Draw
from support.models.model_parts import leading_part
from support.oracles import armnn
from support.public_models import model_bytes, recorded_input

NATIVE_OPS = ("Add", "Sub", "Mul", "MaxPool2D", "Quantize", "Dequantize")
ACTIVATIONS = ("Relu", "Relu6", "LeakyRelu", "HardSwish", "Logistic", "Tanh")


def check(cases, on_every_engine=0):
    """The first `on_every_engine` cases are compiled too."""
    results = armnn.run_cases(cases)
    for number, (case, expected) in enumerate(zip(cases, results, strict=True)):
        assert_same(case.run("armnn"), expected, case)
        if number < on_every_engine:
            assert_informative(expected)
            assert_every_engine_gives(case, expected, "armnn")
    return results


def drawn(op, seed, dtype):
    """Leaves out what Arm NN refuses."""
    fixed = {"per_channel": False, "keep_num_dims": False} if op == "FullyConnected" else {}
    if op == "Mean":
        fixed = {"shape": (2, 5, 6, 7), "axes": ([1, 2], [3], [0, 2])[seed % 3]}
    elif op not in ("Quantize", "Dequantize", "Softmax"):
        fixed["activation"] = ("NONE", "RELU", "RELU6")[seed % 3]
    return Draw(op, seed, dtype).case(**fixed)


def fake_quantize(values, low, high):
    inputs = [Tensor(np.asarray(values, np.float32))]
    return Case("FakeQuantize", inputs, TensorSpec("float32"), {"min": low, "max": high})


@pytest.mark.parametrize("op", [*WEIGHTED_SUMS, *NATIVE_OPS, "AveragePool2D", "Mean", "Softmax"])
def test_seeded_cases(op):
    cases = [drawn(op, seed, dtype) for seed in range(12) for dtype in BYTES]
    check(cases, on_every_engine=2 if op in NATIVE_OPS else 0)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
def test_every_pair_of_codes(op):
    near_ties = (0.1, 0.1, 0.6) if op == "Mul" else (0.1, 0.3, 0.2)
    cases = [every_pair(op, dtype, scales) for scales in (near_ties, (1, 1, 2)) for dtype in BYTES]
    cases += [every_pair(op, "int8", (scale,) * 3, "RELU6") for scale in (0.8, 12 / 35, 1e-10)]
    results = check(cases, on_every_engine=1)
    assert (results[0] != cases[0].run("litert")).any()


def test_activations_on_every_value():
    cases = []
    for op, dtype, scale in product(ACTIVATIONS, BYTES, (0.01, 0.047, 0.125)):
        source = tensor(np.arange(256).astype(dtype)[None], scale, middle(dtype) - 9, dtype)
        step = 1 / 256 if op in ("Logistic", "Tanh") else 2 * scale
        attributes = {"alpha": 0.3} if op == "LeakyRelu" else {}
        cases.append(Case(op, [source], spec(step, middle(dtype) - 100, dtype), attributes))
    check(cases, on_every_engine=1)


def test_concatenation_rescales():
    cases = []
    for dtype, axis in product(BYTES, (1, 3)):
        values, center = np.arange(256).astype(dtype).reshape(1, 4, 8, 8), middle(dtype)
        inputs = [tensor(values, scale, center + 5, dtype) for scale in (0.1, 0.15, 0.3)]
        cases.append(Case("Concatenation", inputs, spec(0.2, center - 7, dtype), {"axis": axis}))
    assert_same(cases[0].run("armnn", "native"), check(cases)[0])


def test_resizing():
    cases = []
    for op, dtype, size, aligns in product(
        ("ResizeBilinear", "ResizeNearestNeighbor"), BYTES, ([14, 18], [5, 13]), (False, True)
    ):
        image = tensor(Draw(op, 0, dtype).codes((1, 7, 9, 3)), 0.037, middle(dtype) + 3, dtype)
        output = spec(0.037, middle(dtype) + 3, dtype)
        # Arm NN's parser drops the option from a nearest-neighbour resize.
        attributes = {"align_corners": aligns and op == "ResizeBilinear"}
        cases.append(Case(op, [image, indexes(size)], output, attributes))
    check(cases)


def cancelling_sum(op, dtype):
    """Every exact sum is zero, so the outputs show nothing but float32's rounding errors."""
    draw, center = Draw(op, 0, dtype), middle(dtype)
    shapes = {
        "Conv2D": ((1, 3, 4, 5), (64, 3, 4, 5)),
        "DepthwiseConv2D": ((1, 7, 8, 64), (1, 7, 8, 64)),
        "FullyConnected": ((1, 60), (64, 60)),
    }
    values, weights = map(draw.codes, shapes[op])
    products = (values.astype(int) - center - 3) * (weights.astype(int) - center + 5)
    totals = products.sum((0, 1, 2)) if op == "DepthwiseConv2D" else products.reshape(64, -1).sum(1)
    inputs = [
        tensor(values, 0.037, center + 3, dtype),
        tensor(weights, 0.011, center - 5, dtype),
        tensor(-totals, np.float32(0.037) * np.float32(0.011), dtype="int32"),
    ]
    return Case(op, inputs, spec(2.0**-22, center, dtype))


def test_the_order_of_the_sum():
    for codes in check([cancelling_sum(op, dtype) for op in WEIGHTED_SUMS for dtype in BYTES]):
        assert_informative(codes)


def test_a_bias_is_optional_and_has_its_own_scale():
    cases = []
    for op in WEIGHTED_SUMS:
        case = cancelling_sum(op, "int8")
        values, weights, bias = case.inputs
        nudged = tensor(bias.data, bias.quantization.scale + 9e-7, dtype="int32")
        cases += [
            case.but(inputs=[values, weights], output=spec(0.5)),
            case.but(inputs=[values, weights, nudged], output=spec(0.001)),
        ]
        unquantized = case.but(inputs=[values, weights, Tensor(bias.data)])
        assert_same(unquantized.run("armnn"), case.run("armnn"))
    for codes in check(cases):
        assert_informative(codes)


def test_a_bias_with_scale_zero_is_not_scaled():
    inputs = [tensor([[5]], 1e-3), tensor([[3]], 1e-4), tensor([7], 0.0, dtype="int32")]
    (codes,) = check([Case("FullyConnected", inputs, spec(0.1))])
    assert codes.item() == 70


def test_quantize_at_the_edges():
    values = Tensor(np.float32([0.49999997, -0.49999997, 0.5, -2.5, np.inf, -np.inf, 1e20, -0.0]))
    check([Case("Quantize", [values], spec(1, 3, dtype)) for dtype in BYTES], on_every_engine=2)


def test_fake_quantize_around_every_tie():
    ranges = [(-1, 1), (0, 255), (1e6, 1e6 + 1), (-64, 63.5), (0.001, 6), (-9, -2), (0, 1e-40)]
    ranges += np.sort(np.random.default_rng(0).normal(0, 5, (40, 2))).tolist()
    cases = []
    for low, high in ranges:
        step = (np.float32(high) - np.float32(low)) / np.float32(255)
        ties = np.float32(np.arange(-4, 260) + np.floor(np.float32(low) / step) + 0.5) * step
        edges = np.resize(np.float32([np.inf, -np.inf, -0.0, 3e38, -1e-45]), ties.shape)
        rows = [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges]
        cases.append(fake_quantize(rows, low, high))
    check(cases, on_every_engine=3)


@pytest.mark.parametrize(
    "name",
    [
        "mlperf_ad_int8",
        "mlperf_kws_int8",
        "mlperf_resnet8_int8",
        "mlperf_vww_int8",
        "har_cnn_int8",
        # It has a Pad before convolutions of both kinds.
        "mobilenet_v2_224_torch_int8",
    ],
)
def test_public_models(name):
    """Whole, and up to the last node but one, since a softmax hides small differences."""
    model = bittrue.load(model_bytes(name), profile="armnn", backend="reference")
    (source,) = model.inputs
    feeds = {source.name: recorded_input(source, 0)}
    parts = [leading_part(name, until) for until in (None, -1)]
    traced, answers = model.trace(feeds), armnn.run([(content, feeds) for content, _ in parts])
    for (_, output), outputs in zip(parts, answers, strict=True):
        assert_informative(outputs[output].astype(np.float32))
        assert_same(traced[output], outputs[output], output)


@pytest.mark.parametrize("size", [3, 2**21])
def test_nan_is_an_error_wherever_it_lies(size, backend):
    values = np.zeros((1, size), np.float32)
    values[0, -1] = np.nan
    for case in (fake_quantize(values, -1, 1), Case("Quantize", [Tensor(values)], spec())):
        with pytest.raises(InvalidInput, match=rf"input 0 .* holds nan at \[0, {size - 1}\]"):
            case.run("armnn", backend)


def test_nan_is_an_error_inside_a_model(backend):
    graph = Case("Quantize", [Tensor(np.float32([0, 0]))], spec(0.5)).graph()
    to_float32 = replace(graph.nodes[0], op="Dequantize", inputs=(1,), outputs=(2,))
    tensors = (*graph.tensors, TensorSpec("float32", None, (2,), "real"))
    graph = replace(graph, tensors=tensors, nodes=(*graph.nodes, to_float32), outputs=(2,))
    model = bittrue.load(write_tflite(graph), profile="armnn", backend=backend)
    with pytest.raises(InvalidInput, match=r"'input0' holds nan at \[1\]"):
        model.run({"input0": np.float32([1, np.nan])})
    assert_same(model.run({"input0": np.float32([0.25, -1.3])})["real"], [0.5, -1.5])


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize(
    ("low", "high", "message"),
    [
        (2, 1, "'min' is 2.0 and 'max' is 1.0; min must be less than max"),
        (0, 0, "min must be less than max"),
        (1, 1 + 1e-9, "min must be less than max, as float32"),
        (0, 1e-45, "scale .* is 0 in float32"),
        (-3e38, 3e38, "scale .* is inf in float32"),
        (-1e37, 0, "offset .* is inf in float32"),
        (2**24 - 1, 2**24, "offset .* must fit an int32"),
        (np.nan, 1, "attribute 'min'"),
    ],
)
def test_fake_quantize_refuses_a_range_with_no_result(low, high, message, backend):
    with pytest.raises(InvalidInput, match=message):
        fake_quantize([[0]], low, high).run("armnn", backend)


@pytest.mark.parametrize(
    ("weights", "bias_scale", "message"),
    [
        (Quantization([1, 2], 0, 0), 1, r"\(weights\) has 2 scales"),
        (Quantization(1, 0), 2, r"\(bias\) has scale 2; Arm NN needs it within 1e-6"),
        (Quantization(1e30, 0), 1e30, r"\(weights\) has scale 1e\+30; .* at most 2\^40"),
    ],
)
def test_what_arm_nn_cannot_run_goes_to_the_next_profile(weights, bias_scale, message):
    ones = np.ones((2, 1), np.int8)
    inputs = [tensor([[5]]), Tensor(ones, weights), tensor([1, 1], bias_scale, dtype="int32")]
    case = Case("FullyConnected", inputs, spec(weights.scales[0]))
    with pytest.raises(Unsupported, match=message):
        case.run("armnn")
    assert case.run("armnn,litert")[0, 0] == 6


@pytest.mark.parametrize(
    ("op", "shape", "weight_shape"),
    [
        ("FullyConnected", (1, 2**21), (1, 2**21)),
        ("Conv2D", (1, 64, 64, 16), (16, 48, 48, 16)),
    ],
    ids=["many terms", "many products"],
)
def test_the_work_of_an_ordered_sum_is_bounded(op, shape, weight_shape):
    inputs = [tensor(np.zeros(shape)), tensor(np.zeros(weight_shape))]
    attributes = {"padding": "SAME"} if op == "Conv2D" else {}
    with pytest.raises(LimitExceeded, match="float32 sums in a fixed order"):
        Case(op, inputs, spec(), attributes).run("armnn")
