"""The float kernels of a transformer: compiled for a shape or for any, they equal the reference."""

from fractions import Fraction

import numpy as np
import pytest

from bittrue import Tensor, TensorSpec
from support.case import Case, assert_every_engine_gives, assert_same, indexes
from support.engines import ISAS, using
from support.harness.qemu_arm import run_on_arm

pytestmark = pytest.mark.usefixtures("guard_pages")
each_isa = pytest.mark.parametrize("isa", ISAS)
REAL = TensorSpec("float32")
ORT = "onnxruntime"


def reals(*shape, spread=1.0):
    """Their sizes vary enough for the order of a sum to show."""
    rng = np.random.default_rng([len(shape), *shape])
    return np.float32(rng.normal(0, spread, shape) * 2.0 ** rng.uniform(-3, 1, shape))


def check(case, isa, profile=ORT):
    expected = case.run(profile)
    with using(isa) as backend:
        assert_same(case.run(profile, backend), expected, case)
    return expected


def product(a, b):
    return Case("MatMul", [Tensor(np.float32(a)), Tensor(np.float32(b))], REAL)


@each_isa
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5, 13, 7), (5, 7, 19)),
        ((2, 31, 129), (2, 129, 70)),
        ((1, 131, 3), (1, 3, 133)),
        ((2, 3, 300), (2, 300, 40)),
        ((2, 9, 515), (515, 21)),
        ((3, 1, 4, 6), (2, 6, 5)),
        ((4, 6), (3, 1, 6, 9)),
        ((40,), (40, 100)),
        ((3, 1030), (1030,)),
        ((2, 0), (0, 3)),
        ((0, 2), (2, 3)),
    ],
    ids=str,
)
def test_products(isa, a, b):
    left, right = reals(*a), reals(*b)
    result = check(product(left, right), isa)
    np.testing.assert_allclose(result, np.float64(left) @ right, 0, 1e-4)


@pytest.mark.parametrize("scale", [1, 2.0**-70])
def test_a_step_of_a_product_is_rounded_once(scale):
    """The exact sum is just short of a tie, on which rounding to float64 first would land it."""
    last_bit = max(2.0**-23 * scale**2, 2.0**-149)
    start = last_bit * (2**23 + 1 if scale == 1 else 2**9 + 1)
    a, b = [start / scale, last_bit / scale * (1 + 2.0**-23)], [scale, scale / 2 * (1 - 2.0**-23)]
    exact = Fraction(start) + Fraction(a[1]) * Fraction(b[1])
    assert exact < Fraction(start) + Fraction(last_bit) / 2 == float(exact)
    assert_every_engine_gives(product([a], np.transpose([b])), [[start]], ORT)


@each_isa
def test_products_keep_infinities_and_the_sign_of_zero(isa):
    a = np.zeros((3, 300))
    a[0, [255, 299]], a[1, 0], a[2, :2] = -1e-30, np.inf, (np.inf, -np.inf)
    result = check(product(a, np.full((300, 1), 1e-30)), isa)
    assert_same(result, [[-0.0], [np.inf], [np.nan]])


@each_isa
@pytest.mark.parametrize(
    "shape",
    [(1,), (9, 3), (3, 8), (2, 5, 13), (37, 128), (3, 197), (17, 2051), (0, 4), (4, 0)],
    ids=str,
)
def test_softmax(isa, shape):
    x, beta = reals(*shape, spread=20), 0.3 if len(shape) == 3 else 1.0
    shares = check(Case("Softmax", [Tensor(x)], REAL, {"beta": beta}), isa)
    terms = np.exp(beta * np.float64(x))
    np.testing.assert_allclose(shares, terms / terms.sum(-1, keepdims=True), 0, 1e-6)


@each_isa
def test_softmax_of_masked_and_broken_rows(isa):
    x = np.zeros((6, 11), np.float32)
    x[0, 2:], x[1, 2:], x[2], x[3, 10], x[4, 0] = -np.inf, -3e38, -np.inf, np.nan, np.inf
    x[5, 1:] = np.linspace(-86, -89, 10)
    shares = check(Case("Softmax", [Tensor(x)], REAL), isa)
    assert_same(shares[:2], [[0.5, 0.5] + [0] * 9] * 2)
    assert np.isnan(shares[2:5]).all()


@each_isa
@pytest.mark.parametrize("profile", [ORT, "litert"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *(((7, length), [1]) for length in (1, 3, 6, 8, 9, 14, 23)),
        ((3, 3, 384), [-1]),
        ((2, 5, 7), [0, 1, 2]),
        ((2, 7, 7, 37), [1, 2]),
        ((3, 10, 3), [1]),
        ((3, 5, 2, 7), [1, 3]),
        ((5, 3, 4, 6), [0, 2]),
        ((), []),
    ],
    ids=str,
)
def test_means(isa, profile, shape, axes):
    x = reals(*shape)
    means = check(Case("Mean", [Tensor(x), indexes(axes)], REAL), isa, profile)
    np.testing.assert_allclose(means, np.float64(x).mean(tuple(axes)), 0, 1e-6)


@pytest.mark.parametrize("profile", [ORT, "litert"])
@pytest.mark.parametrize("length", [0, 1, 4, 8, 13])
def test_sums_of_nothing_and_of_negative_zeros_are_positive(profile, length):
    case = Case("Sum", [Tensor(np.full((2, length), -0.0, np.float32)), indexes([1])], REAL)
    assert_every_engine_gives(case, [0.0, 0.0], profile)


def quantizing(values):
    outputs = [TensorSpec("uint8"), REAL, TensorSpec("uint8")]
    return Case("DynamicQuantizeLinear", [Tensor(np.asarray(values, np.float32))], outputs)


@each_isa
@pytest.mark.parametrize("size", [0, 1, 7, 100, 4097, 40_001])
def test_dynamic_quantization_sees_both_ends(isa, size):
    x = np.resize(np.arange(-55, 200) + 0.5, size)
    x[:1], x[1:][-1:] = 200, -55
    codes, scale, zero_point = check(quantizing(x), isa)
    if size > 1:
        assert (scale, zero_point) == (1, 55)
        assert_same(codes, np.uint8(np.rint(x) + 55))


@each_isa
@pytest.mark.parametrize(
    "values",
    [
        [np.nan],
        [np.nan, 1, -2],
        [0, -0.0],
        [3, 4],
        [-3],
        [np.inf, 1],
        [-np.inf, 1],
        [3e38, -3e38],
        [1e-45],
    ],
    ids=str,
)
def test_dynamic_quantization_of_odd_ranges(isa, values):
    check(quantizing(np.resize(values, 70)), isa)


@pytest.mark.parametrize(
    "case",
    [
        product(reals(2, 19, 140), reals(2, 140, 70)),
        Case("Softmax", [Tensor(reals(5, 77, spread=20))], REAL),
        Case("Mean", [Tensor(reals(6, 43)), indexes([1])], REAL),
        Case("Mean", [Tensor(reals(49, 21)), indexes([0])], REAL),
        Case("Gelu", [Tensor(reals(99))], REAL),
        quantizing([*reals(200), np.nan]),
    ],
    ids=lambda case: case.op,
)
def test_on_arm(case, monkeypatch, tmp_path):
    runs = run_on_arm(monkeypatch, tmp_path)
    assert_same(case.run(ORT, "native"), case.run(ORT), case)
    assert runs
