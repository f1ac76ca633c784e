"""Samsung ONE's .circle files."""

from importlib import import_module

import flatbuffers
import numpy as np
import onnx
import pytest
from circle_schema.v0_10 import circle
from onnx.reference import ReferenceEvaluator

import bittrue
from bittrue import Unsupported
from bittrue.formats import read_model
from bittrue.formats.tflite.writer import write_tflite
from support.case import (
    Case,
    assert_close,
    assert_every_engine_gives,
    assert_informative,
    assert_same,
    spec,
    tensor,
)
from support.models.graphs import weighing_model
from support.models.model_parts import leading_part
from support.oracles import onert
from support.public_models import random_input


def as_circle(content):
    return write_tflite(read_model(content)[0], circle=True)


def codes_of(enumeration):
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
    (source,), results = model.inputs, []
    for seed in range(2):
        values = random_input(source, seed)
        results.append(model.run({source.name: values})[output])
        assert_same(results[-1], onert.run(content, [values])[0])
    assert_informative(np.concatenate(results))


def test_a_file_from_the_formats_own_builder():
    assert bittrue.load(rebuilt()).run({"features": [[1, 2]]})["y"].tolist() == [[11]]


@pytest.mark.parametrize(("old", "new"), [(-3, 0), (-3, -3), (0, -3), (127, -3)])
def test_circles_own_operators_are_refused_by_name(old, new):
    assert codes_of("BuiltinOperator").BCQ_FULLY_CONNECTED == -3

    def change(model):
        vars(model.operatorCodes[0]).update(deprecatedBuiltinCode=old, builtinCode=new)

    with pytest.raises(Unsupported, match="BCQ_FULLY_CONNECTED: no such operator"):
        bittrue.load(rebuilt(change))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("type", codes_of("TensorType").UINT4, "tensors of type UINT4"),
        ("type", codes_of("TensorType").GGML_Q4_0, "tensors of type GGML_Q4_0"),
        ("compressionType", codes_of("CompressionType").HUFFMAN, "compressed tensors"),
    ],
)
def test_circles_own_tensors_are_refused(field, value, message):
    with pytest.raises(Unsupported, match=message):
        bittrue.load(rebuilt(lambda model: setattr(model.subgraphs[0].tensors[1], field, value)))


def test_an_old_file_with_channels_first():
    old = import_module("circle_schema.v0_4.circle.Model").ModelT.InitFromPackedBuf(rebuilt())
    old.subgraphs[0].dataFormat = codes_of("DataFormat").CHANNELS_FIRST
    builder = flatbuffers.Builder()
    builder.Finish(old.Pack(builder), b"CIR0")
    with pytest.raises(Unsupported, match="CHANNELS_FIRST"):
        bittrue.load(bytes(builder.Output()))


def with_channel_zero_points(op):
    rng, axis = np.random.default_rng(1), 3 * (op == "DepthwiseConv2D")
    shapes = {"Conv2D": (5, 3, 3, 5), "DepthwiseConv2D": (1, 3, 3, 5), "FullyConnected": (5, 5)}
    scales, zero_points = rng.uniform(0.01, 0.02, 5), rng.integers(90, 170, 5)
    inputs = [
        tensor(rng.integers(0, 256, (1, 7, 7, 5)), 0.05, 120, "uint8"),
        tensor(rng.integers(0, 256, shapes[op]), scales, zero_points, "uint8", axis),
        tensor(rng.integers(-999, 999, 5), scales * 0.05, 0, "int32", 0),
    ]
    return Case(op, inputs, spec(0.6, 131, "uint8"))


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D"])
def test_a_zero_point_per_channel_equals_onert(op):
    case = with_channel_zero_points(op)
    expected = onert.run(as_circle(case.model("one")), list(case.feeds.values()))[0]
    assert_informative(expected)
    assert_every_engine_gives(case, expected, "one")


def test_a_fully_connected_layer_has_each_channels_zero_point():
    """onert's own is wrong here, so the oracle is its convolution of one tap."""
    case = with_channel_zero_points("FullyConnected")
    values, weights, bias = case.inputs
    filters = bittrue.Tensor(weights.data.reshape(5, 1, 1, 5), weights.quantization)
    expected = onert.run_case(case.but(op="Conv2D", inputs=[values, filters, bias]))
    assert_every_engine_gives(case, expected.reshape(-1, 5), "one")


