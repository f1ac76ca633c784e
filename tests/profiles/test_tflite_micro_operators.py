"""One-operator models against the real TFLite Micro."""

import numpy as np
import pytest

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from support.case import Case, assert_every_engine_gives, assert_informative, assert_same
from support.cases.random_cases import MOVEMENT_OPS, OPS, Draw
from support.cases.sweeps import WEIGHTED_SUMS, Sweep
from support.oracles import tflite_micro

PROFILE = "tflite-micro"
INT8 = Sweep()


def check(case):
    expected = tflite_micro.run_case(case, PROFILE)
    assert_same(case.run(PROFILE), expected, case)
    return expected


@pytest.mark.parametrize("op", OPS)
def test_seeded_cases(op):
    for seed in range(30):
        check(Draw(op, seed).case())


@pytest.mark.parametrize("op", [op for op in OPS if op not in MOVEMENT_OPS])
def test_every_engine(op):
    case = Draw(op, 1).case()
    expected = tflite_micro.run_case(case)
    assert_informative(expected)
    assert_every_engine_gives(case, expected, PROFILE)


@pytest.mark.parametrize("op", WEIGHTED_SUMS)
def test_ties_and_the_precision_of_the_ratio(op):
    for seed in range(8):
        check(INT8.totals(op, (1, 1, seed + 1)))
        check(INT8.large_accumulators(op, seed))


def test_fully_connected_rounds_twice_unlike_litert():
    case = INT8.totals("FullyConnected", (1, 1, 4))
    # 5/4 is first rounded to one and a half.
    assert check(case)[128 + 5] == 3 + 2
    assert case.run("litert")[128 + 5] == 3 + 1


@pytest.mark.parametrize("count", [2, 3, 6, 49])
def test_mean_of_every_total(count):
    check(INT8.means(count, (0.1, 0.13), (5, -4)))


def test_softmax_of_every_distance():
    check(INT8.distances(0.03))


@pytest.mark.parametrize("op", ["Tanh", "Logistic"])
def test_curves_at_any_input_scale(op):
    for scale in np.geomspace(1e-8, 300, 60):
        check(INT8.curve(op, scale, 9))


@pytest.mark.parametrize(("op", "step"), [("Tanh", 1), ("Logistic", 2)])
def test_curves_near_ties_are_not_litert_s(op, step):
    """The scales put code 1 as near to a tie of the true curve as float32 allows."""
    differing = 0
    for scale in step * np.arctanh((np.arange(0, 127, 3) + 0.5) / 128):
        case = INT8.curve(op, scale)
        differing += (check(case)[129] != case.run("litert")[129]).item()
    assert differing


@pytest.mark.parametrize(("op", "output"), [("Tanh", (0.0123, 5)), ("Logistic", (0.01, -128))])
def test_curves_never_read_the_output_scale(op, output):
    check(INT8.curve(op, 0.03, output=output))


@pytest.mark.parametrize("seed", range(4))
def test_conversions_with_uint8(seed):
    check(Draw("Quantize", seed, "uint8").case(source="int8"))
    check(Draw("Quantize", seed, "int8").case(source="uint8"))
    check(Draw("Dequantize", seed, "uint8").case())


PER_CHANNEL = TensorSpec("int8", Quantization([0.5, 0.25], 0, 0))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Draw("Conv2D", 0, "uint8").case(), "has no kernel for uint8"),
        (Draw("Quantize", 0, "uint8").case(source="float32"), "has no kernel for float32"),
        (Case("Quantize", [Tensor(np.float32([1, 2]))], PER_CHANNEL), "has 2 scales"),
        (INT8.curve("Logistic", 0.03, output=(1 / 256, 0)), "takes only -128"),
    ],
)
def test_what_the_runtime_refuses(case, message):
    with pytest.raises(RuntimeError):
        tflite_micro.run_case(case)
    with pytest.raises(bittrue.Unsupported, match=message):
        case.run(PROFILE)


def test_a_curve_whose_shift_is_undefined():
    with pytest.raises(bittrue.Unsupported, match=r"no result below 2\^-28"):
        INT8.curve("Tanh", 1e-9).run(PROFILE)
