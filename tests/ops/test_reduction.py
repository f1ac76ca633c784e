"""Reductions, ranking, pooling, resizing and normalizations, against the real LiteRT."""

import numpy as np
import pytest

import bittrue
from bittrue import InvalidInput, LimitExceeded, Tensor, TensorSpec, Unsupported
from support.case import (
    Case,
    assert_close,
    assert_every_engine_gives,
    assert_informative,
    assert_same,
    indexes,
    spec,
    tensor,
)
from support.cases.reduction_cases import DATATYPES, MAKERS
from support.oracles import litert

FLOAT32, INT32 = TensorSpec("float32"), TensorSpec("int32")
PROBABILITIES = spec(1 / 32768, 0, "int16")
INT16_PROBABILITIES = spec(1 / 65536, -32768, "int16")
COVERED = [(op, each) for op in DATATYPES if op != "DetectionPostProcess" for each in DATATYPES[op]]
NATIVE = {
    **dict.fromkeys(("Mean", "Sum", "Softmax"), ("int8", "uint8", "int16")),
    "ReduceMax": ("int8", "int64", "float32"),
    "ReduceMin": ("uint8", "int16", "int32"),
    **dict.fromkeys(("ReduceAny", "ReduceAll"), ("bool",)),
    "ArgMax": ("int8", "uint8", "float32"),
    "ArgMin": ("int8", "uint8", "int32", "bool"),
    "ResizeBilinear": DATATYPES["ResizeBilinear"],
    "ResizeNearestNeighbor": ("int8", "float32"),
    **dict.fromkeys(("AveragePool2D", "MaxPool2D"), ("int16", "float32")),
    **dict.fromkeys(("L2Pool2D", "L2Normalization"), ("float32",)),
    "Cumsum": ("float32", "int64"),
}
CALLS_THE_C_LIBRARY = ("Softmax", "LogSoftmax", "LocalResponseNormalization")


def reals(values):
    return Tensor(np.asarray(values, np.float32))


def random_quantized(shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max + 1, shape)


def assert_agrees(case, actual, expected):
    if case.op in CALLS_THE_C_LIBRARY and expected.dtype.kind == "f":
        assert_close(actual, expected, 2**-22, case)
    else:
        assert_same(actual, expected, case)


def check(case):
    expected = litert.run_case(case)
    for backend in ("reference", "auto"):
        assert_agrees(case, case.run(backend=backend), expected)
    return expected


@pytest.mark.parametrize(("op", "dtype"), COVERED)
def test_generated_models(op, dtype):
    results = []
    for seed in range(16):
        case = MAKERS[op](seed, dtype)
        expected = litert.run_case(case)
        assert_agrees(case, case.run(), expected)
        if seed < 4:
            model = bittrue.load(case.model(), backend="reference")
            assert_agrees(case, case.results(model.run(case.feeds)), expected)
        results.append((expected[0] if op == "TopKV2" else expected).reshape(-1))
    if dtype != "bool":
        assert_informative(np.concatenate(results))


@pytest.mark.parametrize(("op", "dtype"), [(op, each) for op in NATIVE for each in NATIVE[op]])
def test_native_kernels(op, dtype):
    for seed in (0, 1):
        case = MAKERS[op](seed, dtype)
        assert_every_engine_gives(case, litert.run_case(case))


@pytest.mark.parametrize("axes", [[1], [0], [0, 1]])
@pytest.mark.parametrize("first", [-0.0, np.nan])
def test_native_extremes_of_zeros_and_nan(axes, first):
    values = np.full((2, 40), -1.0)
    values[0, [0, 7, 16]], values[1, [0, 3, 17]] = (first, 0, -0.0), (0, np.nan, -0.0)
    case = Case("ReduceMax", [reals(values), Tensor(np.int32(axes))], FLOAT32)
    assert_same(case.run(backend="native"), litert.run_case(case))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_native_functions_of_float32_rows(op):
    case = MAKERS[op](1, "float32")
    assert_agrees(case, expected := case.run(), litert.run_case(case))
    assert_every_engine_gives(case, expected)


