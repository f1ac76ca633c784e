"""Runtimes that must be built from source or emulated, against their recorded answers.

A record holds, for each seed of a case in `seeded.py`, the start of the output's SHA-256.
"""

import pytest

from support.cases.seeded import MAKERS
from support.oracles.recorded import digest, each_record


def replay(record, profile):
    assert record["sha256"]
    for seed, expected in record["sha256"].items():
        case = MAKERS[record["op"], record["dtype"]](int(seed))
        assert digest(case.run(profile)).startswith(expected), case


@each_record("cmsis_nn_seeded")
def test_cmsis_nn(record):
    replay(record, "cmsis-nn")


@each_record("cmsis_nn_single_rounding_seeded")
def test_cmsis_nn_with_single_rounding(record):
    replay(record, "cmsis-nn-single-rounding")


@pytest.mark.slow
@each_record("litert_optimized_arm_seeded")
def test_litert_on_aarch64(record):
    replay(record, "litert-optimized-arm")


@each_record("tosa_seeded")
def test_tosa(record):
    replay(record, "tosa")


@pytest.mark.parametrize("op", ["Conv2D", "Add", "UnidirectionalSequenceLSTM"])
def test_single_rounding_in_native_code(op):
    case, profile = MAKERS[op, "int8"](1), "cmsis-nn-single-rounding"
    assert digest(case.run(profile, "native")) == digest(case.run(profile))
