"""Convolutions with the nodes that run inside them, at free sizes, against a default session."""

import numpy as np
import pytest

import bittrue
from bittrue.native.isa import current_isa
from support.case import assert_close, assert_informative, assert_same
from support.engines import ISAS, using
from support.free_sizes import only_compiled_code
from support.models.onnx_models import Net, quantized
from support.oracles import onnxruntime as oracle

SIZES = ((1, 1, 1), (2, 3, 3), (1, 9, 7), (3, 17, 34))
SAME = {"pads": [1] * 4}


def blocks(sizes=("batch", "height", "width")):
    """A stem, an inverted residual, a plain residual, a scale for each channel, and upsampling."""
    net, limits = Net(7), (np.float32(0), np.float32(6))
    x = net.Relu(net.conv(net.input("x", (sizes[0], 3, *sizes[1:])), 3, 16, (3, 3), **SAME))
    wide = net.Clip(net.conv(x, 16, 40, (1, 1)), *limits)
    wide = net.Clip(net.conv(wide, 40, 40, (3, 3), group=40, **SAME), *limits)
    x = net.Sub(net.conv(wide, 40, 16, (1, 1)), x)
    x = net.Relu(net.Sub(x, net.conv(x, 16, 16, (3, 3), **SAME)))
    x = net.PRelu(net.conv(x, 16, 21, (3, 3), strides=[2, 2], **SAME), net.random(21, 1, 1))
    x = net.MaxPool(x, kernel_shape=[3, 3], **SAME)
    return net.model(net.ConvTranspose(x, net.random(21, 5, 2, 2), strides=[2, 2]))


def check(source, isa, sizes):
    with using(isa) as backend:
        model = bittrue.load(source.SerializeToString(), backend=backend)
    for batch, *sides in sizes:
        feeds = {"x": np.random.default_rng(0).normal(size=(batch, 3, *sides)).astype(np.float32)}
        (expected,) = oracle.run(source, feeds).values()
        with only_compiled_code():
            (actual,) = model.run(feeds).values()
        assert_informative(expected)
        # For one pixel the runtime has another order, which code for every size does not follow.
        if oracle.USES_AVX2 and max(sides) > 2:
            assert_same(actual, expected, sides)
        else:
            assert_close(actual, expected, 1e-5)
    return model


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("form", ["float", "dynamic"])
@pytest.mark.usefixtures("guard_pages")
@pytest.mark.slow
def test_every_size(isa, form, tmp_path):
    check(blocks() if form == "float" else quantized(blocks(), tmp_path, form), isa, SIZES)


@pytest.mark.usefixtures("guard_pages")
@pytest.mark.slow
def test_each_convolution_takes_the_nodes_after_it():
    model = check(blocks((1, 60, 61)), current_isa().name, [(1, 60, 61)])
    (stage,) = model._executor.plans.stored.stages
    # Two transpositions, the pool, and seven convolutions, of which two share a line buffer.
    assert len(stage.program.linked.invocations) == 9


@pytest.mark.usefixtures("guard_pages")
@pytest.mark.slow
def test_a_statically_quantized_speech_encoder_is_native(tmp_path):
    """Signals, a product of two activations, and GELU's input, which has two readers."""
    net = Net(8)
    x = net.conv(net.input("x", (1, 3, "length")), 3, 32, (5,))
    gate = net.Add(net.Erf(net.Mul(x, np.float32(0.7))), np.float32(1))
    x = net.Mul(x, gate)
    x = net.Add(net.conv(x, 32, 32, (3,), pads=[1, 1]), x)
    x = net.conv(x, 32, 20, (3,), strides=[2])
    source = net.model(
        net.MatMul(
            net.Softmax(net.MatMul(net.Transpose(x, perm=[0, 2, 1]), x)),
            net.Transpose(x, perm=[0, 2, 1]),
        )
    )
    length = source.graph.input[0].type.tensor_type.shape.dim[2]
    length.dim_value = 50
    source = quantized(source, tmp_path, "QDQ", "int8", reduce_range=True)
    source.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "length"
    del source.graph.value_info[:]
    source.graph.output[0].type.tensor_type.ClearField("shape")
    model = bittrue.load(source.SerializeToString(), backend="native")
    for length in (11, 50, 700):
        feeds = {"x": net.random(1, 3, length)}
        (expected,) = oracle.run(oracle.with_unsigned_weights(source), feeds).values()
        with only_compiled_code():
            (actual,) = model.run(feeds).values()
        assert_informative(expected)
        assert_same(actual, expected, length)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(
    ("depth", "window"), [(2, {"group": 4}), (4, {"group": 2}), (8, {"dilations": [1, 2]})]
)
@pytest.mark.slow
def test_integer_filters_whose_runs_are_whole_steps(isa, depth, window):
    """Nothing pads these runs, so they reach the packing in the file's own layout."""
    net = Net(9)
    # The pool puts the channels last, as any earlier layer would.
    x = net.MaxPool(net.input("x", (1, 8, 7, 6), "uint8"), kernel_shape=[1, 1])
    filters = net.rng.integers(0, 256, (8, depth, 3, 3), np.uint8)
    y = net.ConvInteger(x, filters, np.uint8(9), np.uint8(128), **window)
    source, feeds = (
        net.model(y, dtype="int32"),
        {"x": net.rng.integers(0, 256, (1, 8, 7, 6), np.uint8)},
    )
    with using(isa) as backend:
        actual = bittrue.load(source.SerializeToString(), backend=backend).run(feeds)
    assert_same(actual[y], oracle.run(source, feeds)[y])