@pytest.mark.parametrize("op", ["Sum", "ReduceMin"])
@pytest.mark.parametrize(("shape", "axes"), [((3, 2, 77), [0, 2]), ((2, 5, 70), [1]), ((64,), [0])])
def test_vectors_along_kept_and_reduced_axes(op, shape, axes):
    values = tensor(random_quantized(shape, "int16"), dtype="int16")
    output = spec(32 if op == "Sum" else 1, dtype="int16")
    case = Case(op, [values, indexes(axes)], output)
    assert_every_engine_gives(case, litert.run_case(case))


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("dtype", "length"), [("int8", 3), ("uint8", 21), ("int8", 700)])
def test_the_first_extreme_code_wins(op, dtype, length):
    limits = np.iinfo(dtype)
    codes = np.clip(
        2 * random_quantized((40, length), "int8") + limits.min + 128, limits.min, limits.max
    )
    case = Case(op, [tensor(codes, dtype=dtype), indexes(1)], INT32, {"output_type": "int32"})
    assert_every_engine_gives(case, litert.run_case(case))


SPECIALS = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1], (400, 3))


@pytest.mark.parametrize("op", ["Sum", "Mean", "ReduceProd", "ReduceMax", "ReduceMin"])
def test_special_floats_in_reductions(op):
    check(Case(op, [reals(SPECIALS), indexes([1])], FLOAT32))
    for row in SPECIALS[:25]:
        check(Case(op, [reals(row), indexes([0])], FLOAT32))


def test_special_floats_elsewhere():
    values, image = reals(SPECIALS), reals(SPECIALS.reshape(1, 20, 20, 3))
    for op in ("ArgMax", "ArgMin"):
        check(Case(op, [values, indexes(1)], INT32, {"output_type": "int32"}))
    check(Case("TopKV2", [values, indexes(2)], [FLOAT32, INT32]))
    check(Case("Cumsum", [values, indexes(1)], FLOAT32))
    check(Case("ResizeBilinear", [image, indexes([30, 40])], FLOAT32))
    for op in ("Softmax", "LogSoftmax", "L2Normalization"):
        check(Case(op, [values], FLOAT32))
    for op in ("AveragePool2D", "MaxPool2D", "L2Pool2D"):
        for activation in ("NONE", "RELU"):
            check(Case(op, [image], FLOAT32, {"filter_size": (1, 2), "activation": activation}))