def own_operator(name, table, options, inputs, output_shape):
    """A model of one of circle's operators. The first input is fed, and None is omitted."""

    def made(kind, **fields):
        result = getattr(import_module(f"{circle.__name__}.{kind}"), f"{kind}T")()
        vars(result).update(fields)
        return result

    arrays = [np.float32(0 if each is None else each) for each in inputs]
    data = [None, *(np.frombuffer(each.tobytes(), np.uint8) for each in arrays[1:]), None]
    shapes = [*(each.shape for each in arrays), output_shape]
    node = made(
        "Operator",
        inputs=[-1 if each is None else n for n, each in enumerate(inputs)],
        outputs=[len(inputs)],
        builtinOptionsType=getattr(codes_of("BuiltinOptions"), table),
        builtinOptions=made(table, **options),
    )
    tensors = [made("Tensor", shape=list(x), buffer=n, name=f"t{n}") for n, x in enumerate(shapes)]
    code = getattr(codes_of("BuiltinOperator"), name)

    def change(model):
        model.operatorCodes = [made("OperatorCode", deprecatedBuiltinCode=code, builtinCode=code)]
        model.buffers, model.signatureDefs = [made("Buffer", data=each) for each in data], None
        model.subgraphs = [
            made("SubGraph", tensors=tensors, inputs=[0], outputs=[len(inputs)], operators=[node])
        ]

    return rebuilt(change)


def run_own(name, table, options, inputs, output_shape):
    content = own_operator(name, table, options, inputs, output_shape)
    (result,) = bittrue.load(content).run({"t0": np.float32(inputs[0])}).values()
    return result


@pytest.mark.parametrize("shape", [(2, 3, 4, 16), (2, 5, 16)])
def test_rms_norm_equals_onert(shape):
    rng = np.random.default_rng(0)
    inputs = [np.float32(rng.normal(size=each)) for each in (shape, 16)]
    arguments = "RMS_NORM", "RmsNormOptions", {"epsilon": 0.25}, inputs, shape
    assert_close(run_own(*arguments), onert.run(own_operator(*arguments), inputs[:1])[0], 1e-5)


def test_instance_norm_by_hand():
    # The channels have means 2 and 10, and with epsilon deviations 2 and 4.
    image, options = (
        [[[[1, 10 - 13**0.5], [3, 10 + 13**0.5]]]],
        {"epsilon": 3, "fusedActivationFunction": 1},
    )
    result = run_own(
        "INSTANCE_NORM", "InstanceNormOptions", options, [image, [4, 4], [1, 5]], (1, 1, 2, 2)
    )
    assert_close(result.ravel(), np.float32([0, 5 - 13**0.5, 3, 5 + 13**0.5]), 1e-6)


@pytest.mark.parametrize("has_biases", [True, False])
def test_gru_equals_that_of_onnx(has_biases):
    """ONNX's has the same order of gates, and with `linear_before_reset` the same cell."""
    rng = np.random.default_rng(0)
    x, w, r, b, h = (
        np.float32(rng.normal(size=s)) for s in ((6, 1, 3), (12, 3), (12, 4), (2, 12), (1, 1, 4))
    )
    feeds = {"x": x, "w": w[None], "r": r[None], "b": b.reshape(1, -1) * has_biases, "h": h}
    node = onnx.helper.make_node(
        "GRU", [*"xwrb", "", "h"], ["all", "last"], hidden_size=4, linear_before_reset=1
    )
    expected = ReferenceEvaluator(node).run(None, feeds)[1]
    first, second = b if has_biases else (None, None)
    assert_close(
        run_own("GRU", "GRUOptions", {}, [x, w, first, r, second, h], h.shape), expected, 1e-5
    )
    with pytest.raises(Unsupported, match="GRU: return_sequences"):
        run_own(
            "GRU", "GRUOptions", {"returnSequences": True}, [x, w, first, r, second, h], h.shape
        )
