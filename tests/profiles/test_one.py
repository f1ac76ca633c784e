"""The profile one against the real onert, and where neurun departs from it."""

import numpy as np
import pytest

import bittrue
from bittrue import Tensor, TensorSpec, Unsupported
from support.case import (
    Case,
    assert_every_engine_gives,
    assert_informative,
    assert_same,
    spec,
    tensor,
)
from support.cases.byte_cases import BYTES, WEIGHTED_SUMS, every_pair, every_value, middle
from support.cases.random_cases import Draw
from support.models.model_parts import leading_part
from support.oracles import onert
from support.public_models import model_bytes, random_input, recorded_input

SHARED_OPS = ("Conv2D", "DepthwiseConv2D", "Add", "Sub", "Mul", "AveragePool2D", "Softmax")
ROWS = [
    *((op, dtype) for op in (*SHARED_OPS, "Dequantize") for dtype in BYTES),
    ("FullyConnected", "uint8"),
    ("MaxPool2D", "uint8"),
]
ACTIVATIONS = ("NONE", "RELU", "RELU1", "RELU6")
FLOAT32_MAX = np.finfo(np.float32).max
EDGES = {
    "int32": [0, 1, -1, 6, 7, 2**31 - 1, -(2**31), 2**24 + 1],
    "float32": [0, -0.0, 0.7, -1, 6, np.inf, -np.inf, np.nan, 1e-45, FLOAT32_MAX, -FLOAT32_MAX],
}


def check(case, on_every_engine=False):
    expected = onert.run_case(case)
    assert_same(case.run("one"), expected, case)
    if on_every_engine:
        assert_every_engine_gives(case, expected, "one")
    return expected


def plain_sum(first, second, dtype, activation):
    inputs = [Tensor(np.asarray(each, dtype)) for each in (first, second)]
    return Case("Add", inputs, TensorSpec(dtype), {"activation": activation})


@pytest.mark.parametrize(("op", "dtype"), ROWS)
def test_seeded_cases(op, dtype):
    assert_informative(check(Draw(op, 0, dtype).case(), on_every_engine=True))
    for seed in range(1, 24):
        check(Draw(op, seed, dtype).case())


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", EDGES)
def test_add_on_every_pair_of_edge_values(dtype, activation):
    values = np.array(EDGES[dtype], dtype)
    check(plain_sum(*np.meshgrid(values, values), dtype, activation), on_every_engine=True)
    check(plain_sum(values[:, None], values, dtype, activation))


def test_a_large_add_is_split_into_parts(backend):
    rng = np.random.default_rng(0)
    case = plain_sum(rng.normal(3, 2, (3, 700, 400)), rng.normal(0, 1, 400), "float32", "RELU6")
    assert_same(case.run("one", backend), onert.run_case(case))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
def test_every_pair_of_codes(op, dtype):
    for scales in [(1, 1, 2), (1, 1, 64), (0.1, 0.3, 0.2), (0.1, 0.3, 3), (0.1, 0.1, 0.4)]:
        assert len(np.unique(check(every_pair(op, dtype, scales)))) > 6
    for scale in (0.4, 0.8, 12 / 35):
        check(every_pair(op, dtype, (scale,) * 3, "RELU6"))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("scales", [(0.3, 0.17, 0.2), (0.085, 0.025, 0.034), (0.061, 0.074, 0.17)])
def test_the_ratio_of_mul_is_a_float32(scales, dtype):
    case = every_pair("Mul", dtype, scales)
    assert (check(case) != case.run("litert")).any()


def accumulators_near_ties(op, dtype, seed, per_channel):
    """Totals so large that the last bit of a float32 moves a tie by several of them."""
    scales = np.float32(np.random.default_rng(seed).uniform(0.5, 1, 3) * [2**-10, 2**-10, 1])
    bias = np.round((np.linspace(-120, 120, 16) + 0.5) * scales[2] / scales[0] / scales[1])
    shape = {"Conv2D": (16, 1, 1, 1), "DepthwiseConv2D": (1, 1, 1, 16), "FullyConnected": (16, 1)}
    codes = every_value(dtype).reshape((1, 16, 16, 1) if len(shape[op]) == 4 else (256, 1))
    weight_scales = np.repeat(scales[1], 16 if per_channel else 1)
    inputs = [
        tensor(codes, scales[0], middle(dtype), dtype),
        tensor(np.ones(shape[op]), weight_scales, 0, dtype, shape[op].index(16)),
        tensor(bias, scales[0] * scales[1], dtype="int32"),
    ]
    return Case(op, inputs, spec(scales[2], middle(dtype), dtype))