@pytest.mark.parametrize("op", ["Sum", "ReduceProd", "ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_empty_axes_and_scalars(op, dtype):
    for shape, axes in (((2, 0), [1]), ((0, 2), [0, 1]), ((), [0]), ((2, 3), [])):
        check(Case(op, [Tensor(np.full(shape, 3, dtype)), indexes(axes)], TensorSpec(dtype)))


def test_an_empty_sum_of_codes_is_the_zero_point():
    case = Case("Sum", [tensor(np.zeros((2, 0)), 1, 5), indexes([1])], spec(1, -7))
    assert_every_engine_gives(case, [-7, -7])


def test_a_product_of_plain_bytes_wraps():
    values = Tensor(np.array([[100, 3], [-5, 7]], np.int8))
    assert_same(check(Case("ReduceProd", [values, indexes([1])], TensorSpec("int8"))), [44, -35])


@pytest.mark.parametrize("scale", [1e-5, 3e-4, 0.01, 1.0, 20.0])
def test_int16_softmax_over_its_whole_tables(scale):
    distances = np.arange(2**16)
    rows = np.stack([np.full(2**16, 32767), 32767 - distances, 32767 - distances // 2], axis=1)
    check(Case("Softmax", [tensor(rows, scale, dtype="int16")], PROBABILITIES))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("scale", [1e-6, 0.004, 0.0625, 0.13, 0.9, 14.0])
def test_log_softmax_near_its_cutoff(dtype, scale):
    output = spec(1 / 16, np.iinfo(dtype).max, dtype)
    for shape in ((20_000, 3), (300, 200), (4, 4000)):
        check(Case("LogSoftmax", [tensor(random_quantized(shape, dtype), scale, 0, dtype)], output))


@pytest.mark.parametrize(("dtype", "middle"), [("int8", 0), ("uint8", 128)])
def test_l2_normalization_from_no_length_to_a_long_one(dtype, middle):
    pairs = np.mgrid[-128:128, -128:128].reshape(2, -1).T + middle
    for codes in (pairs, random_quantized((50, 30), dtype), random_quantized((3, 100_000), dtype)):
        case = Case(
            "L2Normalization", [tensor(codes, 1, middle, dtype)], spec(1 / 128, middle, dtype)
        )
        check(case)


def test_sums_that_would_overflow_the_runtimes():
    equal = np.zeros(2**13)
    assert_every_engine_gives(
        Case("Softmax", [tensor(equal)], INT16_PROBABILITIES), [8 - 2**15] * 2**13
    )
    # log(2^-13) is -144.2 sixteenths.
    assert_same(Case("LogSoftmax", [tensor(equal)], spec(1 / 16, 127)).run(), [127 - 144] * 2**13)
    equal = tensor(np.zeros(2**18), 1e-3, dtype="int16")
    assert not Case("Softmax", [equal], PROBABILITIES).run().any()


def test_fixed_point_resize_stops_at_the_edge():
    # The step 1024 * 33 / 513 rounds up to 66, so the last pixel lies at 33 and has no neighbour.
    image = tensor(np.arange(66).reshape(1, 2, 33, 1))
    case = Case("ResizeBilinear", [image, indexes([2, 513])], spec())
    expected = np.minimum((np.arange(513) * 66 + 512) // 1024, 32) + np.array([[0], [33]])
    assert_every_engine_gives(case, expected.reshape(1, 2, 513, 1).astype(np.int8))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_large_resize(dtype):
    image = tensor(random_quantized((1, 33, 33, 5), dtype), dtype=dtype)
    inputs = [image, indexes([257, 129])]
    check(Case("ResizeBilinear", inputs, spec(dtype=dtype), {"align_corners": True}))


PIXELS, ROWS = tensor(np.zeros((1, 2, 2, 1))), tensor(np.zeros((2, 3)))
BOTH_MODES = {"align_corners": True, "half_pixel_centers": True}
LONG_ROW = tensor(np.zeros(2**18))

REFUSALS = [
    (Case("ResizeBilinear", [PIXELS, indexes([0, 2])], spec()), InvalidInput, "must be positive"),
    (Case("ResizeBilinear", [PIXELS, indexes([2])], spec()), InvalidInput, "height and width"),
    (Case("ResizeBilinear", [PIXELS, indexes([2, 2])], spec(), BOTH_MODES), InvalidInput, "both"),
    (Case("ResizeBilinear", [PIXELS, indexes([1, 2**24])], spec()), LimitExceeded, "side"),
    (Case("ResizeNearestNeighbor", [ROWS, indexes([2, 2])], spec()), InvalidInput, "rank 4"),
    (Case("ArgMax", [ROWS, indexes(2)], INT32), InvalidInput, "no axis 2"),
    (Case("ArgMax", [ROWS, indexes([0, 1])], INT32), InvalidInput, "one value"),
    (Case("ArgMax", [tensor([]), indexes(0)], INT32), InvalidInput, "empty axis"),
    (Case("ArgMax", [ROWS, indexes(0)], INT32, {"output_type": "int64"}), InvalidInput, "int64"),
    (Case("TopKV2", [ROWS, indexes(4)], [spec(), INT32]), InvalidInput, "0 to 3"),
    (Case("TopKV2", [LONG_ROW, indexes(1)], [spec(), TensorSpec("int16")]), InvalidInput, "narrow"),
    (Case("ReduceMax", [ROWS, indexes([0])], spec(2)), InvalidInput, "scale and zero point"),
    (Case("ReduceProd", [LONG_ROW, indexes([0])], spec()), LimitExceeded, "operations"),
    (Case("ReduceProd", [ROWS, indexes([0])], spec(1e-12)), Unsupported, "ratio"),
    (Case("Cumsum", [reals([1]), indexes(1)], FLOAT32), InvalidInput, "no axis 1"),
    (Case("LogSoftmax", [ROWS], spec()), InvalidInput, "1/16 and 127"),
    (Case("L2Normalization", [ROWS], spec()), InvalidInput, "1/128 and 0"),
    (Case("Softmax", [tensor([1], 1, 3, "int16")], PROBABILITIES), Unsupported, "zero point 3"),
    (Case("Softmax", [tensor([1], dtype="int16")], INT16_PROBABILITIES), InvalidInput, "1/32768"),
]


@pytest.mark.parametrize(("case", "error", "message"), REFUSALS)
def test_refusals(case, error, message):
    with pytest.raises(error, match=message):
        case.run()
