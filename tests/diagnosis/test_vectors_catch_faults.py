"""Twenty cases from a body that fixes nothing expose every fault, and every profile's ways.

BITTRUE_TEST_THOROUGH=1 tries 25 seeds, not one.
"""

import itertools
import os
from functools import cache

import numpy as np
import pytest

import bittrue
from bittrue import TensorSpec
from bittrue_service.vector_files import read_vectors
from support.case import assert_informative, assert_same
from support.harness.server import serving
from support.oracles.faulty_device import FAULTS, Layer

pytestmark = pytest.mark.slow

SEEDS = range(25 if os.environ.get("BITTRUE_TEST_THOROUGH") else 1)
ROUNDING = {x for x in FAULTS if x.startswith(("ties", "truncate"))} - {"ties_away"}
RESCALING = ROUNDING | {"single_rounding", "wrap", "wrap, activation lost"}
SCALES = {"first_scale", "largest_scale"}
SUMMING = RESCALING | SCALES | {x for x in FAULTS if x.startswith("saturating")}
CAN_AFFECT = {
    "Conv2D": SUMMING | {"pad_with_zero"},
    "DepthwiseConv2D": SUMMING | {"pad_with_zero"},
    "FullyConnected": SUMMING,
    "Add": RESCALING,
    "Mul": RESCALING | {"saturating_total"},
    "Quantize": RESCALING | SCALES,
    "AveragePool2D": ROUNDING | {"pad_with_zero", "saturating_total", "wrap, activation lost"},
    "Mean": RESCALING | {"saturating_total"},
}
# Profiles with the same formula for all the datatypes that both have (see docs/profiles/).
ALIKE = {
    "Conv2D": [{"litert", "tflite-micro"}, {"one", "tflite-micro"}],
    "FullyConnected": [],
    "Add": [{"litert", "tflite-micro", "one"}],
    "Quantize": [{"litert", "tflite-micro"}],
}


@pytest.fixture(scope="module")
def cases_of():
    with serving() as client:
        yield cache(
            lambda op, seed: (
                read_vectors(
                    client.post(
                        f"/v2/ops/{op}/vectors", json={"seed": seed} if seed else {}
                    ).content
                ).cases
            )
        )


def specs(case):
    return [TensorSpec(each.data.dtype, each.quantization) for each in case.outputs]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", CAN_AFFECT)
def test_every_fault_is_caught(cases_of, op, seed):
    cases, caught = cases_of(op, seed), set()
    assert len(cases) == 20
    for case in cases:
        layer, expected = (
            Layer(op, case.inputs, *specs(case), case.attributes),
            case.outputs[0].data,
        )
        assert_same(layer(), expected, case.id)
        failing = {fault for fault in FAULTS if not np.array_equal(layer(fault), expected)}
        assert set(case.catches) & set(FAULTS) <= failing, case.id
        caught |= failing
        if case.purpose in ("ties", "channel_scales", "double_rounding"):
            assert_informative(expected)
    assert caught == CAN_AFFECT[op]


def test_the_device_profiles_are_told_from_litert(cases_of):
    named = {name for case in cases_of("Conv2D", 0) for name in case.differs_from}
    assert {"cmsis-nn-single-rounding", "litert-optimized", "litert-optimized-arm"} <= named
    assert "cmsis-nn" not in named


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ALIKE)
def test_every_pair_of_profiles_is_told_apart(cases_of, op, seed):
    profiles = "armnn litert mindspore mnn one onnxruntime tflite-micro xnnpack"
    met, parted = set(), set()
    for case in cases_of(op, seed):
        results = {}
        for profile in profiles.split():
            try:
                (result,) = bittrue.run_op(op, case.inputs, specs(case), case.attributes, profile)
            except bittrue.Unsupported:
                continue
            results[profile] = result.data.tobytes()
        pairs = set(itertools.combinations(results, 2))
        met |= pairs
        parted |= {(a, b) for a, b in pairs if results[a] != results[b]}
        listed = [x for x in case.differs_from if x in profiles.split()]
        assert listed == [x for x in results if results[x] != results["litert"]]
    able = sorted({name for pair in met for name in pair})
    assert len(able) == {"Conv2D": 8, "FullyConnected": 7, "Add": 8, "Quantize": 7}[op]
    # ONE's FullyConnected has only uint8, and Micro's only int8.
    apart = {("one", "tflite-micro")} if op == "FullyConnected" else set()
    assert met == set(itertools.combinations(able, 2)) - apart
    assert parted == {x for x in met if not any(set(x) <= group for group in ALIKE[op])}
