"""Small models for emulated CPUs. Each entry gives a file, its inputs and a profile.

An operator in `support.models.valid` is run here in every datatype, as soon as it has a native
kernel. Add to `NETWORKS` what those do not reach: other formats, profiles, sizes and fusions.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from bittrue import Quantization
from bittrue.formats.tflite.subgraph import Subgraph
from bittrue.formats.tflite.writer import write_tflite
from bittrue_service.repository.layout import DEMO
from support.cases import product_cases, recurrent_cases
from support.cases.weighted_cases import STRAINED
from support.models import onnx_models
from support.models.file_objects import packed, unpacked
from support.models.graphs import GraphBuilder
from support.models.random_graphs import RandomGraph
from support.models.valid import OPERATORS

_OPERATORS_A_MODEL = 12


def side_by_side(cases, profile="litert"):
    """One model of those that have native kernels, since starting an emulator takes long."""
    tensors, constants, nodes, inputs, outputs, feeds = [], {}, [], [], [], {}
    for number, case in enumerate(x for x in cases if x.is_native(profile)):
        graph, first, prefix = case.graph(profile), len(tensors), f"{number} {case.op} "

        def moved(indexes, first=first):
            return tuple(None if each is None else first + each for each in indexes)

        tensors += [replace(each, name=prefix + each.name) for each in graph.tensors]
        constants |= zip(moved(graph.constants), graph.constants.values(), strict=True)
        nodes += [replace(x, inputs=moved(x.inputs), outputs=moved(x.outputs)) for x in graph.nodes]
        inputs += moved(graph.inputs)
        outputs += moved(graph.outputs)
        feeds |= {prefix + name: values for name, values in case.feeds.items()}
    graph = Subgraph(tuple(tensors), constants, tuple(nodes), tuple(inputs), tuple(outputs))
    return write_tflite(graph), feeds, profile


def _in_every_datatype(ops, seeds=(1,), profile="litert"):
    drawn = ((op, seed, dtype) for op in ops for dtype in OPERATORS[op][1] for seed in seeds)
    return side_by_side([OPERATORS[op][0](seed, dtype) for op, seed, dtype in drawn], profile)


def _random_network(dtype):
    network = RandomGraph(77, dtype, steps=20)
    return network.model(), network.feeds, "litert"


def _demo():
    pixels = np.random.default_rng(0).integers(-128, 128, (2, 8, 8, 1), np.int8)
    return (DEMO / "digits/model.tflite").read_bytes(), {"image": pixels}, "litert"


def _onnx(make, form=None, *arguments, **options):
    """`form` and the rest go to ONNX Runtime's quantizer."""
    model = make()
    feeds = onnx_models.feeds_for(model, 0)
    if form:
        with tempfile.TemporaryDirectory() as folder:
            model = onnx_models.quantized(model, Path(folder), form, *arguments, **options)
    return model.SerializeToString(), feeds, "onnxruntime"


def _attention(length=19):
    net = onnx_models.Net(3)
    x = net.input("x", (1, length, 48))
    query, key, value = (net.MatMul(x, net.random(48, 40, spread=0.2)) for _ in range(3))
    scores = net.Softmax(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])))
    mixed = net.LayerNormalization(net.MatMul(scores, value), net.random(40), net.random(40))
    return net.model(net.Gelu(mixed), opset=20)


def _at_a_free_length(form):
    content, _, profile = _onnx(partial(_attention, "length"), form)
    return content, onnx_models.feeds_for(_attention(37), 0), profile


