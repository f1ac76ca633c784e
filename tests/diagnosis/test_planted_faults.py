"""A fault in one layer of a public model is found in that layer, and given its name.

BITTRUE_TEST_THOROUGH=1 tries every fault in every layer of MobileNet, not a sample.
"""

import os
import random
from contextlib import ExitStack
from functools import cache

import pytest

from support import public_models
from support.case import assert_same
from support.harness.diagnosing import Device, answer, fault_names, post, with_status
from support.harness.server import serving
from support.models.file_objects import packed, unpacked
from support.oracles import litert
from support.oracles.faulty_device import FAULTS

RESNET, MOBILENET = "mlperf_resnet8_int8", "mobilenet_v2_224_int8"
IS_THOROUGH = bool(os.environ.get("BITTRUE_TEST_THOROUGH"))


@pytest.fixture(scope="module")
def client_of():
    """Each model is compiled once, for running and for tracing."""
    with ExitStack() as stack:
        yield cache(
            lambda name: stack.enter_context(serving(public_models.shared(f"models/{name}")))
        )


@pytest.fixture(scope="module", params=[RESNET, MOBILENET])
def rig(request, client_of):
    name = request.param
    client = client_of(name)
    specs = client.service.repository.entry(name, None).served.default.inputs.specs
    inputs = {each.name: public_models.recorded_input(each, 0) for each in specs.values()}
    yield name, client, inputs, Device(public_models.model_bytes(name), inputs)


def test_the_device_without_a_fault_is_the_real_litert(rig):
    name, client, inputs, device = rig
    real, dump = litert.trace(public_models.model_bytes(name), inputs), device.dump()
    assert real.keys() == dump.keys()
    for tensor, values in real.items():
        assert_same(dump[tensor], values, tensor)
    verdict = answer(post(client, f"{name}/verify", inputs, real))
    assert verdict["match"] and verdict["first_divergence"] is None
    assert with_status(verdict, "match") == list(range(len(real)))
    assert "litert" in verdict["explained_by"] and "xnnpack" not in verdict["explained_by"]


def plantings(name, device):
    """(layer, fault, its output). A sample has one layer for each kind of fault that it can."""
    layers = list(range(len(device.graph.nodes)))
    if IS_THOROUGH or name == RESNET:
        return ((n, *each) for n in layers for each in device.changes(n, FAULTS).items())
    rng = random.Random(8)
    faults = ("ties_even", "single_rounding", "truncate_down", "wrap, activation lost")
    tries = (
        ((n, *each) for n in rng.sample(layers, 40) for each in device.changes(n, [x]).items())
        for x in (*faults, "pad_with_zero", "first_scale", "saturating_pairs")
    )
    return filter(None, (next(each, None) for each in tries))


def test_the_faulty_layer_and_no_other_is_named(rig):
    name, client, inputs, device = rig
    kinds, layers, count, verdicts = set(), set(), 0, {}
    for layer, fault, output in plantings(name, device):
        if (key := (layer, output.tobytes())) not in verdicts:
            dump = device.dump({layer: output})
            verdicts[key] = answer(post(client, f"{name}/verify", inputs, dump))
        verdict, fault = verdicts[key], fault.partition(",")[0]
        first, context = verdict["first_divergence"], f"{fault} in node {layer}"
        assert with_status(verdict, "faulty") == [layer], context
        assert not with_status(verdict, "undetermined"), context
        assert (first["node"], first["suspects"]) == (layer, [layer]), context
        assert fault in fault_names(first), context
        kinds |= {each["kind"] for each in first["faults"] if each["name"] == fault}
        layers, count = layers | {layer}, count + 1
    print(f"{name}: {count} faults in {len(layers)} layers, of the kinds {sorted(kinds)}")
    assert len(kinds) == 7


@pytest.mark.parametrize("profile", ["xnnpack", "tflite-micro"])
def test_a_real_runtime_is_recognized(client_of, profile):
    """Those runtimes give only the outputs. Micro parts from LiteRT only in FullyConnected."""
    micro = (
        pytest.importorskip("support.oracles.tflite_micro") if profile == "tflite-micro" else None
    )
    differed = 0
    for name in ("mlperf_ad_int8", RESNET) if micro else (RESNET, MOBILENET):
        content = public_models.model_bytes(name)
        client = client_of(name)
        executor = client.service.repository.entry(name, None).served.default
        (source,), (result,) = executor.inputs.specs.values(), executor.outputs.specs
        for number in range(2):
            inputs = {source.name: public_models.recorded_input(source, number)}
            if micro:
                outputs = {result: micro.run(content, inputs.values())[0]}
            else:
                outputs = litert.run(content, inputs, litert.DEFAULT)
            differs = (outputs[result] != litert.run(content, inputs)[result]).any()
            verdict = answer(post(client, f"{name}/verify", inputs, outputs))
            assert verdict["match"] != differs
            assert profile in verdict["explained_by"]
            assert ("litert" in verdict["explained_by"]) != differs
            differed += differs
    assert differed >= 2


@pytest.mark.parametrize(
    ("profile", "name", "op"),
    [("xnnpack", RESNET, "Conv2D"), ("tflite-micro", "mlperf_ad_int8", "FullyConnected")],
)
def test_a_real_runtimes_every_tensor_is_explained(client_of, profile, name, op):
    model = unpacked(public_models.model_bytes(name))
    graph = model.subgraphs[0]
    graph.outputs, model.signatureDefs = [int(each.outputs[0]) for each in graph.operators], None
    client = client_of(name)
    (source,) = client.service.repository.entry(name, None).served.default.inputs.specs.values()
    inputs = {source.name: public_models.recorded_input(source, 1)}
    if profile == "xnnpack":
        dump = litert.run(packed(model), inputs, litert.DEFAULT)
    else:
        micro = pytest.importorskip("support.oracles.tflite_micro")
        names = [graph.tensors[each].name.decode() for each in graph.outputs]
        values = micro.run(packed(model), inputs.values(), len(names))
        dump = dict(zip(names, values, strict=True))
    verdict = answer(post(client, f"{name}/verify", inputs, dump))
    assert profile in verdict["explained_by"] and "litert" not in verdict["explained_by"]
    assert verdict["first_divergence"]["op"] == op
    for index in with_status(verdict, "faulty"):
        assert profile in verdict["nodes"][index]["explained_by"]
