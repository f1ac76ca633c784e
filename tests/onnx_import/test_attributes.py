"""Every attribute is either applied or refused. Older opsets and local functions."""

import numpy as np
import pytest

import bittrue
from support.models.onnx_models import NETWORKS, Net, feeds_for, quantized
from support.oracles import onnxruntime as oracle
from support.oracles.onnxruntime import onnx

f16, f32 = np.float16, np.float32
VALUES = np.random.default_rng(0).normal(0, 2, (2, 6, 25, 8)).astype(f32)


def assert_follows(model, feeds, tolerance=0.0, backend="reference"):
    actual = bittrue.load(model.SerializeToString(), backend=backend).run(feeds)
    for name, expected in oracle.run(model, feeds).items():
        assert len(np.unique(expected)) > 4
        np.testing.assert_allclose(actual[name], expected, 0, tolerance, strict=True)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_an_unknown_attribute_is_refused_on_any_node(form, tmp_path):
    """That includes the nodes that a rewrite absorbs."""
    source = quantized(NETWORKS["classifier"](), tmp_path, form)
    for node in source.graph.node:
        node.attribute.append(onnx.helper.make_attribute("novelty", 1))
        with pytest.raises(bittrue.Unsupported, match="attribute 'novelty' is not supported"):
            bittrue.load(source.SerializeToString(), backend="reference")
        node.attribute.pop()


@pytest.mark.parametrize("backend", ["reference", "auto"])
@pytest.mark.parametrize(
    ("values", "scale", "precision"),
    [(f32, f32, 10), (f16, f16, 0), (f16, f16, 1), (f32, f16, 0), (f16, f32, 0)],
)
def test_quantize_divides_in_its_precision(values, scale, precision, backend):
    operands = [VALUES.astype(values), scale(0.03), np.int8(3)]
    options = {"precision": precision}
    assert_follows(
        *oracle.one_node("QuantizeLinear", operands, ["int8"], options, opset=23), 0, backend
    )


def test_before_opset_23_the_division_is_in_float32():
    operands = [VALUES.astype(f16), f16(0.03), np.int8(3)]
    assert_follows(*oracle.one_node("QuantizeLinear", operands, ["int8"], opset=21))


@pytest.mark.parametrize(
    ("scale", "number", "result"), [(f32, 10, f16), (f16, 1, f32), (f16, 0, f16)]
)
def test_dequantize_gives_its_output_dtype(scale, number, result):
    operands, options = [np.arange(256).astype(np.uint8), scale(0.03)], {"output_dtype": number}
    assert_follows(*oracle.one_node("DequantizeLinear", operands, [result], options, opset=23))


@pytest.mark.parametrize(
    ("shape", "options"),
    [((), {}), ((6,), {"axis": 1}), ((2, 6, 7, 8), {"axis": -2, "block_size": 4})],
)
def test_negative_scales_and_blocks(shape, options):
    net = Net()
    scale = -np.abs(net.random(*shape, spread=0.02)) - f32(0.01)
    parameters = scale, net.rng.integers(-9, 9, shape).astype(np.int8)
    stored = net.QuantizeLinear(net.input("x", VALUES.shape), *parameters, **options)
    assert_follows(
        net.model(net.DequantizeLinear(stored, *parameters, **options), opset=21), {"x": VALUES}
    )


def test_a_pair_in_float16_is_not_fused_as_if_in_float32():
    net, parameters = Net(), (f32(0.03), np.uint8(128))
    x = net.DequantizeLinear(
        net.QuantizeLinear(net.input("x", VALUES.shape), *parameters), *parameters
    )
    y = net.QuantizeLinear(net.Add(x, net.Abs(x)), f32(0.0701), np.uint8(9), precision=10)
    assert_follows(net.model(y, opset=23, dtype="uint8"), {"x": VALUES})


OLDER = {
    "clip": (7, lambda n, x: n.Clip(x, max=1.5)),
    "pad": (10, lambda n, x: n.Pad(x, pads=[0, 0, 1, 2, 0, 0, 3, 0], value=7.0)),
    "slice": (9, lambda n, x: n.Slice(x, starts=[1, -5], ends=[9, -1], axes=[1, 3])),
    "top": (9, lambda n, x: n.TopK(x, k=3, outputs=2)[0]),
    "upsample": (7, lambda n, x: n.Upsample(x, scales=[1.0, 1.0, 1.5, 2.0])),
    "linear upsample": (9, lambda n, x: n.Upsample(x, f32([1, 1, 2, 2]), mode="linear")),
    "growing resize": (10, lambda n, x: n.Resize(x, f32([1, 1, 1.5, 2]))),
    "shrinking resize": (10, lambda n, x: n.Resize(x, f32([1, 1, 0.6, 0.75]))),
    "batch norm": (7, lambda n, x: n.BatchNormalization(x, *np.abs(n.random(4, 6)) + 1, spatial=1)),
    "group norm": (18, lambda n, x: n.GroupNormalization(x, *n.random(2, 3), num_groups=3)),
}


@pytest.mark.parametrize("name", OLDER)
def test_older_opset(name):
    net, (opset, layer) = Net(), OLDER[name]
    model = net.model(layer(net, net.input("x", VALUES.shape)), opset=opset)
    assert_follows(model, {"x": VALUES}, 1e-5)


FUNCTIONS = """
<ir_version: 10, opset_import: ["": 18, "local": 1]>
net (float[3, 8] x) => (float[3, 8] y) { a = local.Twice <slope = 0.25> (x)  y = local.Twice (a) }
<domain: "local", opset_import: ["": 18, "local": 1]>
Twice <slope: float = 0.5> (x) => (y) { a = local.Once <s: float = @slope> (x)  y = local.%s (a) }
<domain: "local", opset_import: ["": 18]>
Once <s> (x) => (y) {
    c = Constant <value_float = 0.3> ()  a = Sub (x, c)  y = LeakyRelu <alpha: float = @s> (a)
}
"""


def test_local_functions():
    model = onnx.parser.parse_model(FUNCTIONS % "Once")
    assert_follows(model, feeds_for(model, 0))


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(bittrue.LimitExceeded, match="functions may nest 32 deep"):
        bittrue.load(onnx.parser.parse_model(FUNCTIONS % "Twice").SerializeToString())
