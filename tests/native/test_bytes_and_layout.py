"""Byte operators, copies, resizing and searches at the edges of their tiles, under guard pages."""

import numpy as np
import pytest

from bittrue import Quantization, Tensor, TensorSpec
from bittrue.api.run_op import prepare_op
from bittrue.native.builder import Builder
from bittrue.native.isa import Isa
from bittrue.native.kernels.elementwise.lookup import byte_form
from support.case import Case, assert_informative, assert_same, indexes, spec, tensor
from support.engines import ISAS, using

pytestmark = pytest.mark.usefixtures("guard_pages")
each_isa = pytest.mark.parametrize("isa", ISAS)


def check(case, isa, expected=None):
    expected = case.run() if expected is None else expected
    with using(isa) as backend:
        assert_same(case.run(backend=backend), expected, case)
    return expected


def noise(shape, dtype="int8", scale=0.05, zero_point=3):
    values = np.random.default_rng(0).integers(0, 2**15, shape).astype(dtype)
    return Tensor(values, Quantization(scale, zero_point) if values.itemsize < 4 else None)


def like(source):
    return TensorSpec(source.data.dtype, source.quantization)


def every_pair(op, scales, zero_points, dtype="int8", **attributes):
    codes, shift = np.arange(256).astype(dtype), 128 * (dtype == "uint8")
    first, second, result = (
        (s, int(z) + shift, dtype) for s, z in zip(scales, zero_points, strict=True)
    )
    inputs = [tensor(codes[:, None], *first), tensor(codes, *second)]
    return Case(op, inputs, spec(*result), attributes)


def usual_pairs(op, count):
    rng = np.random.default_rng(1)
    for number in range(count):
        first, second = rng.uniform(0.01, 0.2, 2)
        result = (100 * first * second if op == "Mul" else max(first, second)) * rng.uniform(0.5, 2)
        dtype, activation = ("int8", "uint8")[number % 2], ("NONE", "NONE", "RELU")[number % 3]
        yield every_pair(
            op, (first, second, result), rng.integers(-128, 128, 3), dtype, activation=activation
        )


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
def test_usual_scales_need_no_large_table(op):
    ties = every_pair(op, (0.25, 0.5, 8 if op == "Mul" else 1), (3, -7, 5))
    for case in (ties, *usual_pairs(op, 40)):
        step = prepare_op(op, case.inputs, [case.output], case.attributes, "litert", "reference")
        assert byte_form(Builder(step.call), Isa(), step.kernel.formula, step.call).is_vector, case


@each_isa
@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_fitted_forms_give_every_pair(isa, op):
    for case in (every_pair(op, (0.25, 0.5, 8), (3, -7, 5)), *usual_pairs(op, 4)):
        assert len(np.unique(check(case, isa))) > 20


@each_isa
@pytest.mark.parametrize("length", [3, 23, 256 + 41])
def test_tables_of_one_byte(isa, length):
    source = tensor((np.arange(length) * 37 + 5).astype("int8"), 0.03, -9)
    check(Case("HardSwish", [source], spec(0.017, -100)), isa)


@each_isa
@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((3, 75, 77), (1, 2, 0), "int8"),
        ((75, 77, 3), (2, 0, 1), "int8"),
        ((150, 2, 58), (0, 2, 1), "uint8"),
        ((5, 7), (1, 0), "int16"),
        ((2, 37, 19), (0, 2, 1), "int8"),
        ((9, 4, 11), (2, 1, 0), "float32"),
        ((2, 9, 3), (2, 1, 0), "int64"),
        ((4, 5, 2), (2, 1, 0), "int8"),
    ],
)
def test_transposes(isa, shape, axes, dtype):
    source = noise(shape, dtype, zero_point=0)
    check(
        Case("Transpose", [source, indexes(axes)], like(source)), isa, source.data.transpose(axes)
    )


@each_isa
@pytest.mark.parametrize("axis", [0, 1])
def test_concatenation_in_parts_with_a_change_of_scale(isa, axis):
    inputs = [noise((301, 45), "uint8", scale, 120) for scale in (0.05, 0.031)]
    assert_informative(check(Case("Concatenation", inputs, like(inputs[0]), {"axis": axis}), isa))


@each_isa
def test_copies_that_overlap_keep_their_order(isa):
    source, update = noise((200, 200)), noise((90, 100))
    check(Case("DynamicUpdateSlice", [source, update, indexes([100, 7])], like(source)), isa)
    margins = indexes([[30, 20], [5, 9]])
    check(Case("MirrorPad", [source, margins], like(source), {"mode": "REFLECT"}), isa)


@each_isa
@pytest.mark.parametrize(
    ("depth", "width", "dtype"),
    [(1, 9, "int8"), (21, 43, "uint8"), (75, 3, "int8"), (67, 30, "uint8"), (11, 25, "float32")],
)
def test_bilinear_pixels_that_end_within_a_vector(isa, depth, width, dtype):
    source = noise((2, 3, 4, depth), dtype)
    attributes = {"half_pixel_centers": True}
    assert_informative(
        check(Case("ResizeBilinear", [source, indexes([7, width])], like(source), attributes), isa)
    )


@each_isa
@pytest.mark.parametrize(
    ("op", "length", "dtype"),
    [
        ("ArgMax", 21, "uint8"),
        ("ArgMax", 3, "int8"),
        ("ArgMin", 64, "int8"),
        ("ArgMin", 9, "uint8"),
    ],
)
def test_the_first_extreme_of_short_rows(isa, op, length, dtype):
    values = np.random.default_rng(length).choice([0, 1, 126, 127, 128, 129, 255], (37, length))
    source = tensor(values.astype(dtype), dtype=dtype)
    expected = (np.argmax if op == "ArgMax" else np.argmin)(source.data, 1)
    check(Case(op, [source, indexes(1)], TensorSpec("int64")), isa, expected)


@each_isa
def test_channels_as_parts(isa):
    source = noise((1, 9, 9, 331))
    assert_informative(check(Case("Mean", [source, indexes([1, 2])], spec(0.01)), isa))
    whole = {"filter_size": (9, 9), "padding": "VALID"}
    assert_informative(check(Case("AveragePool2D", [source], like(source), whole), isa))


@each_isa
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("size", "flag"),
    [((33, 49), "align_corners"), ((6, 32), "half_pixel_centers"), ((33, 97), "align_corners")],
)
def test_bilinear_by_powers_of_two(isa, dtype, size, flag):
    """Weights of 8 bits together, of fewer, and of one too many; extreme codes and many ties."""
    codes = np.random.default_rng(0).choice([0, 1, 127, 128, 129, 255], (1, 3, 4, 37))
    codes[..., :4] = 0, 127, 128, 255
    source = tensor(codes.astype(dtype), dtype=dtype)
    check(Case("ResizeBilinear", [source, indexes(size)], like(source), {flag: True}), isa)


@each_isa
def test_gathered_rows_as_parts(isa):
    table, rows = noise((2, 50, 300)), np.random.default_rng(0).integers(0, 50, 67)
    case = Case("Gather", [table, indexes(rows)], like(table), {"axis": 1})
    check(case, isa, table.data[:, rows])
