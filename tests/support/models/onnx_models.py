"""Small float networks in ONNX, ONNX Runtime's quantizer, and that runtime's inner tensors."""

import logging

import numpy as np

from support.oracles import onnxruntime as oracle
from support.oracles.onnxruntime import onnx, ort


class Net:
    """`net.Relu(x)` adds a node and returns its output's name. Arrays become initializers."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs = [], [], []

    def input(self, name, shape, dtype="float32"):
        self.inputs.append(_info(name, dtype, shape))
        return name

    def random(self, *shape, spread=1.0):
        return self.rng.normal(0, spread, shape).astype(np.float32)

    def conv(self, x, channels, filters, taps, **attributes):
        depth = channels // attributes.get("group", 1)
        weights = self.random(filters, depth, *taps, spread=(depth * np.prod(taps)) ** -0.5)
        return self.Conv(x, weights, self.random(filters, spread=0.2), **attributes)

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{op}{len(self.nodes)}_{n}" for n in range(outputs)]
            given = [self._named(each) for each in inputs]
            self.nodes.append(onnx.helper.make_node(op, given, names, names[0], **attributes))
            return names[0] if outputs == 1 else names

        return add

    def model(self, *outputs, opset=17, dtype="float32"):
        infos = [_info(name, dtype, None) for name in outputs]
        graph = onnx.helper.make_graph(self.nodes, "net", self.inputs, infos, self.constants)
        domains = {"": opset} | {node.domain: 1 for node in self.nodes if node.domain}
        opsets = [onnx.helper.make_opsetid(*each) for each in domains.items()]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _named(self, value):
        if isinstance(value, str):
            return value
        name = f"constant{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name


def _info(name, dtype, shape):
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_value_info(name, number, shape)


def classifier(shape=(1, 3, 16, 16)):
    net = Net(1)
    x = net.Relu(net.conv(net.input("x", shape), 3, 8, (3, 3), pads=[1] * 4, strides=[2, 2]))
    x = net.conv(x, 8, 8, (3, 3), pads=[1] * 4, group=8)
    x = net.Clip(x, np.float32(0), np.float32(6))
    x = net.MaxPool(net.conv(x, 8, 12, (1, 1)), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    x = net.Flatten(net.GlobalAveragePool(net.conv(x, 12, 16, (2, 2), auto_pad="SAME_LOWER")))
    return net.model(net.Softmax(net.Gemm(x, net.random(10, 16), net.random(10), transB=1)))


def residual(shape=(1, 4, 12, 12)):
    net = Net(2)
    x = net.Relu(net.conv(net.input("x", shape), 4, 8, (3, 3), pads=[1] * 4))
    x = net.Add(x, net.conv(x, 8, 8, (3, 3), pads=[2] * 4, dilations=[2, 2], group=2))
    x = net.Mul(x, net.Sigmoid(net.conv(net.GlobalAveragePool(x), 8, 8, (1, 1))))
    x = net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Reshape(net.Transpose(x, perm=[0, 2, 3, 1]), np.array([0, -1, 8]))
    return net.model(net.MatMul(x, net.random(8, 5)))


def audio(shape=(1, 2, 64)):
    net = Net(3)
    x = net.LeakyRelu(net.conv(net.input("x", shape), 2, 8, (5,), strides=[2]), alpha=0.1)
    x = net.MaxPool(net.conv(x, 8, 8, (3,), group=8, pads=[2, 0]), kernel_shape=[2], strides=[2])
    x = net.AveragePool(net.conv(x, 8, 6, (3,), dilations=[2]), kernel_shape=[2])
    return net.model(x)


def detector(shape=(1, 3, 16, 16)):
    net = Net(4)
    fine = net.LeakyRelu(net.conv(net.input("x", shape), 3, 8, (3, 3), pads=[1] * 4))
    padded = net.Pad(fine, np.array([0, 0, 0, 0, 0, 0, 1, 1]))
    coarse = net.conv(padded, 8, 4, (3, 3), strides=[2, 2])
    grown = net.Resize(coarse, "", np.float32([1, 1, 2, 2]), mode="nearest")
    head = net.conv(net.Concat(grown, fine, axis=1), 12, 6, (1, 1))
    boxes, scores = net.Split(head, np.array([4, 2]), axis=1, outputs=2)
    return net.model(boxes, net.Sigmoid(scores))


def segmenter(shape=(1, 3, 12, 12)):
    net = Net(5)
    x = net.Relu(net.conv(net.input("x", shape), 3, 8, (3, 3), pads=[1] * 4, strides=[2, 2]))
    x = net.ConvTranspose(x, net.random(8, 4, 2, 2, spread=0.3), net.random(4), strides=[2, 2])
    x = net.Resize(net.conv(x, 4, 3, (1, 1)), "", np.float32([1, 1, 1.5, 1.5]), mode="linear")
    return net.model(net.Softmax(x, axis=1))


NETWORKS = {each.__name__: each for each in (classifier, residual, audio, detector, segmenter)}


def feeds_for(model, seed):
    rng, weights = np.random.default_rng(seed), {each.name for each in model.graph.initializer}
    return {
        each.name: rng.normal(
            0, 1, [size.dim_value or 1 for size in each.type.tensor_type.shape.dim]
        ).astype(np.float32)
        for each in model.graph.input
        if each.name not in weights
    }


def quantized(model, folder, form, activations="uint8", weights="int8", per_channel=False, **more):
    """`form` is QOperator, QDQ or dynamic. `more` goes to the quantizer."""
    from onnxruntime import quantization as tool

    class Samples(tool.CalibrationDataReader):
        feeds = iter([feeds_for(model, seed) for seed in range(4)])

        def get_next(self):
            return next(self.feeds, None)

    types = {name[1:].lower(): member for name, member in tool.QuantType.__members__.items()}
    paths = folder / "float.onnx", folder / "quantized.onnx"
    options = {"weight_type": types[weights], "per_channel": per_channel, **more}
    onnx.save(model, paths[0])
    logging.disable(logging.WARNING)
    try:
        if form == "dynamic":
            tool.quantize_dynamic(*paths, **options)
        else:
            options |= {"quant_format": tool.QuantFormat[form]}
            tool.quantize_static(*paths, Samples(), activation_type=types[activations], **options)
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(paths[1])


def weights_alone(model, form="QOperator", **options):
    """`options` go to the runtime's quantizer for MatMulNBits."""
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.WARNING)
    try:
        quantizer = MatMulNBitsQuantizer(model, quant_format=QuantFormat[form], **options)
        quantizer.process()
    finally:
        logging.disable(logging.NOTSET)
    quantizer.model.topological_sort()
    return quantizer.model.model


def as_fma(model, folder):
    """The graph that ONNX Runtime runs by default, but for its changes of layout."""
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = oracle.EXTENDED, 4
    options.optimized_model_filepath = str(folder / "fused.onnx")
    ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return onnx.load(folder / "fused.onnx")


def inner_tensors(model, feeds):
    """Every node's outputs, with no node changed."""
    model = oracle.with_unsigned_weights(model)
    shown = {each.name for each in model.graph.output}
    for node in model.graph.node:
        model.graph.output.extend(
            onnx.ValueInfoProto(name=x) for x in node.output if x not in shown
        )
    return oracle.run(model, feeds, oracle.UNOPTIMIZED)
