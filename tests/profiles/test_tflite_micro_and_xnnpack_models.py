"""Public models against the real TFLite Micro and LiteRT's default interpreter, in every tensor.

A softmax saturates and hides errors, so each model is also rewritten with all tensors as outputs.
"""

from dataclasses import replace
from functools import cache

import pytest

import bittrue
from bittrue.formats.tflite.reader import read_tflite
from bittrue.formats.tflite.writer import write_tflite
from support.case import assert_same
from support.oracles import litert
from support.public_models import model_bytes, random_input, recorded_input

PROFILES = ("tflite-micro", "xnnpack")
MLPERF_TINY = ("mlperf_ad_int8", "mlperf_kws_int8", "mlperf_resnet8_int8", "mlperf_vww_int8")
OTHERS = (
    "har_cnn_int8",
    "mlperf_ad_float_io",
    "mobilenet_v2_224_int8",
    "mobilenet_v2_224_torch_int8",
)


@cache
def exposed(name):
    graph = read_tflite(model_bytes(name))
    computed = tuple(index for node in graph.nodes for index in node.outputs)
    return write_tflite(replace(graph, outputs=computed, output_aliases={}))


def real_runtime(profile, content, feeds):
    if profile == "xnnpack":
        return litert.run(content, feeds, litert.DEFAULT)
    # Imported here, since it skips the test without the package.
    from support.oracles import tflite_micro

    graph = read_tflite(content)
    names = [graph.tensors[index].name for index in graph.outputs]
    return dict(zip(names, tflite_micro.run(content, feeds.values(), len(names)), strict=True))


def check(name, profile, backend, makers):
    model = bittrue.load(model_bytes(name), profile=profile, backend=backend)
    assert model.backend == backend
    (spec,) = model.inputs
    for number, make in enumerate(makers):
        feeds = {spec.name: make(spec, number)}
        for ours, content in ((model.run, model_bytes(name)), (model.trace, exposed(name))):
            actual, expected = ours(feeds), real_runtime(profile, content, feeds)
            assert actual.keys() == expected.keys()
            for tensor in expected:
                assert_same(actual[tensor], expected[tensor], tensor)


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("name", MLPERF_TINY)
@pytest.mark.parametrize("profile", PROFILES)
def test_mlperf_tiny(profile, name, backend):
    check(name, profile, backend, [random_input, recorded_input] * 2)


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize("profile", PROFILES)
def test_other_models(profile, name):
    check(name, profile, "reference", [recorded_input])


def test_a_uint8_model_under_xnnpack():
    check("mobilenet_v2_224_uint8", "xnnpack", "reference", [recorded_input])


def test_the_three_tflite_profiles_give_three_results():
    results = set()
    for profile in (*PROFILES, "litert"):
        model = bittrue.load(model_bytes("mlperf_kws_int8"), profile=profile, backend="reference")
        (spec,) = model.inputs
        traces = [model.trace({spec.name: random_input(spec, seed)}) for seed in range(20)]
        results.add(b"".join(each.tobytes() for trace in traces for each in trace.values()))
    assert len(results) == 3
