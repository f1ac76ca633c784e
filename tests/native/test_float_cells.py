"""The native float32 and hybrid cells against their reference kernels, under guard pages."""

from dataclasses import replace

import numpy as np
import pytest

import bittrue
from bittrue import Tensor
from bittrue.formats.tflite.writer import write_tflite
from native.test_lstm_and_detection import check
from ops.test_recurrent import SEQUENCE, changed, with_states
from support.case import assert_informative, assert_same
from support.cases.recurrent_cases import BIDIRECTIONAL, FLOATS, MAKERS, bidirectional
from support.engines import ISAS

pytestmark = pytest.mark.usefixtures("guard_pages")


def make(op, seed, dtype):
    is_both_ways = op in BIDIRECTIONAL
    return bidirectional(op, seed, dtype) if is_both_ways else with_states(MAKERS[op](seed, dtype))


@pytest.mark.parametrize(
    ("op", "dtype"), [(SEQUENCE, "hybrid"), (BIDIRECTIONAL[1], "float32"), ("SVDF", "hybrid")]
)
def test_one_of_each(op, dtype):
    check(make(op, 14, dtype), list(ISAS)[-1])


@pytest.mark.slow
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("op", [*MAKERS, *BIDIRECTIONAL])
def test_variants(op, isa):
    cases = [make(op, seed, FLOATS[n % 3]) for n, seed in enumerate((15, 13, 0, 2))]
    assert_informative(np.concatenate([check(case, isa)[0].ravel() for case in cases]))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "hybrid"])
@pytest.mark.parametrize("value", [0, 1e-42, 3e3, np.inf, np.nan])
def test_extreme_inputs(value, dtype):
    case = make(SEQUENCE, 0, dtype)
    check(
        changed(case, at0=Tensor(np.sign(case.inputs[0].data) * np.float32(value))), list(ISAS)[-1]
    )


@pytest.mark.slow
@pytest.mark.parametrize("op", [SEQUENCE, BIDIRECTIONAL[0]])
def test_any_length(op):
    case = make(op, 0, "hybrid")
    graph, axis = case.graph(), 0 if case.attributes["time_major"] else 1
    source = graph.tensors[0]
    free = replace(
        source, shape_signature=[-1 if n == axis else x for n, x in enumerate(source.shape)]
    )
    model = bittrue.load(
        write_tflite(replace(graph, tensors=(free, *graph.tensors[1:]))), backend="native"
    )
    for length in (1, 70):
        values = case.inputs[0].data.take(range(length), axis, mode="wrap")
        longer = changed(case, at0=Tensor(values))
        assert_same(list(model.run(longer.feeds).values()), longer.run())
