"""uint8 operators, Tanh and Logistic against the real LiteRT's reference kernels."""

import numpy as np
import pytest

import bittrue
from support.case import assert_every_engine_gives, assert_informative, assert_same
from support.cases.random_cases import MOVEMENT_OPS, OPS, Draw
from support.cases.sweeps import BYTES, WEIGHTED_SUMS, Sweep
from support.oracles import litert
from support.public_models import model_bytes, recorded_input

UINT8 = Sweep("uint8")


def check(case):
    assert_same(case.run(), litert.run_case(case), case)


@pytest.mark.parametrize("op", [op for op in OPS if op not in MOVEMENT_OPS])
def test_seeded_uint8_cases(op):
    for seed in range(2, 30):
        check(Draw(op, seed, "uint8").case())
    case = Draw(op, 1, "uint8").case()
    expected = litert.run_case(case)
    assert_informative(expected)
    assert_every_engine_gives(case, expected)


@pytest.mark.parametrize("op", WEIGHTED_SUMS)
def test_uint8_ties_and_the_precision_of_the_ratio(op):
    for seed in range(8):
        check(UINT8.totals(op, (1, 1, seed + 1), weight_zero_point=-20))
        check(UINT8.large_accumulators(op, seed))


@pytest.mark.parametrize("output", [(1 / 256, -128), (1 / 100, 0)])
def test_uint8_softmax_never_reads_the_output_quantization(output):
    check(UINT8.distances(0.03, output))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("op", ["Tanh", "Logistic"])
def test_curves_at_any_input_scale(op, dtype):
    for scale in np.geomspace(1e-7, 300, 40):
        check(Sweep(dtype).curve(op, scale, 9))


@pytest.mark.parametrize(("op", "output"), [("Tanh", (0.0123, 5)), ("Logistic", (1 / 256, -60))])
def test_curves_with_an_unusual_output(op, output):
    check(Sweep().curve(op, 0.03, output=output))


def test_logistic_needs_the_runtimes_output_scale():
    with pytest.raises(bittrue.Unsupported, match=r"scale 0.01; the runtime takes only 1/256"):
        Sweep().curve("Logistic", 0.03, output=(0.01, -128)).run()


def test_every_tensor_of_a_uint8_model():
    content = model_bytes("mobilenet_v2_224_uint8")
    model = bittrue.load(content, backend="native")
    (spec,) = model.inputs
    feeds = {spec.name: recorded_input(spec, 0)}
    traced = model.trace(feeds)
    for name, expected in litert.trace(content, feeds).items():
        assert_same(traced[name], expected, name)
