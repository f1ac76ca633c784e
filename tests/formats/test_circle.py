"""Samsung ONE's .circle files."""

from importlib import import_module

import flatbuffers
import numpy as np
import pytest
from circle_schema.v0_10 import circle

import bittrue
from bittrue import Unsupported
from bittrue.formats import read_model
from bittrue.formats.tflite.writer import write_tflite
from support.case import assert_informative, assert_same
from support.models.graphs import weighing_model
from support.models.model_parts import leading_part
from support.oracles import onert
from support.public_models import random_input


def as_circle(content):
    return write_tflite(read_model(content)[0], circle=True)


def quantized_of(enumeration):
    return getattr(import_module(f"{circle.__name__}.{enumeration}"), enumeration)


def rebuilt(change=lambda _model: None):
    """The weighing model as the format's own package writes it, after a change."""
    model = import_module(f"{circle.__name__}.Model").ModelT.InitFromPackedBuf(weighing_model())
    model.version = 0
    change(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"CIR0")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    ("name", "until"), [("mlperf_resnet8_int8", -2), ("mobilenet_v2_224_uint8", -1)]
)
def test_equals_onert(name, until):
    content, output = leading_part(name, until)
    content = as_circle(content)
    model = bittrue.load(content, backend="reference")
    assert model.profile == "one,litert"
    (spec,), results = model.inputs, []
    for seed in range(2):
        values = random_input(spec, seed)
        results.append(model.run({spec.name: values})[output])
        assert_same(results[-1], onert.run(content, [values])[0])
    assert_informative(np.concatenate(results))


def test_a_file_from_the_formats_own_builder():
    assert bittrue.load(rebuilt()).run({"features": [[1, 2]]})["y"].tolist() == [[11]]


@pytest.mark.parametrize(("old", "new"), [(-2, 0), (-2, -2), (0, -2), (127, -2)])
def test_circles_own_operators_are_refused_by_name(old, new):
    assert quantized_of("BuiltinOperator").INSTANCE_NORM == -2

    def change(model):
        vars(model.operatorCodes[0]).update(deprecatedBuiltinCode=old, builtinCode=new)

    with pytest.raises(Unsupported, match="INSTANCE_NORM: no such operator"):
        bittrue.load(rebuilt(change))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("type", quantized_of("TensorType").UINT4, "tensors of type UINT4"),
        ("type", quantized_of("TensorType").GGML_Q4_0, "tensors of type GGML_Q4_0"),
        ("compressionType", quantized_of("CompressionType").HUFFMAN, "compressed tensors"),
    ],
)
def test_circles_own_tensors_are_refused(field, value, message):
    with pytest.raises(Unsupported, match=message):
        bittrue.load(rebuilt(lambda model: setattr(model.subgraphs[0].tensors[1], field, value)))


def test_an_old_file_with_channels_first():
    old = import_module("circle_schema.v0_4.circle.Model").ModelT.InitFromPackedBuf(rebuilt())
    old.subgraphs[0].dataFormat = quantized_of("DataFormat").CHANNELS_FIRST
    builder = flatbuffers.Builder()
    builder.Finish(old.Pack(builder), b"CIR0")
    with pytest.raises(Unsupported, match="CHANNELS_FIRST"):
        bittrue.load(bytes(builder.Output()))
