"""The elementwise operators against LiteRT's reference kernels, and on every engine."""

import numpy as np
import pytest

import bittrue
from bittrue import InvalidInput, Tensor, TensorSpec, Unsupported
from bittrue.arithmetic.elementwise import int16_tanh_logistic
from support.case import (
    Case,
    assert_close,
    assert_every_engine_gives,
    assert_informative,
    assert_same,
    spec,
    tensor,
)
from support.cases.elementwise_cases import (
    CASTABLE,
    DATATYPES,
    FLOAT_TOLERANCES,
    MAKERS,
    with_special_floats,
)
from support.oracles import litert

TYPES = {op: DATATYPES[op] for op in MAKERS}
EVERY_INT16 = np.arange(-(2**15), 2**15, dtype=np.int16)


def plain(values, dtype="int32"):
    return Tensor(np.array(values, dtype))


def assert_matches(case, actual, expected):
    if expected.dtype == np.float32 and case.op in FLOAT_TOLERANCES:
        assert_close(actual, expected, FLOAT_TOLERANCES[case.op], case)
    else:
        assert_same(actual, expected, case)


@pytest.mark.parametrize(("op", "dtype"), [(op, dtype) for op in TYPES for dtype in TYPES[op]])
def test_equals_litert(op, dtype):
    results = []
    for seed in range(len(CASTABLE)):
        case = MAKERS[op](seed, dtype)
        results.append(litert.run_case(case))
        assert_matches(case, case.run(), results[-1])
        if seed < 3:
            loaded = bittrue.load(case.model(), backend="reference").run(case.feeds)
            assert_matches(case, loaded["output"], results[-1])
    if results[0].dtype == bool:
        assert 0.02 < np.concatenate(results, axis=None).mean() < 0.98
    elif op not in ("Cast", "Sign"):
        assert_informative(results[0])


# LiteRT's Quantize is undefined on these values.
@pytest.mark.parametrize(
    "op", [op for op in TYPES if "float32" in TYPES[op] and not op.startswith(("Select", "Quant"))]
)
def test_special_floats_equal_litert(op):
    case = with_special_floats(MAKERS[op](0, "float32"))
    actual, expected = case.run(), litert.run_case(case)
    if op in FLOAT_TOLERANCES:
        np.testing.assert_allclose(actual, expected, rtol=2**-21, atol=1e-44)
    else:
        assert_same(actual, expected)


@pytest.mark.parametrize("op", ["Tanh", "Logistic"])
@pytest.mark.parametrize("scale", [2**-12, 2**-11, 0.00031, 1e-9, 0.7])
def test_int16_curves_on_every_code(op, scale):
    case = Case(op, [tensor(EVERY_INT16, scale, 0, "int16")], spec(2**-15, 0, "int16"))
    assert_same(case.run(), litert.run_case(case))


@pytest.mark.parametrize("integer_bits", range(7))
def test_series_follow_the_true_curves(integer_bits):
    real = EVERY_INT16 / 2 ** (15 - integer_bits)
    assert (
        np.abs(int16_tanh_logistic.tanh(EVERY_INT16, integer_bits) - 2**15 * np.tanh(real)).max()
        < 13
    )
    logistic = 2**15 / (1 + np.exp(-real))
    assert np.abs(int16_tanh_logistic.logistic(EVERY_INT16, integer_bits) - logistic).max() < 7


@pytest.mark.parametrize("output_scale", [0.02, 0.3, 9.0])
def test_div_on_every_pair_of_codes(output_scale):
    codes = np.arange(-128, 128)
    inputs = [tensor(codes[:, None], 0.11, 5), tensor(codes[codes != -3], 0.07, -3)]
    case = Case("Div", inputs, spec(output_scale, 2), varying=(0, 1))
    assert_same(case.run(), litert.run_case(case))


