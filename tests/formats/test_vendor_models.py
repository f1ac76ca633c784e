"""Public .mnn, .ms and .circle files, against their runtimes' answers and inner tensors."""

import struct
from functools import cache

import numpy as np
import pytest

import bittrue
from bittrue.formats.flatbuffer import TEXT, UNION, Access
from support.case import assert_close, assert_same
from support.models.vendor_files import with_every_tensor_an_output
from support.oracles import onert, vendors
from support.public_models import shared

# For each float32 output, as a share of its largest magnitude. The others must be exact.
TOLERANCES = {
    "mnn_ultraface_slim_admm": {"scores": 1e-6},
    # These answers are those of MNN 3.0.0, whose exponential is coarser.
    "mnn_ultraface_rfb_kl": {"scores": 5e-5},
    "mnn_mobilenet_v2_quantinfo": {},
    "mnn_mobilenet_v2_pruned_convint8": {},
    "mnn_face_detector_w8": {"regressors": 1e-5, "classificators": 1e-5},
    "ms_resnet8_int8": {},
    "ms_vww_int8": {},
    "ms_ad_int8": {},
    "ms_kws_int8_float_io": {},
    "ms_lenet_float": {
        "Default/network-WithLossCell/_backbone-LeNet5/fc3-Dense/BiasAdd-op121": 1e-5
    },
    # The runtime's Rsqrt is the CPU's 12-bit estimate.
    "ms_headpose_float": {"output_node_0": 1e-3},
    "ms_resnet8_weights_fse": {"Identity": 1e-5},
    "circle_conv_pool_float": {"Identity": 1e-5},
    "circle_tico_conv_uint8": {},
}


def content_of(name):
    return shared(f"vendor-models/{name}/model.{name.split('_')[0]}").read_bytes()


def cases_of(name, file):
    with np.load(shared(f"vendor-models/{name}/{file}.npz")) as arrays:
        return [{key: values[case] for key, values in arrays.items()} for case in range(2)]


@cache
def loaded(name, backend):
    profile = "mindspore-x86" if name == "ms_resnet8_int8" else None
    return bittrue.load(content_of(name), profile, backend, threads=1)


@pytest.mark.parametrize("name", TOLERANCES)
def test_the_runtimes_answer(name):
    is_int8 = any(mark in name for mark in ("int8", "ultraface", "quantinfo"))
    model = loaded(name, "native" if is_int8 else "auto")
    for inputs, expected in zip(cases_of(name, "inputs"), cases_of(name, "expected"), strict=True):
        outputs = model.run(inputs)
        assert outputs.keys() == expected.keys()
        for key, values in expected.items():
            assert_close(outputs[key], values, TOLERANCES[name].get(key, 0), key)


@pytest.mark.parametrize(
    ("name", "runtime", "count"),
    [
        ("mnn_ultraface_slim_admm", vendors.MNN, 43),
        ("mnn_ultraface_rfb_kl", vendors.OLD_MNN, 56),
        ("mnn_mobilenet_v2_quantinfo", vendors.MNN, 54),
        ("mnn_mobilenet_v2_pruned_convint8", vendors.MNN, 65),
    ],
)
def test_every_int8_image_inside_equals_mnns(name, runtime, count):
    content, inputs = content_of(name), cases_of(name, "inputs")[1]
    fields = {"ops": (3, [{"name": (3, TEXT), "outputs": (4, ["i4"])}]), "names": (7, [TEXT])}
    net = Access(content).root(fields)
    tensor_of = {f"kernel:{op.name}": net.names[op.outputs[0]] for op in net.ops}
    (theirs,), ours = (
        vendors.run(runtime, [(content, inputs)]),
        loaded(name, "reference").trace(inputs),
    )
    shown = theirs.keys() & tensor_of.keys()
    assert len(shown) == count
    for kernel in shown:
        assert_same(ours[tensor_of[kernel]], theirs[kernel], kernel)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("ms_resnet8_int8", 16),
        ("ms_vww_int8", 31),
        ("ms_ad_int8", 10),
        ("ms_kws_int8_float_io", 15),
    ],
)
def test_every_tensor_inside_equals_mindspores(name, count):
    content, cases = with_every_tensor_an_output(content_of(name)), cases_of(name, "inputs")
    # Smaller inputs, so that the keyword model's softmax does not saturate.
    cases.append({key: (values / 16).astype(values.dtype) for key, values in cases[0].items()})
    answers = vendors.run(vendors.MINDSPORE, [(content, each) for each in cases])
    for inputs, theirs in zip(cases, answers, strict=True):
        ours = loaded(name, "reference").trace(inputs)
        assert len(theirs) == len(ours) == count
        for key, values in theirs.items():
            assert_same(ours[key], values, key)


def test_every_tensor_inside_equals_onerts():
    name = "circle_tico_conv_uint8"
    content = content_of(name)
    lists = {"tensors": (0, [{"name": (3, TEXT)}]), "ops": (3, [{"outputs": (2, ["i4"])}])}
    places = {"outputs_at": (2, UNION), "ops_at": (3, UNION)}
    (graph,) = Access(content).root({"graphs": (2, [lists | places])}).graphs
    assert len(graph.ops) == 6
    for inputs in cases_of(name, "inputs"):
        ours = loaded(name, "native").trace(inputs)
        for count, op in enumerate(graph.ops, 1):
            # The graph ends at this node. With the later ones left in, onert gives other values.
            cut, key = bytearray(content), graph.tensors[op.outputs[0]].name
            struct.pack_into("<I", cut, graph.ops_at, count)
            struct.pack_into("<i", cut, graph.outputs_at + 4, op.outputs[0])
            assert_same(ours[key], onert.run(bytes(cut), list(inputs.values()))[0], key)
