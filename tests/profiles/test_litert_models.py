"""Public models against the real LiteRT's reference kernels, in every tensor. Floats too."""

from functools import cache

import pytest

import bittrue
from support.case import assert_same
from support.models.file_objects import packed, unpacked
from support.oracles import litert
from support.public_models import (
    TFLITE_MODELS,
    litert_bytes,
    model_bytes,
    random_input,
    recorded_input,
)

# To save time, the others get fewer inputs and only this CPU's best instruction set.
ON_EVERY_ENGINE, OTHERS = TFLITE_MODELS[:8], TFLITE_MODELS[8:]


def traces(name, spec, count):
    inputs = [
        make(spec, number) for make in (random_input, recorded_input) for number in range(count)
    ]
    return [(each, litert.trace(litert_bytes(name), {spec.name: each})) for each in inputs]


remembered_traces = cache(traces)


def assert_tensors(actual, expected):
    for tensor, values in actual.items():
        assert_same(values, expected[tensor], tensor)


def with_outputs(content, choose):
    """The same file, whose outputs are the tensors that `choose` takes from its graph."""
    model = unpacked(content)
    model.subgraphs[0].outputs, model.signatureDefs = choose(model.subgraphs[0]), None
    return packed(model)


@pytest.mark.parametrize("name", ON_EVERY_ENGINE)
def test_every_tensor(name, backend):
    model = bittrue.load(model_bytes(name), backend=backend)
    assert model.backend == backend
    (spec,) = model.inputs
    for values, expected in remembered_traces(name, spec, 2):
        traced = model.trace({spec.name: values})
        assert traced.keys() == expected.keys()
        assert_tensors(traced, expected)
        assert_tensors(model.run({spec.name: values}), expected)


@pytest.mark.parametrize("name", OTHERS)
def test_every_tensor_of_the_other_models(name):
    reference, auto = (bittrue.load(model_bytes(name), backend=b) for b in ("reference", "auto"))
    (spec,) = auto.inputs
    for values, expected in traces(name, spec, 1):
        for model in (reference, auto):
            traced = model.trace({spec.name: values})
            assert len(traced) == len(expected) + len(model.states)
            assert_tensors(expected, traced)
        assert_tensors(auto.run({spec.name: values}), expected)


@pytest.mark.parametrize("name", ["dtln_lstm_int8", "mnist_lstm_int8"])
def test_states_over_several_runs(name):
    def with_variables(graph):
        return [*graph.outputs, *(n for n, each in enumerate(graph.tensors) if each.isVariable)]

    model, states = bittrue.load(model_bytes(name)), {}
    (spec,) = model.inputs
    feeds = [
        {spec.name: make(spec, n)} for n in range(3) for make in (random_input, recorded_input)
    ]
    in_turn = litert.run_in_turn(with_outputs(model_bytes(name), with_variables), feeds)
    for each, expected in zip(feeds, in_turn, strict=True):
        results = model.run(each | states, states=True)
        assert results.keys() == expected.keys()
        assert_tensors(results, expected)
        states = {state.name: results[state.name] for state in model.states}
    assert states


@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_the_person_detector_that_litert_refuses_equals_tflite_micro(backend):
    # Imported here, since it skips the test without the package.
    from support.oracles import tflite_micro

    content = model_bytes("person_detect_int8")
    exposed = with_outputs(content, lambda graph: [node.outputs[0] for node in graph.operators])
    model = bittrue.load(content, profile="tflite-micro", backend=backend)
    (spec,) = model.inputs
    for values in (make(spec, n) for make in (random_input, recorded_input) for n in range(2)):
        feeds = {spec.name: values}
        traced = list(model.trace(feeds).values())
        assert_same(traced, tflite_micro.run(exposed, [values], len(traced)))
        assert_same(list(model.run(feeds).values()), tflite_micro.run(content, [values]))
    with pytest.raises(ValueError, match="quantized_dimension must be in range"):
        litert.run(content, feeds)
