"""Random networks, under random options of ONNX Runtime's quantizer, against that runtime.

`BITTRUE_TEST_SEARCH=3000 pytest -s tests/onnx_import/test_search.py` makes a longer run.
"""

import os
import re
from collections import Counter

import numpy as np
import pytest

import bittrue
from support.models.onnx_models import feeds_for
from support.models.random_onnx import random_narrow, random_quantized
from support.oracles import onnxruntime as oracle

COUNT = int(os.environ.get("BITTRUE_TEST_SEARCH", "30"))
# Each of these once showed a rewrite that was missing.
REGRESSIONS = 32, 56, 150, 859, 952, 957, 2121, 2334, 2901


def inexact_kernels(reference, rows):
    """The runtime's kernels in this graph whose order of summation is not followed."""
    constants, found = {each.name for each in reference.graph.initializer}, set()
    for node in reference.graph.node:
        options = {each.name: each.i for each in node.attribute}
        if node.op_type == "ReorderOutput":
            found.add(node.op_type)
        elif node.op_type == "MatMulNBits":
            is_two_bit_int8 = (options.get("bits"), options.get("accuracy_level")) == (2, 4)
            if rows == 1 or is_two_bit_int8 or not oracle.HAS_ONLY_AVX2:
                found.add(node.op_type)
        elif node.op_type in ("Conv", "FusedConv") and node.input[1] in constants:
            found.add("constant Conv")
        elif node.op_type in ("Gemm", "FusedGemm") and rows == 1 and node.input[1] not in constants:
            found.add("one-row Gemm")
    if not any(re.search("Quantize|QLinear|NBits", node.op_type) for node in reference.graph.node):
        found.add("nothing quantized")
    return found


def outcome(source, reference, profile, backend):
    feeds = feeds_for(source, 99)
    (expected,) = oracle.run(reference, feeds, oracle.UNOPTIMIZED).values()
    (actual,) = bittrue.load(source.SerializeToString(), profile, backend, 1).run(feeds).values()
    if np.array_equal(actual, expected):
        return "equal" if len(np.unique(expected)) > 2 else "flat"
    inexact = inexact_kernels(reference, len(expected))
    print(inexact, f"off by {np.abs(actual - expected).max() / np.abs(expected).max():.1e}")
    # A last bit can flip a quantized value, which is a 255th of its tensor's range.
    is_close = np.abs(actual - expected).mean() < np.ptp(expected) / 255
    return "close" if (inexact or not oracle.USES_AVX2) and is_close else "wrong"


def search(seeds, profile, backend, folder, make=random_quantized):
    outcomes = {}
    for seed in seeds:
        source = make(seed, folder)
        if profile == "onnxruntime":
            reference = oracle.as_on_vnni(source, folder)
        else:
            reference = oracle.with_unsigned_weights(source)
        outcomes[seed] = outcome(source, reference, profile, backend)
    print(profile, backend, Counter(outcomes.values()))
    assert not [seed for seed, each in outcomes.items() if each == "wrong"]
    assert list(outcomes.values()).count("flat") <= len(outcomes) / 10


def test_default_session(tmp_path):
    search([*range(COUNT), *REGRESSIONS], "onnxruntime", "reference", tmp_path)


@pytest.mark.slow
def test_narrow_weights(tmp_path):
    search(range(COUNT), "onnxruntime", "reference", tmp_path, random_narrow)


def test_unoptimized_session(tmp_path):
    search(range(COUNT // 3), "onnxruntime-unoptimized", "reference", tmp_path)


@pytest.mark.slow
def test_default_session_on_native_kernels(tmp_path):
    search(range(100, 120), "onnxruntime", "auto", tmp_path)
