"""Operands that give a shape, and that the model is fed."""

from dataclasses import replace

import numpy as np
import pytest

import bittrue
from bittrue import InvalidInput, Tensor, TensorSpec
from bittrue.formats.tflite.writer import write_tflite
from ops.test_soft_suppression import suppression
from support.case import Case, assert_informative, assert_same, indexes, spec, tensor
from support.harness.server import serving
from support.models.graphs import write_repository
from support.oracles import litert

RNG = np.random.default_rng(0)
IMAGE = tensor(RNG.integers(-99, 99, (1, 3, 4, 2)))
UPSAMPLING = Case(
    "TransposeConv",
    [indexes([1, 6, 8, 5]), tensor(RNG.integers(-99, 99, (5, 3, 3, 2))), IMAGE],
    spec(200),
    {"strides": (2, 2), "padding": "SAME"},
    (0, 2),
)


def fed(op, operand, *more):
    return Case(op, [IMAGE, indexes(operand), *map(indexes, more)], spec(), {}, (0, 1 + len(more)))


CASES = {
    "TransposeConv": (UPSAMPLING, [1, 5, 7, 5]),
    "suppression": (replace(suppression(2, 0.3, 9), varying=(0, 1, 2)), 4),
    "Reshape": (fed("Reshape", [6, 4]), [2, 12]),
    "Tile": (fed("Tile", [1, 2, 1, 1]), [2, 1, 3, 1]),
    "Pad": (fed("Pad", [[0, 0], [1, 2], [0, 0], [0, 0]]), [[0, 1], [0, 0], [3, 1], [0, 0]]),
    "Slice": (fed("Slice", [0, 1, 1, 0], [1, 2, 2, 2]), [1, 2, 2, 2]),
    "BroadcastTo": (fed("BroadcastTo", [2, 3, 4, 2]), [5, 3, 4, 2]),
    "ResizeBilinear": (fed("ResizeBilinear", [5, 6]), [2, 8]),
    "TopKV2": (fed("TopKV2", 2).but(output=[spec(), TensorSpec("int32")]), 1),
    "Fill": (Case("Fill", [indexes([2, 3]), Tensor(np.float32(7))], TensorSpec("float32")), [4, 1]),
}


@pytest.mark.parametrize("backend", ["reference", pytest.param("auto", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_equals_litert(name, backend, caplog):
    case, other = CASES[name]
    content = case.model()
    model = bittrue.load(content, backend=backend)
    (shape,) = (key for key, values in case.feeds.items() if values.dtype == np.int32)
    for feeds in (case.feeds, case.feeds | {shape: np.int32(other)}):
        assert_same(list(model.run(feeds).values()), list(litert.run(content, feeds).values()))
    assert not caplog.records


@pytest.mark.parametrize(
    ("change", "message"),
    [({"inputs": (1,)}, "read before any node writes"), ({"outputs": ()}, "must follow from")],
)
def test_wrong_wiring(change, message):
    graph = CASES["Reshape"][0].graph()
    with pytest.raises(bittrue.Error, match=message):
        bittrue.load(write_tflite(replace(graph, **change)))


@pytest.mark.slow
def test_a_shape_that_does_not_fit():
    assert_informative(UPSAMPLING.run())
    model = bittrue.load(UPSAMPLING.model())
    for shape in ([1, 9, 8, 5], [1, -6, 8, 5], [1, 2**30, 2**30, 5]):
        with pytest.raises((InvalidInput, bittrue.LimitExceeded), match="output"):
            model.run(UPSAMPLING.feeds | {"input0": np.int32(shape)})


@pytest.mark.slow
def test_verifying_a_devices_result(tmp_path):
    def listed(name, values):
        datatype, data = values.dtype.name.upper(), values.ravel().tolist()
        return {"name": name, "datatype": datatype, "shape": values.shape, "data": data}

    inputs, right = (
        [listed(*each) for each in UPSAMPLING.feeds.items()],
        litert.run_case(UPSAMPLING),
    )
    with serving(write_repository(tmp_path, {"m.tflite": UPSAMPLING.model()})) as client:
        for values in (right, right // 2):
            body = {"inputs": inputs, "outputs": [listed("output", values)]}
            assert client.post("/v2/models/m/verify", json=body).json()["match"] == (
                values is right
            )
