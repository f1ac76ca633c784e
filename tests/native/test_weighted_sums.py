"""The quick ways to a weighted sum: limited byte products, Winograd, and the short rescale."""

from unittest import mock

import numpy as np
import pytest

from bittrue.arithmetic.high_product import as_high_product
from bittrue.arithmetic.rescale import double_rounded, requantize, split_flushing, upward_rounded
from bittrue.native.isa.avx2 import Avx2
from bittrue.native.kernels.products import convolution
from bittrue.native.kernels.products.gemm import loops, pack_weights
from support.case import assert_informative, assert_same
from support.cases.weighted_cases import STRAINED
from support.engines import ISAS, using
from support.oracles import litert


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", STRAINED)
@pytest.mark.usefixtures("guard_pages")
@pytest.mark.slow
def test_strained_sums_equal_litert(name, isa):
    case = STRAINED[name]()
    expected = litert.run_case(case)
    assert_informative(expected)
    with using(isa) as backend:
        assert_same(case.run(backend=backend), expected, case)


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("small weights", (8, True)),
        ("middling weights", (4, True)),
        ("large weights", (2, False)),
        ("3x3, even", "Winograd"),
        ("3x3, odd", "Winograd"),
        ("3x3, valid", "Winograd"),
    ],
)
def test_the_cases_reach_every_way_on_avx2(name, way, monkeypatch):
    monkeypatch.setattr("bittrue.native.backend.current_isa", Avx2)
    monkeypatch.setattr("bittrue.native.compiled_graph.compiled", lambda x, _: mock.Mock(x=[*x]))
    monkeypatch.setattr(convolution, "WinogradConvolution", winograd := mock.Mock())
    monkeypatch.setattr(
        loops, "PackedWeights", packed := mock.Mock(wraps=pack_weights.PackedWeights)
    )
    monkeypatch.setattr(
        pack_weights, "_ExtraSteps", extra := mock.Mock(wraps=pack_weights._ExtraSteps)
    )
    monkeypatch.setattr("bittrue.native.stage.Program", mock.Mock())
    monkeypatch.setattr("bittrue.native.stage.Linked", mock.Mock())
    STRAINED[name]().run(backend="native")
    assert way == ("Winograd" if winograd.called else (packed.call_args[0][4].depth, extra.called))


@pytest.mark.parametrize("dot", Avx2().byte_dots(), ids=["pairs", "fours"])
def test_no_values_can_saturate_a_share(dot):
    weights = np.random.default_rng(0).integers(-255, 256, (5000, dot.depth), np.int16)
    weights[::2] //= 9
    share = dot.share(weights)
    halves = share.reshape(len(share), -1, 2, 2)
    assert 255 * np.maximum(halves, 0).sum((1, 3)).max() <= 2**15 - 1
    assert 255 * np.minimum(halves, 0).sum((1, 3)).min() >= -(2**15)
    assert share.min() >= -128 and share.max() <= 127
    assert_same(share[::2], weights[::2])


def rounded_twice(total, multiplier, right, ties_away):
    """In Python's own integers."""
    product = (total * multiplier + 2**30) >> 31
    return (product + (2**right >> 1) - (ties_away and right > 0 and product < 0)) >> right


@pytest.mark.parametrize("rule", [double_rounded, upward_rounded])
@pytest.mark.parametrize(("zero_point", "low"), [(-128, -128), (3, 3), (3, -128), (127, -128)])
def test_the_short_rescale_at_every_step_of_the_result(rule, zero_point, low):
    rng = np.random.default_rng(0)
    ratios = [
        *2.0 ** -np.arange(1, 21),
        *(3 / 2.0 ** np.arange(2, 9)),
        *2 ** rng.uniform(-21, 0, 60),
    ]
    for ratio in ratios:
        steps = ((np.arange(-129, 129) - zero_point + 0.5) / ratio).astype(np.int64)
        totals = np.add.outer(steps, np.arange(-2, 3)).ravel()
        formula = requantize(rule(ratio), zero_point, (low, 127))
        short = as_high_product(formula, totals.min(keepdims=True), totals.max(keepdims=True))
        lifted = (totals + short.lift).astype(np.uint32).astype(np.uint64)
        codes = short.finish((lifted * short.multiplier >> 32).astype(np.int32))
        multiplier, exponent = map(int, split_flushing(ratio))
        expected = [
            rounded_twice(total, multiplier, -exponent, rule is double_rounded) + zero_point
            for total in totals.tolist()
        ]
        assert np.clip(codes, low, 127).tolist() == np.clip(expected, low, 127).tolist(), ratio


@pytest.mark.parametrize(
    ("ratio", "lowest", "highest"),
    [(1.5, -9, 2**30), (0.01, 0, 2**31), (0.01, -(2**31), 2**31 - 1), (2**-26, -(2**29), 2**29)],
)
def test_the_short_rescale_declines_what_it_cannot_hold(ratio, lowest, highest):
    formula = requantize(double_rounded(ratio), 100, (-128, 127))
    assert as_high_product(formula, np.array([lowest]), np.array([highest])) is None


@pytest.mark.parametrize("name", ["weights beyond int8", "grouped", "one row"])
def test_weights_that_are_packed_in_many_slices(name, backend, monkeypatch):
    for module in ("channels", "filters"):
        monkeypatch.setattr(f"bittrue.native.kernels.products.gemm.{module}.SLICE_SIZE", 500)
    case = STRAINED[name]()
    assert_same(case.run(backend=backend), litert.run_case(case), case)