def test_hard_swish_divides_its_scales_in_float32():
    """At these scales, a float64 quotient gives another 16-bit multiplier and other codes."""
    case = Case(
        "HardSwish", [tensor(range(-128, 128), 0.06940358132, -20)], spec(0.08342534304, -100)
    )
    assert_same(case.run(), litert.run_case(case))


def _seed_of(target):
    return CASTABLE.index(target)


@pytest.mark.parametrize(
    ("op", "dtype", "seed"),
    [
        ("Add", "int16", 0),
        ("Sub", "int16", 1),
        ("Mul", "int64", 3),
        ("Div", "int16", 0),
        ("Div", "int32", 1),
        ("FloorDiv", "int8", 0),
        ("FloorMod", "int64", 2),
        ("Maximum", "uint8", 4),
        ("RightShift", "int8", 0),
        ("HardSwish", "uint8", 0),
        ("PRelu", "int8", 1),
        ("Tanh", "int16", 0),
        ("Less", "int8", 0),
        ("Equal", "bool", 1),
        ("LogicalNot", "bool", 0),
        ("Select", "int8", 1),
        ("SelectV2", "bool", 2),
        ("SelectV2", "float16", 1),
        ("AddN", "int32", 1),
        ("Cast", "float32", _seed_of("uint8")),
        ("Cast", "float16", _seed_of("int64")),
        ("Cast", "bool", _seed_of("float32")),
        ("Cast", "int8", _seed_of("bool")),
        ("Quantize", "int16", 2),
    ],
)
def test_every_engine_equals_litert(op, dtype, seed):
    case = MAKERS[op](seed, dtype)
    assert_every_engine_gives(case, litert.run_case(case))


@pytest.mark.parametrize("op", ["Div", "Maximum", "Round", "Ceil", "Sign", "Rsqrt", "NotEqual"])
def test_every_engine_on_special_floats(op):
    case = with_special_floats(MAKERS[op](0, "float32"))
    assert_every_engine_gives(case, litert.run_case(case))


def test_every_float16_widens():
    case = Case("Dequantize", [Tensor(EVERY_INT16.view(np.float16))], TensorSpec("float32"))
    assert_every_engine_gives(case, litert.run_case(case))


def test_any_nonzero_byte_is_true():
    flags = Tensor(np.array([0, 1, 2, 128, 255] * 20, np.uint8).view(bool))
    assert_every_engine_gives(Case("Cast", [flags], TensorSpec("int32")), [0, 1, 1, 1, 1] * 20)


@pytest.mark.parametrize(
    ("op", "formula"),
    [
        ("Log", np.log),
        ("Tanh", np.tanh),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        *((op, None) for op in ("Exp", "Logistic", "Gelu")),
    ],
)
def test_library_functions_have_a_vector_form(op, formula):
    rng = np.random.default_rng(0)
    every_kind = rng.integers(0, 2**32, 3000, np.uint32).view(np.float32)
    x = np.float32(
        [*every_kind[np.isfinite(every_kind)], *rng.normal(0, 5, 3000), 0, -0.0, np.inf, np.nan]
    )
    case = Case(op, [Tensor(x)], TensorSpec("float32"))
    with np.errstate(all="ignore"):
        expected = formula(np.float64(x)).astype(np.float32) if formula else case.run()
    assert_same([case.run(), case.run(backend="native")], [expected] * 2)


@pytest.mark.parametrize(("op", "seed"), [("Sin", 0), ("FloorMod", 0)])
def test_what_has_no_vector_form_falls_back(op, seed):
    case = MAKERS[op](seed, "float32")
    with pytest.raises(Unsupported, match=r"native (backend|kernel)"):
        case.run(backend="native")
    assert_matches(case, case.run(backend="auto"), litert.run_case(case))


