"""Random float networks of common layers, and random options for ONNX Runtime's quantizer."""

import numpy as np

from support.models.onnx_models import Net, quantized, weights_alone
from support.oracles.onnxruntime import onnx

f32 = np.float32


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _gelu(net, x):
    gate = net.Add(net.Erf(net.Div(x, f32(2**0.5))), f32(1))
    return net.Mul(net.Mul(x, gate), f32(0.5))


def _tanh_gelu(net, x):
    inner = net.Add(x, net.Mul(net.Pow(x, f32(3)), f32(0.044715)))
    gate = net.Add(net.Tanh(net.Mul(inner, f32((2 / np.pi) ** 0.5))), f32(1))
    return net.Mul(net.Mul(x, f32(0.5)), gate)


ACTIVATIONS = {
    "none": lambda _net, x: x,
    "relu": lambda net, x: net.Relu(x),
    "relu6": lambda net, x: net.Clip(x, f32(0), f32(6)),
    "leaky relu": lambda net, x: net.LeakyRelu(x, alpha=0.1),
    "sigmoid": lambda net, x: net.Sigmoid(x),
    "tanh": lambda net, x: net.Tanh(x),
    "swish": lambda net, x: net.Mul(x, net.Sigmoid(x)),
    "hard sigmoid": lambda net, x: net.HardSigmoid(x),
    "hard swish": lambda net, x: net.HardSwish(x),
    "gelu": _gelu,
    "tanh gelu": _tanh_gelu,
}


def _activated(net, x):
    return _pick(net.rng, *ACTIVATIONS.values(), *[ACTIVATIONS["relu"]] * 4)(net, x)


