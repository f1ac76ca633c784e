"""Wrong indexes, axes and sizes give clear errors."""

import numpy as np
import pytest

import bittrue
from bittrue import Tensor, TensorSpec
from bittrue.api.run_op import prepare_op, run_prepared
from bittrue.limits import Limits
from bittrue.runtime.thread_pool import WorkerPool
from support.case import Case, assert_same
from support.cases.movement_cases import MAKERS, ints

ROWS = np.arange(12).reshape(3, 4)
INT32 = TensorSpec("int32")


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Gather", [ROWS, [-1]], {}, "index -1, for an axis of size 3"),
        ("Gather", [ROWS, [0]], {"batch_dims": 1}, "'batch_dims' is 1"),
        ("GatherNd", [ROWS, [[0, 4]]], {}, "index 4, for an axis of size 4"),
        ("ScatterNd", [[[3]], [1], [3]], {}, "index 3, for an axis of size 3"),
        ("SparseToDense", [[5], [5], 1, 0], {}, "index 5, for an axis of size 5"),
        ("Slice", [ROWS, [2, 0], [2, -1]], {}, r"no slice of size \[2, -1\] at \[2, 0\]"),
        ("StridedSlice", [ROWS, [0], [1], [0]], {}, "a stride must not be 0"),
        ("StridedSlice", [ROWS, [3], [4], [1]], {"shrink_axis_mask": 1}, "no positions 3 to 3"),
        ("StridedSlice", [ROWS, [2], [2], [1]], {"offset": True}, "no positions 2 to 3"),
        ("MirrorPad", [ROWS, [[3, 0], [0, 0]]], {}, "REFLECT allows 2"),
        ("ReverseSequence", [ROWS, [1, 5, 0]], {}, "length 5; it must be 0 to 4"),
        ("BroadcastArgs", [[2, 3], [2]], {}, "do not broadcast"),
        ("BroadcastTo", [ROWS, [3, 5]], {}, "does not broadcast"),
        ("Range", [0, 5, -1], {}, "do not lead from 0 to 5"),
        ("Squeeze", [ROWS], {"squeeze_dims": [-1]}, "axis 1 must have size 1"),
        ("Pack", [ROWS], {"values_count": 2}, "but there are 1 inputs"),
        ("Unpack", [ROWS], {}, "one per output"),
        ("SplitV", [ROWS, [2], 0], {}, r"does not split into the sizes \[2\]"),
    ],
)
def test_the_error_names_the_value_and_the_rule(op, operands, attributes, message):
    for backend in ("reference", "auto"):
        with pytest.raises(bittrue.InvalidInput, match=message):
            Case(op, list(map(ints, operands)), INT32, attributes).run(backend=backend)


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("index", [-1, 3, 2**32])
def test_a_model_checks_the_indexes_that_it_is_fed(backend, index):
    case = Case("Gather", [ints(ROWS), ints([2], "int64")], INT32, varying=(1,))
    model = bittrue.load(case.model(), backend=backend)
    with pytest.raises(bittrue.InvalidInput, match=f"index {index},"):
        model.run({"input1": np.array([index])})
    assert model.run(case.feeds)["output"].tolist() == [[8, 9, 10, 11]]


def damaged(case, rng):
    """The case with one attribute, value or shape replaced by an awkward one."""
    number = int(rng.choice([0, 0, 1, 2, -1, -2, 5, 9, 2**31 - 1, -(2**31)]))
    if case.attributes and not rng.integers(4):
        return case.but(attributes=case.attributes | {str(rng.choice([*case.attributes])): number})
    inputs, position = list(case.inputs), rng.integers(len(case.inputs))
    values, kind = inputs[position].data.copy(), rng.integers(4)
    if kind < 2 and values.size:
        extremes = [np.nan, np.inf, 1e-30] if values.dtype.kind == "f" else [2**63 - 1, -(2**63)]
        values.flat[rng.integers(values.size)] = np.array(
            number if rng.integers(4) else rng.choice(extremes)
        ).astype(values.dtype)
    elif kind == 2 and values.ndim:
        values = np.delete(values, slice(rng.integers(2), None), rng.integers(values.ndim))
    else:
        values = np.resize(values, rng.integers(0, 3, rng.integers(4)))
    inputs[position] = Tensor(values, inputs[position].quantization)
    return case.but(inputs=inputs)


def outcome(case, backend):
    operands = case.inputs, list(case.outputs.values()), case.attributes
    try:
        step = prepare_op(case.op, *operands, None, backend, Limits(2**18, 2**22))
        return [each.data for each in run_prepared(step, WorkerPool(1))[0]]
    except bittrue.Error:
        return None


@pytest.mark.parametrize("op", MAKERS)
def test_damaged_calls_give_a_result_or_one_of_our_errors(op):
    rng, compared = np.random.default_rng(0), False
    for seed in range(80):
        case = damaged(MAKERS[op](seed, ("int32", "float32")[seed % 2]), rng)
        result = outcome(case, "reference")
        if result is not None and not compared:
            assert_same(outcome(case, "auto"), result, case)
            compared = True
    assert compared