@pytest.mark.parametrize(
    ("op", "expected"), [("Div", -(2**31)), ("FloorDiv", -(2**31)), ("FloorMod", 0)]
)
def test_the_lowest_integer_over_minus_one_wraps(op, expected):
    case = Case(op, [plain([-(2**31)]), plain([-1])], TensorSpec("int32"))
    assert_every_engine_gives(case, [expected])


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("op", ["Div", "FloorDiv", "FloorMod"])
def test_integer_division_by_zero(op, backend):
    # Long enough to be shared out, so that other parts meet the zero before the check does.
    divisor = np.ones(2**19, np.int32)
    divisor[400_000:] = 0
    with pytest.raises(InvalidInput, match=r"holds 0 at \[400000\]; division by zero"):
        Case(op, [plain([7]), Tensor(divisor)], TensorSpec("int32")).run(backend=backend)


def test_select_takes_rows_of_a_long_tensor():
    flags, rows = np.arange(400) % 3 == 0, np.arange(160_000, dtype=np.int32).reshape(400, 400)
    case = Case("Select", [Tensor(flags), Tensor(rows), Tensor(-rows)], TensorSpec("int32"))
    assert_same(case.run(), litert.run_case(case))


@pytest.mark.parametrize("op", sorted(set(MAKERS) - {"Select", "SelectV2"}))
@pytest.mark.parametrize("shape", [(), (2, 0)])
def test_scalars_and_empty_tensors(op, shape):
    for dtype in TYPES[op]:
        case = MAKERS[op](0, dtype)
        inputs = [Tensor(np.full(shape, x.data.flat[0]), x.quantization) for x in case.inputs]
        expected = np.full(shape, case.run().flat[0])
        assert_same(case.but(inputs=inputs).run(), expected, case)


_INT32, _BOOL, _FLOAT = TensorSpec("int32"), TensorSpec("bool"), TensorSpec("float32")
_ROWS, _WORD = plain([[1, 2, 3], [4, 5, 6]]), tensor([1], 0.5, 0, "int16")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Div", [tensor([1]), tensor([4, 3], 1, 3)], spec()), r"holds 3 at \[1\]; that code"),
        (Case("Pow", [plain([2]), plain([-1])], _INT32), "must not be negative"),
        (Case("Sqrt", [tensor([5, 2], 1, 3)], spec()), "no square root"),
        (Case("Rsqrt", [tensor([5, 2], 1, 3)], spec()), "no square root"),
        (Case("AddN", [_ROWS, plain([1, 2, 3])], _INT32), r"it must be \[2, 3\]"),
        (Case("Select", [plain([1, 0, 1], "bool"), _ROWS, _ROWS], _INT32), r"\[\], \[2\] or"),
        (Case("SelectV2", [plain([1, 0], "bool"), _ROWS, _ROWS], _INT32), "do not broadcast"),
        (Case("PRelu", [tensor([1]), tensor([1, 2])], spec()), r"broadcast to the \[1\]"),
        (Case("FakeQuant", [plain([1], "float32")], _FLOAT, {"min": 1, "max": 1}), "below max"),
        (Case("Add", [_WORD, _WORD], TensorSpec("int16")), "needs a quantization"),
    ],
)
def test_wrong_requests(case, message):
    with pytest.raises(InvalidInput, match=message):
        case.run()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Less", [tensor([1]), tensor([2])], _BOOL), "unless it is below 1"),
        (Case("HardSwish", [tensor([1])], spec(1 / 128)), "below 128"),
        (Case("SquaredDifference", [tensor([1])] * 2, spec(2**-12)), r"over 2\^12"),
        (Case("Tanh", [_WORD], spec(0.001, 0, "int16")), r"only 2\^-15"),
        (Case("Relu", [_WORD], spec(1, 5, "int16")), "takes only 0"),
        (Case("Add", [_WORD] * 2, spec(2**-15, 0, "int16")), r"over 2\^14"),
        (Case("Sub", [_WORD] * 2, spec(1, 0, "int16"), {"pot_scale_int16": True}), "must equal"),
    ],
)
def test_what_litert_has_no_result_for(case, message):
    with pytest.raises(Unsupported, match=message):
        case.run()