@pytest.mark.parametrize("op", WEIGHTED_SUMS)
def test_only_uint8_with_one_scale_rounds_the_product_of_the_scales(op):
    for seed in (0, 2, 3):
        rounded = check(accumulators_near_ties(op, "uint8", seed, per_channel=False))
        if op != "FullyConnected":
            exact = check(accumulators_near_ties(op, "uint8", seed, per_channel=True))
            assert (rounded != exact).any()
            for per_channel in (False, True):
                check(accumulators_near_ties(op, "int8", seed, per_channel))


@pytest.mark.parametrize("dtype", BYTES)
def test_softmax_of_every_distance(dtype):
    codes = every_value(dtype)
    rows = np.stack([np.full((256, 256), codes[-1]), *np.meshgrid(codes, codes)], -1)
    output = spec(1 / 256, codes[0], dtype)
    cases = [Case("Softmax", [tensor(rows, s, 0, dtype)], output) for s in (0.004, 0.03, 0.9)]
    results = [check(case) for case in cases]
    assert any(
        (each != case.run("litert")).any() for case, each in zip(cases, results, strict=True)
    )


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("filter_size", [(1, 2), (2, 3), (20, 20)])
def test_average_ties_borders_and_totals_beyond_16_bits(filter_size, dtype):
    low = 100 if filter_size == (20, 20) else -128
    image = np.random.default_rng(0).integers(low, 128, (1, 24, 24, 20)) + middle(dtype)
    attributes = {"filter_size": filter_size, "padding": "SAME"}
    check(Case("AveragePool2D", [tensor(image, 0.5, 4, dtype)], spec(0.5, 4, dtype), attributes))


@pytest.mark.parametrize(
    ("name", "profile", "until"),
    [
        ("mobilenet_v1_224_embed_uint8", "one", None),
        # Its softmax would hide most of the logits.
        ("mobilenet_v2_224_uint8", "one", -1),
        # onert has no int8 FullyConnected.
        ("mlperf_resnet8_int8", "one,litert", -2),
    ],
)
def test_public_models(name, profile, until):
    content, output = leading_part(name, until)
    model = bittrue.load(model_bytes(name), profile=profile)
    (source,) = model.inputs
    for values in (random_input(source, 0), recorded_input(source, 0)):
        (expected,) = onert.run(content, [values])
        assert len(np.unique(expected)) > 8
        assert_same(model.trace({source.name: values})[output], expected, output)


def test_scales_that_onert_would_ignore_are_refused():
    codes = tensor([1, 1], [1, 2], axis=0)
    for case in (
        Case("Dequantize", [codes], TensorSpec("float32")),
        accumulators_near_ties("FullyConnected", "uint8", 0, per_channel=True),
    ):
        with pytest.raises(Unsupported, match="scales; onert would read only the first"):
            case.run("one")


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("NONE", [FLOAT32_MAX, -FLOAT32_MAX, np.nan, -0.0, 1e-45]),
        ("RELU", [FLOAT32_MAX, 0, np.nan, -0.0, 1e-45]),
        ("RELU1", [1, -1, np.nan, -0.0, 1e-45]),
        ("RELU6", [6, 0, np.nan, -0.0, 1e-45]),
    ],
)
def test_neurun_clamps_infinite_sums(activation, expected):
    first, second = [FLOAT32_MAX, -np.inf, np.inf, -0.0, 1e-45], [1e38, 1, -np.inf, -0.0, 0]
    assert_every_engine_gives(plain_sum(first, second, "float32", activation), expected, "neurun")


def test_neurun_wraps_int32_before_it_clamps():
    case = plain_sum([2**31 - 1, -(2**31), 2**24, -3], [1, -1, 1, 1], "int32", "RELU")
    assert_every_engine_gives(case, [0, 2**31 - 1, 2**24 + 1, 0], "neurun")


@pytest.mark.parametrize("dtype", EDGES)
def test_neurun_does_not_broadcast(dtype):
    case = plain_sum([[1], [2]], [10, 20], dtype, "NONE")
    with pytest.raises(Unsupported, match=r"\[2, 1\] .* \[2\]; neurun does not broadcast"):
        case.run("neurun")
    assert_same(case.run("neurun,one"), [[11, 21], [12, 22]])