def _packed_weights():
    """Many rows share a panel of unpacked weights, and a lone row unpacks them in registers."""
    net, outputs, (depth, columns, block) = onnx_models.Net(4), [], (200, 39, 32)
    many, one = (net.input(name, (rows, depth)) for name, rows in (("many", 11), ("one", 1)))
    blocks = -(-depth // block)
    for x, bits, level in ((many, 4, 0), (one, 4, 0), (many, 4, 4), (one, 8, 4), (many, 2, 4)):
        weights = net.rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
        zero_points = net.rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
        operands = x, weights, net.random(columns, blocks), zero_points
        options = {"bits": bits, "block_size": block, "accuracy_level": level}
        outputs += [
            net.MatMulNBits(*operands, K=depth, N=columns, domain="com.microsoft", **options)
        ]
    return net.model(*outputs)


def _float_convolution_on_ties():
    """Integers estimate it. One true sum in twenty lies on a tie, which float32 must settle."""
    net, scale = onnx_models.Net(5), np.float32
    x = net.MaxPool(net.input("x", (1, 32, 9, 11), "int8"), kernel_shape=[1, 1])
    codes = np.clip(net.rng.normal(0, 30, (19, 32, 3, 3)).round(), -127, 127).astype(np.int8)
    codes[:, 0, 0, 0] = 127
    operands = net.DequantizeLinear(x, scale(0.1)), net.DequantizeLinear(codes, scale(0.003))
    y = net.QuantizeLinear(net.Conv(*operands, pads=[1] * 4), scale(0.006), np.int8(3))
    feeds = {"x": net.rng.integers(-1, 2, (1, 32, 9, 11), np.int8)}
    return net.model(y, dtype="int8").SerializeToString(), feeds, "onnxruntime-unoptimized"


def _narrow_tflite():
    """Dense layers of int4 weights, hybrid and blockwise, and of weights behind a Dequantize."""
    g, rng, shape, real = GraphBuilder(), np.random.default_rng(6), (37, 96), {"dtype": "float32"}
    real["quantization"], scales = None, Quantization(rng.uniform(0.01, 0.02, shape[0]), 0, 0)
    x = g.input("x", (5, shape[1]), **real)
    hybrid, blockwise, int4, int8 = (
        g.constant(rng.integers(-limit, limit + 1, shape), quantization=scales)
        for limit in (7, 7, 7, 127)
    )
    of_blocks = g.constant(rng.uniform(0.01, 0.1, (shape[0], 3)), "float16", None)
    floats = [g.node("Dequantize", [each], f"w{each}", shape, **real) for each in (int4, int8)]
    outputs = [
        g.node("FullyConnected", [x, weights], f"y{weights}", (5, shape[0]), **real)
        for weights in (hybrid, blockwise, *floats)
    ]
    model = unpacked(g.model(*outputs, int4_constants={hybrid, blockwise, int4}))
    model.subgraphs[0].tensors[blockwise].quantization = stored = schema.QuantizationParametersT()
    stored.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    stored.details = schema.BlockwiseQuantizationT(scales=of_blocks, zeroPoints=-1, blockSize=32)
    return packed(model), {"x": np.float32(rng.normal(size=(5, shape[1])))}, "litert"


def _cells(dtype):
    makers = recurrent_cases.MAKERS.values()
    return side_by_side([make(seed, dtype) for make in makers for seed in (13, 14)])


def _products(dtype, profile):
    ops = "Conv2D", "DepthwiseConv2D", "FullyConnected"
    return side_by_side([product_cases.MAKERS[op](3, dtype) for op in ops], profile)


# All of their nodes are native.
NETWORKS = {
    "demo": _demo,
    **{f"random {x}": partial(_random_network, x) for x in ("int8", "uint8", "int16")},
    "strained sums": lambda: side_by_side([make() for make in STRAINED.values()]),
    "QDQ": partial(_onnx, onnx_models.classifier, "QDQ"),
    "QDQ in int8, residual": partial(_onnx, onnx_models.residual, "QDQ", "int8"),
    "ConvInteger": partial(_onnx, onnx_models.classifier, "dynamic"),
    "float32 classifier": partial(_onnx, onnx_models.classifier),
    "float32 attention": partial(_onnx, _attention),
    "float32 convolution on ties": _float_convolution_on_ties,
    "packed weights": partial(_onnx, _packed_weights),
    "packed weights in .tflite": _narrow_tflite,
    "hybrid layers": partial(_products, "hybrid", "litert"),
    "hybrid layers of XNNPACK": partial(_products, "hybrid", "xnnpack,litert"),
    "float32 layers of XNNPACK": partial(_products, "float32", "xnnpack,litert"),
    "hybrid cells": partial(_cells, "hybrid"),
    "dynamic attention": partial(_onnx, _attention, "dynamic"),
    "dynamic attention, free length": partial(_at_a_free_length, "dynamic"),
}
_OTHERS = [op for op in OPERATORS if op not in product_cases.MAKERS]
_GROUPS = [_OTHERS[n : n + _OPERATORS_A_MODEL] for n in range(0, len(_OTHERS), _OPERATORS_A_MODEL)]
MODELS = {
    **NETWORKS,
    "float32 segmenter": partial(_onnx, onnx_models.segmenter),
    **{op: partial(_in_every_datatype, [op], (1, 2)) for op in product_cases.MAKERS},
    **{f"{ops[0]} to {ops[-1]}": partial(_in_every_datatype, ops) for ops in _GROUPS},
}
