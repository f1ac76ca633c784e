"""One-operator models against the real LiteRT's default interpreter."""

import numpy as np
import pytest

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from support.case import Case, assert_every_engine_gives, assert_informative, assert_same, indexes
from support.cases.random_cases import MOVEMENT_OPS, OPS, Draw
from support.cases.sweeps import BYTES, EVERY_VALUE, WEIGHTED_SUMS, Sweep
from support.oracles import litert

PROFILE = "xnnpack"
INT8, UINT8 = Sweep("int8"), Sweep("uint8")
ROUNDING_OPS = [op for op in OPS if op not in MOVEMENT_OPS]


@pytest.fixture(params=[INT8, UINT8], ids=BYTES)
def sweep(request):
    return request.param


def oracle(case):
    return litert.run_case(case, litert.DEFAULT, f"litert,{PROFILE}")


def check(case):
    expected = oracle(case)
    assert_same(case.run(PROFILE), expected, case)
    return expected


def check_unlike_litert(*cases):
    assert sum((check(case) != case.run("litert")).sum() for case in cases)


def drawn(op, seed, dtype):
    fixed = {"source": ("float32", dtype)[seed // 2 % 2]} if op == "Quantize" else {}
    return Draw(op, seed, dtype).case(**fixed)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("op", OPS)
def test_seeded_cases(op, dtype):
    for seed in range(20):
        check(drawn(op, seed, dtype))


@pytest.mark.parametrize(("seed", "dtype"), [(1, "int8"), (2, "uint8")])
@pytest.mark.parametrize("op", ROUNDING_OPS)
def test_every_engine(op, seed, dtype):
    case = drawn(op, seed, dtype)
    expected = oracle(case)
    assert_informative(expected)
    assert_every_engine_gives(case, expected, PROFILE)


@pytest.mark.parametrize("op", WEIGHTED_SUMS)
def test_ties_and_the_precision_of_the_ratio(op, sweep):
    check_unlike_litert(*(sweep.totals(op, (1, 1, scale)) for scale in (0.3, 2, 4, 6)))
    check_unlike_litert(*(sweep.large_accumulators(op, seed) for seed in range(6)))


def test_products_far_beyond_int32_saturate():
    case = INT8.totals("Conv2D", (255, 1, 1), bias=(-(2**30), 0, 2**30))
    assert_every_engine_gives(case, oracle(case), PROFILE)


@pytest.mark.parametrize("scale", [0.3, 2, 4, 6.1])
def test_asymmetric_int8_weights_round_upward(scale):
    case = INT8.totals("FullyConnected", (1, 1, scale), np.arange(21), weight_zero_point=5)
    assert_every_engine_gives(case, oracle(case), PROFILE)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
def test_every_pair_of_codes(op, sweep):
    gain = 64 if op == "Mul" else 1
    scales = [(1, 1, 2), (0.5, 1, 4), (0.1, 0.2, 0.3), (0.123, 0.456, 0.0501)]
    check_unlike_litert(*(sweep.pairs(op, (a, b, y * gain)) for a, b, y in scales))


@pytest.mark.parametrize("op", ["Add", "Sub"])
def test_sums_on_either_side_of_the_smallest_ratio(op, sweep):
    check_unlike_litert(sweep.pairs(op, (0.5, 2**-10, 1)))
    declined = sweep.pairs(op, (0.5, 0.999 * 2**-10, 1))
    assert_same(check(declined), declined.run("litert"))


def test_products_on_either_side_of_the_smallest_ratio(sweep):
    check_unlike_litert(sweep.pairs("Mul", (2**-8, 2**-8, 1), (-128, -128, 0)))
    check(sweep.pairs("Mul", (2**-8, 0.999 * 2**-8, 1), (-128, -128, 0)))


@pytest.mark.parametrize("op", [*WEIGHTED_SUMS, "Add"])
def test_activation_limits_on_ties(op, sweep):
    for activation, scale in (("RELU1", 0.4), ("RELU1", 2), ("RELU6", 4), ("RELU6", 12 / 35)):
        scales = scale, 1, scale
        make = sweep.pairs if op == "Add" else sweep.totals
        check(make(op, scales, activation=activation))


@pytest.mark.parametrize(
    ("op", "strides", "limits"),
    [("MaxPool2D", 1, (2, 6)), ("MaxPool2D", 3, (1, 7)), ("AveragePool2D", 1, (1, 7))],
)
def test_the_limits_of_a_pool_depend_on_who_runs_it(op, strides, limits):
    """The limits lie 2.5 steps from code 4, and only XNNPACK rounds them to even."""
    image = INT8.tensor(EVERY_VALUE.reshape(1, 1, 1, -1).repeat(2, 2), 0.4, 4)
    attributes = {"filter_size": (1, 2), "strides": (1, strides), "activation": "RELU1"}
    codes = check(Case(op, [image], INT8.spec(0.4, 4), attributes))
    assert (codes.min(), codes.max()) == limits


@pytest.mark.parametrize("count", [2, 6, 10, 49])
def test_mean_of_every_total(count, sweep):
    check_unlike_litert(
        sweep.means(count, (0.1, 0.1), (37, 37)),
        sweep.means(count, (0.1, 0.2), (-90, -41)),
        sweep.means(count, (0.0235, 0.0178), (5, 0)),
    )


def test_mean_over_no_axis():
    check(Case("Mean", [INT8.tensor(EVERY_VALUE, 0.1, 3), indexes([])], INT8.spec(0.2)))


def test_softmax_of_every_distance(sweep):
    check_unlike_litert(*(sweep.distances(scale) for scale in (0.004, 0.03, 0.11, 0.9, 20.0)))


def test_softmax_adds_a_long_row_in_order():
    rows = np.random.default_rng(0).integers(-128, 40, (300, 1001))
    rows[:, 500] = 127
    case = Case("Softmax", [INT8.tensor(rows, 0.06)], INT8.spec(1 / 256, -128))
    assert_every_engine_gives(case, oracle(case), PROFILE)


def test_uint8_softmax_reads_the_output_scale_but_not_its_zero_point():
    check_unlike_litert(UINT8.distances(0.03, (1 / 100, 0)))


@pytest.mark.parametrize("op", ["Tanh", "Logistic"])
def test_curves_at_any_scales(op, sweep):
    for scale in np.geomspace(1e-7, 300, 30):
        check(sweep.curve(op, scale, 9))
        # Both curves then end on a tie.
        check(sweep.curve(op, scale, output=(2 / 101, 4)))


def test_quantize_multiplies_by_the_reciprocal(sweep):
    check_unlike_litert(Draw("Quantize", 0, sweep.dtype).case(source="float32"))


def test_quantize_of_values_with_no_code(sweep):
    values = np.float32([np.nan, np.inf, -np.inf, 1e20, -1e20, 4e4, -4e4] * 5)
    case = Case("Quantize", [Tensor(values)], sweep.spec(0.5, 3))
    assert_every_engine_gives(case, oracle(case), PROFILE)


def test_conversions_per_channel():
    quantization = Quantization([0.5, 0.25, 0.3], [1, 2, 3], 1)
    real = Tensor(np.float32(np.arange(-150, 150) / 8).reshape(-1, 3))
    codes = check(Case("Quantize", [real], TensorSpec("int8", quantization)))
    check(Case("Dequantize", [Tensor(codes, quantization)], TensorSpec("float32")))


def test_quantize_between_scales(sweep):
    ratios = 0.003, 2**-8, 0.0137, 0.25, 0.5, 0.77, 1, 3.3, 128, 200
    inputs = [sweep.tensor(EVERY_VALUE, ratio, 7) for ratio in ratios]
    check_unlike_litert(*(Case("Quantize", [each], sweep.spec(1, -3)) for each in inputs))


@pytest.mark.parametrize("ratio", [0.5, 0.77, 1, 3.3])
def test_quantize_between_types(ratio):
    for source, target in ((INT8, UINT8), (UINT8, INT8)):
        check(Case("Quantize", [source.tensor(np.resize(EVERY_VALUE, 265), ratio)], target.spec()))


@pytest.mark.parametrize("op", WEIGHTED_SUMS)
def test_a_ratio_on_which_the_runtime_fails(op):
    case = INT8.totals(op, (256, 1, 1))
    with pytest.raises(RuntimeError):
        oracle(case)
    with pytest.raises(bittrue.Unsupported, match="ratio of 256; XNNPACK needs one below 256"):
        case.run(PROFILE)


@pytest.mark.parametrize(
    "case",
    [
        INT8.pairs("Add", (300, 1, 1)),
        INT8.pairs("Mul", (20, 20, 1)),
        Draw("Add", 0).case(shapes=[(1,) * 7, (2,)]),
    ],
)
def test_ratios_and_ranks_that_xnnpack_declines(case):
    assert case.run(PROFILE).tolist() == oracle(case).tolist()
