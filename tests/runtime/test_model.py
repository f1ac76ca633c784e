"""The Python interface of a model: inputs, batches, tracing, resizing and threads."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bittrue
from bittrue import Quantization
from bittrue.native.program import Program
from bittrue.runtime.planning.plan import SizedPlan
from support.case import assert_same
from support.models.graphs import GraphBuilder, pair_model, weighing_model
from support.oracles import litert


def int8(values):
    return np.array(values, np.int8)


def rescaling_chain():
    """Two convolutions that each divide by four, and a sum of both results."""
    g = GraphBuilder()
    shape, scale = (1, 1, 6, 1), 1
    tensors = [g.input("x", shape)]
    for name in ("first", "second"):
        bias = g.constant([0], "int32", Quantization(scale))
        scale *= 4
        operands = [tensors[-1], g.constant([[[[1]]]]), bias]
        tensors.append(g.node("Conv2D", operands, name, shape, quantization=Quantization(scale)))
    return g.model(g.node("Add", tensors[1:], "y", shape, quantization=Quantization(4)))


def test_a_model_describes_itself(tmp_path):
    (tmp_path / "m.tflite").write_bytes(pair_model())
    for source in (tmp_path / "m.tflite", str(tmp_path / "m.tflite"), bytearray(pair_model())):
        model = bittrue.load(source)
        assert [each.name for each in model.inputs + model.outputs] == ["a", "b", "total", "gap"]
    first = model.inputs[0]
    assert (first.dtype, first.shape, first.shape_signature) == ("int8", (1, 2, 2), (-1, 2, 2))
    assert first.quantization == Quantization(0.5, 1)
    assert (model.profile, model.backend) == ("litert", "native")


@pytest.mark.parametrize(
    "inputs",
    [
        {"x": int8([[1, 2], [3, 4]])},
        {"features": [[1, 2], [3.0, 4]]},
        {"x": int8([[1, 3], [2, 4]]).T},
        {"x": int8([[1, 0, 2], [3, 0, 4]])[:, ::2]},
    ],
)
def test_inputs_as_callers_hold_them(inputs, backend):
    outputs = bittrue.load(weighing_model(), backend=backend).run(inputs)
    assert_same(outputs["y"], int8([[11], [25]]))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "missing input 'x'"),
        ({"z": int8([[1, 2]])}, "unknown input 'z'; the model has 'x'"),
        ({"x": int8([[1, 2]]), "features": int8([[1, 2]])}, "twice"),
        ({"x": np.float32([[1, 2]])}, "float32; the model takes int8"),
        ({"x": [[1, 300]]}, "holds 300"),
        ({"x": [[1, 1.5]]}, "holds 1.5"),
        ({"x": [[1], [2, 3]]}, "do not form an array"),
        ({"x": int8([1, 2])}, r"shape \[2\]; the model takes \[-1, 2\]"),
        (int8([[1, 2]]), "by name"),
    ],
)
def test_wrong_inputs(inputs, message):
    with pytest.raises(bittrue.InvalidInput, match=message):
        bittrue.load(weighing_model(), backend="reference").run(inputs)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"source": "missing.tflite"}, bittrue.InvalidModel, "missing.tflite.*No such file"),
        ({"source": 3}, bittrue.InvalidInput, "path or bytes"),
        ({"profile": "tpu"}, bittrue.InvalidInput, "'tpu'.*litert"),
        ({"profile": ""}, bittrue.InvalidInput, "must be a name"),
        ({"profile": "neurun"}, bittrue.Unsupported, "FullyConnected.*these do: .*litert"),
        ({"profile": "armnn", "backend": "native"}, bittrue.Unsupported, "no native kernel"),
        ({"backend": "gpu"}, bittrue.InvalidInput, "'gpu'"),
        ({"threads": 0}, bittrue.InvalidInput, "threads is 0"),
    ],
)
def test_wrong_options(options, error, message):
    with pytest.raises(error, match=message):
        bittrue.load(**{"source": weighing_model(), **options})


def test_inputs_share_one_batch_size():
    with pytest.raises(bittrue.InvalidInput, match="'a' has 2, 'b' has 1"):
        bittrue.load(pair_model()).run(
            {"a": np.ones((2, 2, 2), "i1"), "b": np.ones((1, 2, 2), "i1")}
        )


@pytest.mark.parametrize("profile", ["litert", "Conv2D=armnn,litert"])
def test_tracing_changes_nothing(profile):
    """The second profile mixes reference and native nodes."""
    model = bittrue.load(rescaling_chain(), profile)
    inputs = {"x": int8([1, 2, 5, -6, 22, -90]).reshape(1, 1, 6, 1)}
    traced = model.trace(inputs)
    first = {"litert": [1, 1, 2, -2, 6, -23]}.get(profile, [0, 1, 1, -2, 6, -23])
    assert (list(traced), traced["first"].ravel().tolist()) == (["first", "second", "y"], first)
    assert_same(traced["y"], traced["first"] + 4 * traced["second"])
    assert_same(model.run({"x": inputs["x"].repeat(3, 0)})["y"], traced["y"].repeat(3, 0))
    with pytest.raises(bittrue.InvalidInput, match="one sample"):
        model.trace({"x": inputs["x"].repeat(2, 0)})


def test_native_nodes_and_a_small_batch_are_one_foreign_call(monkeypatch):
    model, calls, run = bittrue.load(rescaling_chain()), [], Program.run
    monkeypatch.setattr(Program, "run", lambda *args: calls.append(args[2]) or run(*args))
    model._executor._plan.seconds_per_sample = 1e-6
    model.run({"x": np.ones((5, 1, 6, 1), np.int8)})
    assert calls == [5]


@pytest.mark.parametrize("width", [6, 30_000], ids=["copied", "in place"])
def test_a_plain_sample_takes_a_short_way_that_checks_as_much(width):
    g = GraphBuilder()
    x, _ = g.input("x", (2, width)), g.input("unread", (1,))
    model = bittrue.load(g.model(g.node("Add", [x, x], "y", (2, width))))
    values = np.resize(np.arange(-50, 50, dtype=np.int8), (2, width))
    plain = {"x": values, "unread": int8([0])}
    first, second = (model._executor._fast_path(plain | {"x": each}) for each in (values, -values))
    assert_same([first["y"], second["y"]], [2 * values, -2 * values])
    for other in (np.asfortranarray(values), values.tolist(), np.ma.array(values)):
        assert_same(model.run(plain | {"x": other})["y"], 2 * values)
    for wrong, words in [
        ({"x": values.view(np.uint8)}, "datatype uint8"),
        ({"x": values[:1]}, "has shape"),
        ({"unread": int8([0, 0])}, "has shape"),
        ({"z": values}, "unknown input"),
    ]:
        with pytest.raises(bittrue.InvalidInput, match=words):
            model.run(plain | wrong)


def test_outputs_are_the_callers_own(backend):
    g = GraphBuilder()
    x, constant = g.input("x", (2,)), g.constant([5, 6])
    total = g.node("Add", [x, constant], "total", (2,))
    model = bittrue.load(
        g.model(x, constant, total, g.node("Mul", [total, x], "y", (2,))), backend=backend
    )
    values = int8([1, 2])
    for _ in range(2):
        outputs = model.run({"x": values})
        assert [each.tolist() for each in outputs.values()] == [[1, 2], [5, 6], [6, 8], [6, 16]]
        for each in outputs.values():
            each[...] = 0


def test_free_sizes_resize_and_the_cache_of_plans_is_bounded(backend):
    g = GraphBuilder()
    x = g.input("x", (1, 1, 1, 2), signature=(-1, -1, -1, 2))
    content = g.model(g.node("Mean", [x, g.indexes([1, 2])], "y", (1, 2), signature=(-1, 2)))
    model, rng = bittrue.load(content, backend=backend), np.random.default_rng(0)
    for size in range(1, 140):
        inputs = {"x": rng.integers(-128, 128, (3, size, 2, 2), np.int8)}
        assert_same(model.run(inputs)["y"], litert.run(content, inputs)["y"])
    plans = model._executor.plans
    assert len(plans._sized) + len(plans._by_reference) == (8 if backend == "reference" else 128)


@pytest.mark.parametrize("op", ["Mean", "Softmax"])
def test_a_free_batch_whose_samples_meet_runs_whole(op):
    g = GraphBuilder()
    x = g.input("x", (1,), signature=(-1,), quantization=Quantization(0.1))
    if op == "Mean":
        y = g.node(op, [x, g.indexes([0])], "y", (1,), {"keep_dims": True})
    else:
        y = g.node(op, [x], "y", (1,), quantization=Quantization(1 / 256, -128))
    inputs = {"x": int8([10, 20, 60])}
    assert_same(bittrue.load(g.model(y)).run(inputs)["y"], litert.run(g.model(y), inputs)["y"])


def test_a_graph_that_computes_with_its_batch_size_runs_whole():
    g, plain = GraphBuilder(), {"dtype": "int32", "quantization": None}
    x = g.input("x", (1,), signature=(-1,), **plain)
    size = g.node("Shape", [x], "size", (1,), {"out_type": "INT32"}, **plain)
    model = bittrue.load(g.model(g.node("Add", [x, size], "y", (1,), **plain)))
    assert model.run({"x": [0, 10, 20]})["y"].tolist() == [3, 13, 23]


def test_folding_cannot_make_a_small_file_huge():
    g = GraphBuilder()
    y = g.indexes([1, 2])
    for number in range(7):
        y = g.node("Concatenation", [y] * 10, f"y{number}", (1,), dtype="int32", quantization=None)
    constants = bittrue.load(g.model(y), backend="reference")._executor.prepared.stored.constants
    assert sum(each.size for each in constants.values()) < 10_000


def test_a_constant_index_out_of_range_is_the_models_fault():
    g = GraphBuilder()
    y = g.node("Gather", [g.input("x", (3,)), g.indexes([7])], "y", (1,))
    with pytest.raises(bittrue.InvalidModel, match="7"):
        bittrue.load(g.model(y))


def test_a_batch_is_spread_over_the_workers(monkeypatch):
    model, both, run = (
        bittrue.load(weighing_model(), threads=2),
        threading.Barrier(2),
        SizedPlan.run,
    )
    monkeypatch.setattr(SizedPlan, "run", lambda *args: (both.wait(60), run(*args)))
    assert model.run({"x": int8([[1, 2], [3, 4]])})["y"].tolist() == [[11], [25]]


def test_many_threads_share_one_model(backend):
    model = bittrue.load(rescaling_chain(), backend=backend, threads=3)
    batches = np.random.default_rng(0).integers(-128, 128, (16, 200, 1, 6, 1), np.int8)
    expected = litert.run(rescaling_chain(), {"x": batches.reshape(-1, 1, 6, 1)})["y"]
    with ThreadPoolExecutor(16) as callers:
        results = list(callers.map(lambda batch: model.run({"x": batch})["y"], batches))
    assert_same(np.concatenate(results), expected)


def test_models_in_reference_cycles_are_freed_safely():
    for weight in range(4):
        cycle = [bittrue.load(weighing_model((weight, 1)))]
        cycle.append(cycle)
        assert cycle[0].run({"x": [[1, 2]]})["y"] == weight + 2
        del cycle
        gc.collect()