# A layer takes and returns a tensor and its shape.
def _convolution(net, x, shape):
    batch, channels, *sides = shape
    taps, filters = _pick(net.rng, 1, 3), _pick(net.rng, 6, 8, 16, 20)
    stride = _pick(net.rng, 1, 1, 2) if min(sides) > 4 else 1
    group = _pick(net.rng, 1, 1, 2) if channels % 2 == 0 else 1
    options = {"pads": [taps // 2] * 4, "strides": [stride] * 2, "group": group}
    y = _activated(net, net.conv(x, channels, filters, (taps, taps), **options))
    return y, (batch, filters, *(-(-side // stride) for side in sides))


def _depthwise(net, x, shape):
    y = net.conv(x, shape[1], shape[1], (3, 3), pads=[1] * 4, group=shape[1])
    return _activated(net, y), shape


def _residual(net, x, shape):
    return _activated(net, net.Add(x, net.conv(x, shape[1], shape[1], (3, 3), pads=[1] * 4))), shape


def _excitation(net, x, shape):
    gate = net.conv(net.GlobalAveragePool(x), shape[1], shape[1], (1, 1))
    return net.Mul(x, net.Sigmoid(gate)), shape


def _pool(net, x, shape):
    pool = _pick(net.rng, net.MaxPool, net.AveragePool)
    y = pool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return y, (*shape[:2], *(-(-side // 2) for side in shape[2:]))


def _branches(net, x, shape):
    y = net.Concat(x, _activated(net, net.conv(x, shape[1], 4, (1, 1))), axis=1)
    return y, (shape[0], shape[1] + 4, *shape[2:])


def _resize(net, x, shape):
    mode = _pick(net.rng, "nearest", "linear")
    coordinates = _pick(net.rng, "half_pixel", "align_corners", "asymmetric")
    grown = (*shape[:2], *(side * 3 // 2 for side in shape[2:]))
    y = net.Resize(
        x, "", f32([1, 1, 1.5, 1.5]), mode=mode, coordinate_transformation_mode=coordinates
    )
    return y, grown


def _padded(net, x, shape):
    y = net.Pad(x, np.array([0, 0, 1, 1] * 2), mode=_pick(net.rng, "constant", "reflect"))
    return net.conv(y, shape[1], shape[1], (3, 3)), shape


def _batch_norm(net, x, shape):
    gain, bias, mean, variance = (net.random(shape[1], spread=0.3) for _ in range(4))
    return net.BatchNormalization(x, gain + 1, bias, mean, np.abs(variance) + 1), shape


def _shuffle(net, x, shape):
    if shape[1] % 2:
        return x, shape
    halves = net.Reshape(x, np.array([0, 2, -1, *shape[2:]]))
    return net.Reshape(
        net.Transpose(halves, perm=[0, 2, 1, 3, 4]), np.array([0, *shape[1:]])
    ), shape


def _linear(net, x, depth, width):
    y = net.MatMul(x, net.random(depth, width, spread=depth**-0.5))
    return net.Add(y, net.random(width, spread=0.2)) if net.rng.random() < 0.8 else y


def _dense(net, x, shape):
    width = _pick(net.rng, 12, 16, 40, 300)
    if len(shape) == 2 and net.rng.random() < 0.6:
        flipped, options = (
            net.rng.integers(2),
            _pick(net.rng, {}, {}, {"alpha": 0.7}, {"beta": 0.5}),
        )
        weights = net.random(*(shape[1], width)[:: -1 if flipped else 1], spread=shape[1] ** -0.5)
        y = net.Gemm(x, weights, net.random(width, spread=0.2), transB=int(flipped), **options)
    else:
        y = _linear(net, x, shape[-1], width)
    return _activated(net, y), (*shape[:-1], width)


def _layer_norm(net, x, shape):
    gain, bias = net.random(shape[-1], spread=0.2) + 1, net.random(shape[-1], spread=0.2)
    form = _pick(net.rng, "operator", "spelled out", "root mean square")
    if form == "operator":
        return net.LayerNormalization(x, gain, bias), shape
    centered = net.Sub(x, net.ReduceMean(x, axes=[-1])) if form == "spelled out" else x
    size = net.Sqrt(net.Add(net.ReduceMean(net.Pow(centered, f32(2)), axes=[-1]), f32(1e-5)))
    if form == "spelled out":
        return net.Add(net.Mul(net.Div(centered, size), gain), bias), shape
    return net.Mul(gain, net.Mul(x, net.Div(f32(1), size))), shape


def _feed_forward(net, x, shape):
    y = _linear(net, _activated(net, _linear(net, x, shape[-1], 24)), 24, shape[-1])
    return _layer_norm(net, net.Add(y, x), shape)


def _attention(net, x, shape):
    def heads(order):
        y = net.Reshape(_linear(net, x, shape[-1], 12), np.array([0, 0, 2, 6]))
        return net.Transpose(y, perm=order)

    scores = net.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
    scores = _pick(net.rng, net.Div, net.Mul)(scores, f32(1.3))
    mixed = net.MatMul(net.Softmax(scores, axis=-1), heads([0, 2, 1, 3]))
    y = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), np.array([0, 0, 12]))
    return net.Add(_linear(net, y, 12, shape[-1]), x), shape


_ON_IMAGES = (
    *(_convolution, _convolution, _depthwise, _residual, _residual, _excitation),
    *(_pool, _branches, _resize, _padded, _batch_norm, _shuffle),
)
_ON_ROWS = (_dense, _dense, _layer_norm, _feed_forward)


def random_network(seed):
    """A network of images, tokens or rows. Its batch may be free."""
    net = Net(seed)
    rng, batch = net.rng, _pick(net.rng, 1, 2, 3)
    shape = batch, *_pick(rng, (3, 12, 10), (8, 9, 9), (7, 16), (5, 20), (24,))
    x = net.input("x", (_pick(rng, batch, batch, "batch"), *shape[1:]))
    layers = {4: _ON_IMAGES, 3: (*_ON_ROWS, _attention), 2: _ON_ROWS}[len(shape)]
    x, shape = layers[0](net, x, shape)
    for _ in range(rng.integers(1, 4)):
        x, shape = _pick(rng, *layers)(net, x, shape)
    if len(shape) == 4 and rng.random() < 0.3:
        x, shape = _dense(net, net.Flatten(net.GlobalAveragePool(x)), shape[:2])
    return net.model(net.Softmax(x, axis=-1) if rng.random() < 0.15 else x)


_STATIC_EXTRAS = (
    *("ActivationSymmetric", "WeightSymmetric", "ForceQuantizeNoInputCheck", "MatMulConstBOnly"),
    *("AddQDQPairToWeight", "DedicatedQDQPair", "QDQKeepRemovableActivations", "QuantizeBias"),
    "UseQDQContribOps",
)
_DYNAMIC_EXTRAS = ("WeightSymmetric", "ForceQuantizeNoInputCheck", "MatMulConstBOnly")


def random_options(seed):
    rng = np.random.default_rng([seed, 1])
    form = _pick(rng, "QDQ", "QDQ", "QDQ", "QOperator", "dynamic")
    types = _pick(rng, ("int8", "int8"), ("uint8", "int8"), ("uint8", "int8"), ("uint8", "uint8"))
    if form == "QDQ" and rng.random() < 0.1:
        types = _pick(rng, "int16", "uint16"), "int8"
    extras = _DYNAMIC_EXTRAS if form == "dynamic" else _STATIC_EXTRAS
    return {
        "form": form,
        "activations": types[0],
        "weights": types[1],
        "per_channel": bool(rng.integers(2)),
        "reduce_range": bool(rng.random() < 0.2),
        "extra_options": {name: bool(rng.integers(2)) for name in extras if rng.random() < 0.25},
    }


def random_quantized(seed, folder):
    model, rng = random_network(seed), np.random.default_rng([seed, 2])
    share = _pick(rng, 0, 0, 0.3)
    excluded = [node.name for node in model.graph.node if rng.random() < share]
    return quantized(model, folder, nodes_to_exclude=excluded, **random_options(seed))


def random_narrow(seed, folder):
    """With weights of 2, 4 or 8 bits alone, or with int4 weights between quantized activations."""
    rng = np.random.default_rng([seed, 3])
    model = onnx.version_converter.convert_version(random_network(seed), 21)
    if rng.random() < 0.3 or not any(node.op_type == "MatMul" for node in model.graph.node):
        types = _pick(rng, "uint8", "int8"), _pick(rng, "int4", "uint4")
        types = ("uint8", "uint4") if types[1] == "uint4" else types
        return quantized(model, folder, "QDQ", *types, per_channel=bool(rng.integers(2)))
    form = _pick(rng, "QOperator", "QDQ")
    return weights_alone(
        model,
        form,
        bits=4 if form == "QDQ" else _pick(rng, 4, 4, 8, 2),
        block_size=_pick(rng, 16, 32, 128),
        is_symmetric=bool(rng.integers(2)),
        accuracy_level=_pick(rng, None, 4),
    )
