"""Shapes that a model computes are folded for each input shape, and agree with LiteRT's."""

import numpy as np
import pytest

pytest.importorskip("ai_edge_litert")

import bittrue
from bittrue.api.selection import select
from bittrue.formats.tflite.reader import read_tflite
from bittrue.runtime.planning.prepare import PreparedGraph
from support.case import assert_same
from support.models.graphs import GraphBuilder
from support.oracles import litert

INT32 = {"dtype": "int32", "quantization": None}


class Net(GraphBuilder):
    """Its input is `x`, whose first three sizes are free. Stored shapes are mere guesses."""

    def __init__(self):
        super().__init__()
        self.x = self.input("x", (1, 2, 2, 4), signature=(-1, -1, -1, 4))

    def op(self, op, *inputs, options=None, **attributes):
        """An input is a tensor's index, or a constant wrapped in a tuple."""
        inputs = [self.indexes(*each) if isinstance(each, tuple) else each for each in inputs]
        return self.node(op, inputs, f"{op}{len(self.nodes)}", (1,), attributes, **options or {})

    def integers(self, op, *inputs, **attributes):
        return self.op(op, *inputs, options=INT32, **attributes)

    def shape(self):
        return self.integers("Shape", self.x, out_type="INT32")

    def size(self, axis):
        bounds = ([axis],), ([axis + 1],), ([1],)
        return self.integers("StridedSlice", self.shape(), *bounds, shrink_axis_mask=1)

    def vector(self, *scalars):
        return self.integers("Pack", *scalars, values_count=len(scalars))


def flatten(g):
    return g.op("Reshape", g.x, g.vector(g.size(0), (-1,)))


def exchange_sizes(g):
    return g.op("Reshape", g.x, g.integers("Gather", g.shape(), ([0, 2, 1, 3],)))


def merge_last_axes(g):
    leading = g.node("Slice", [g.shape(), g.indexes([0]), g.indexes([2])], "nh", (2,), **INT32)
    return g.op("Reshape", g.x, g.integers("Concatenation", leading, ([-1],)))


def append_a_filled_copy(g):
    return g.op("Concatenation", g.x, g.op("Fill", g.shape(), g.constant(5)), axis=-1)


def tile_by_width(g):
    return g.op("Tile", g.x, g.vector((1,), g.size(2), (1,), (1,)))


def every_other_row(g):
    return g.op("Gather", g.x, g.integers("Range", (0,), g.size(1), (2,)), axis=1)


def pad_by_own_shape(g):
    margins = g.integers("Pack", ([0, 1, 0, 2],), g.shape(), axis=1, values_count=2)
    return g.op("Pad", g.x, margins)


def reverse_samples(g):
    return g.op("ReverseV2", g.x, ([0],))


def step_back_through_samples(g):
    return g.op("StridedSlice", g.x, ([0],), ([0],), ([-1],), begin_mask=1, end_mask=1)


def gather_samples_backwards(g):
    order = g.integers("ReverseV2", g.integers("Range", (0,), g.size(0), (1,)), ([0],))
    return g.op("Gather", g.x, order)


def pair_up_neighbours(g):
    twice = g.op("Concatenation", g.x, g.x, axis=0)
    return g.op("Reshape", twice, g.vector(g.size(0), (-1,)))


@pytest.mark.parametrize(
    ("build", "left_to_run"),
    [
        (flatten, ["Reshape"]),
        (exchange_sizes, ["Reshape"]),
        (merge_last_axes, ["Reshape"]),
        (append_a_filled_copy, ["Concatenation"]),
        (tile_by_width, ["Tile"]),
        (every_other_row, ["Gather"]),
        (pad_by_own_shape, ["Pad"]),
        (reverse_samples, ["ReverseV2"]),
        (step_back_through_samples, ["StridedSlice"]),
        (gather_samples_backwards, ["Gather"]),
        (pair_up_neighbours, ["Concatenation", "Reshape"]),
    ],
)
def test_each_input_shape_gives_what_a_resized_litert_gives(build, left_to_run):
    g, rng = Net(), np.random.default_rng(0)
    content = g.model(build(g))
    model = bittrue.load(content, backend="native")
    prepared = PreparedGraph(read_tflite(content), select("litert", "reference"))
    for shape in [(1, 2, 2, 4), (3, 5, 1, 4), (2, 1, 7, 4), (1, 2, 2, 4)]:
        feeds = {"x": rng.integers(-128, 128, shape, np.int8)}
        assert_same([*model.run(feeds).values()], [*litert.run(content, feeds).values()], shape)
        assert [step.call.op for step in prepared.infer([shape]).steps.values()] == left_to_run


def test_a_shape_that_depends_on_values_is_refused():
    g = Net()
    sizes = g.input("sizes", (4,), **INT32)
    with pytest.raises(bittrue.Unsupported, match="'sizes' must follow from constants"):
        bittrue.load(g.model(g.op("Transpose", g.x, sizes)))
