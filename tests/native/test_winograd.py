"""Each of Winograd's schemes, whatever it costs, against LiteRT's reference kernel."""

import itertools

import numpy as np
import pytest

import bittrue
from bittrue.formats.tflite.writer import write_tflite
from bittrue.native.kernels.products import winograd_schemes
from bittrue.native.kernels.products.winograd_schemes import Schemes
from support.case import Case, assert_informative, assert_same, spec, tensor
from support.cases.weighted_cases import strained
from support.engines import ISAS, using
from support.free_sizes import freed, only_compiled_code
from support.oracles import litert


@pytest.fixture
def prefer(monkeypatch):
    """Takes each axis's outputs and taps of a piece, and gives a list of the schemes that run."""
    used, of_filters = [], Schemes.of_filters

    def shape(schemes):
        return tuple((x.outputs, x.taps) for x in (schemes.rows, schemes.columns))

    def force(*wanted):
        monkeypatch.setattr(Schemes, "cost", lambda x, *_: 0 if shape(x) == wanted else 1)
        monkeypatch.setattr(winograd_schemes, "_MAX_PIECES", 99)
        monkeypatch.setattr(
            Schemes, "of_filters", lambda x, *a: used.append(shape(x)) or of_filters(x, *a)
        )
        return used

    return force


SCHEMES = [
    ((4, 3), (4, 3), (3, 3), (1, 1)),
    ((2, 3), (3, 4), (3, 7), (1, 1)),
    ((2, 5), (1, 1), (5, 2), (1, 1)),
    ((5, 2), (3, 2), (3, 5), (2, 2)),
    ((1, 1), (4, 3), (1, 8), (2, 3)),
]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("rows", "columns", "taps", "strides"), SCHEMES)
@pytest.mark.usefixtures("guard_pages")
@pytest.mark.slow
def test_a_scheme_at_every_size(rows, columns, taps, strides, isa, prefer):
    used, dtype = prefer(rows, columns), "int8" if taps[0] == 3 else "uint8"

    def case(*sides):
        return strained(
            "Conv2D", (2, *sides, 22), (21, *taps, 22), 60, dtype, padding="SAME", strides=strides
        )

    largest = case(23, 19)
    content = write_tflite(freed(largest.graph(), lambda _: (1, 2)))
    with using(isa) as backend:
        model = bittrue.load(content, backend=backend)
        assert_same(largest.run(backend=backend), expected := litert.run_case(largest))
    assert_informative(expected)
    assert used == [(rows, columns)] * 2
    for height, width in itertools.product((1, 3, 6, 23), (1, 2, 5, 19)):
        feeds = {"input0": np.ascontiguousarray(largest.feeds["input0"][:, :height, :width])}
        with only_compiled_code():
            assert_same(model.run(feeds)["output"], litert.run(content, feeds)["output"])


@pytest.mark.parametrize(("depth", "is_used"), [(228, True), (230, False)])
def test_sums_at_the_edge_of_what_six_points_hold(depth, is_used, prefer):
    """The largest sum is 9 * depth * 127 * 128, on either side of 2^25."""
    used, weights = prefer((4, 3), (4, 3)), np.full((2, 3, 3, depth), 127)
    weights[1] = -127
    inputs = [
        tensor(np.full((1, 6, 6, depth), -128)),
        tensor(weights),
        tensor([0, 0], dtype="int32"),
    ]
    case = Case("Conv2D", inputs, spec(2.0**19), {"padding": "SAME"})
    assert_same(case.run(backend="native"), expected := litert.run_case(case))
    assert (used == [((4, 3), (4, 3))]) == is_used
    assert np.abs(expected).max() == 64
