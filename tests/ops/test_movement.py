"""Slicing, packing, gathering, padding and shape operators, against the real LiteRT."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("ai_edge_litert")

import bittrue
from bittrue import Tensor, TensorSpec
from bittrue.formats.tflite.writer import write_tflite
from support.case import Case, assert_every_engine_gives, assert_same, spec, tensor
from support.cases.movement_cases import ANY_TYPE, LITERT_DATATYPES, MAKERS, decoding_lookup, ints
from support.oracles import litert

# These take only the datatypes that LiteRT does.
TYPED = ("Bitcast", "ScatterNd", "BroadcastArgs", "Range")
REFERENCE_ONLY = {
    *("ReverseSequence", "ScatterNd", "SparseToDense", "OneHot"),
    *("Shape", "Rank", "BroadcastArgs", "Range"),
}


def assert_follows_litert(case, backend="reference"):
    model = case.model()
    expected = case.results(litert.run(model, case.feeds))
    assert_same(case.run(), expected, case)
    assert_same(case.results(bittrue.load(model, backend=backend).run(case.feeds)), expected, case)
    return expected


@pytest.mark.parametrize("op", MAKERS)
def test_every_datatype_that_litert_takes(op):
    dtypes = LITERT_DATATYPES[op]
    for seed in range(240 if op == "StridedSlice" else 48):
        assert_follows_litert(MAKERS[op](seed, dtypes[seed % len(dtypes)]))


@pytest.mark.parametrize(
    "op", [op for op in MAKERS if LITERT_DATATYPES[op] != ANY_TYPE and op not in TYPED]
)
def test_other_datatypes_move_as_float32_does(op):
    for seed, dtype in enumerate(sorted(set(ANY_TYPE) - set(LITERT_DATATYPES[op]))):
        case = MAKERS[op](seed, "float32")

        def converted(values, dtype=dtype):
            return np.abs(values).astype(dtype) if values.dtype == np.float32 else values

        result = litert.run_case(case)
        many = isinstance(result, list)
        other = case.but(
            inputs=[Tensor(converted(each.data)) for each in case.inputs],
            output=[TensorSpec(dtype)] * len(result) if many else TensorSpec(dtype),
        )
        assert_same(other.run(), list(map(converted, result)) if many else converted(result), other)


@pytest.mark.parametrize("op", [op for op in MAKERS if op not in REFERENCE_ONLY])
@pytest.mark.slow
def test_native_code(op):
    dtypes = LITERT_DATATYPES[op]
    case = MAKERS[op](100, dtypes[1])
    assert_every_engine_gives(case, litert.run_case(case))
    for seed, dtype in enumerate(dtypes, start=101):
        assert_follows_litert(MAKERS[op](seed, dtype), "auto")


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("to", ["float16", "float32"])
def test_embedding_lookup_dequantizes(dtype, to):
    for seed in range(4):
        case = decoding_lookup(seed, dtype, to)
        assert_follows_litert(case, "native" if to == "float32" else "auto")


def test_concatenation_rescales_every_code_as_litert_does():
    rng = np.random.default_rng(0)
    for seed in range(12):
        # The first ratios put results on ties, and next to them.
        target = np.float32(rng.uniform(0.01, 1))
        ratios = [0.5, 1.5, 0.1, 0.3, 1 / 6, 1, *rng.uniform(0.2, 2, 6)]
        pieces = [tensor(range(256), target * r, rng.integers(256), "uint8") for r in ratios]
        case = Case("Concatenation", pieces, spec(target, rng.integers(100, 156), "uint8"))
        expected = assert_follows_litert(case)
        assert len(np.unique(expected)) > 200
        if seed == 0:
            assert_every_engine_gives(case, expected)


@pytest.mark.parametrize(
    ("op", "dtype"), [("Concatenation", "int8"), ("Pack", "int8"), ("Pack", "uint8")]
)
def test_what_litert_does_not_rescale_is_refused(op, dtype):
    alike = Case(op, [tensor([1, 2], 0.5, 0, dtype)] * 2, spec(0.5, 0, dtype), varying=(0, 1))
    graph = alike.but(attributes={"values_count": 2} if op == "Pack" else {}).graph()
    unlike = TensorSpec(dtype, bittrue.Quantization(0.25), (2,), "input0")
    model = write_tflite(replace(graph, tensors=(unlike, *graph.tensors[1:])))
    with pytest.raises(RuntimeError, match="scale"):
        litert.run(model, alike.feeds)
    with pytest.raises(bittrue.Unsupported, match="does not rescale"):
        bittrue.load(model)


def test_pad_takes_a_value_and_boolean_paddings():
    operands = [tensor([[1, 2]], 0.5, 3), ints([[0, 1], [1, 0]], bool), tensor(9, 0.5, 3)]
    expected = assert_follows_litert(Case("Pad", operands, spec(0.5, 3)))
    assert expected.tolist() == [[9, 1, 2], [9, 9, 9]]


def test_a_computed_index_may_pick_one_row():
    operands = [ints([[1, 2], [3, 4], [5, 6]]), ints([-2, 0]), ints([-1, 0]), ints([1, 1])]
    masks = {"shrink_axis_mask": 1, "begin_mask": 2, "end_mask": 2}
    case = Case("StridedSlice", operands, TensorSpec("int32"), masks, varying=(0, 1, 2))
    assert assert_follows_litert(case, "auto").tolist() == [3, 4]


ROWS = np.arange(12, dtype=np.int32).reshape(3, 4)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"),
    [
        ("Concatenation", [4, 5], {}, [4, 5]),
        ("Concatenation", [ROWS[:0], ROWS], {}, ROWS),
        ("ReverseV2", [ROWS.reshape(3, 2, 2), [0, 2]], {}, ROWS.reshape(3, 2, 2)[::-1, :, ::-1]),
        ("StridedSlice", [ROWS, [1], [0], [-1]], {"shrink_axis_mask": 1}, ROWS[1]),
        ("StridedSlice", [ROWS, [2], [-3], [-1]], {"offset": True}, ROWS[::-1]),
        ("StridedSlice", [ROWS, [1], [3], [2**31 - 1]], {}, ROWS[1:2]),
        ("Pad", [ROWS[:0, :1], [[1, 0], [0, 1]], 7], {}, [[7, 7]]),
        ("SpaceToBatchNd", [[[1, 2, 3]], [2], [[1, 0]]], {}, [[0, 2], [1, 3]]),
    ],
)
def test_evident_answers_at_the_edges(op, operands, attributes, expected):
    case = Case(op, list(map(ints, operands)), TensorSpec("int32"), attributes)
    for backend in ("reference", "native"):
        assert_same(case.run(backend=backend), np.asarray(expected, np.int32))
