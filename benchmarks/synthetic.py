"""Generated models, to measure loading against a graph's size and memory against a file's."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bittrue import Quantization, TensorSpec
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Graph, Node
from bittrue.tensor import Array


class _Tflite:
    def __init__(self, dtype: str, width: int) -> None:
        self.dtype, self.rng = dtype, np.random.default_rng(0)
        self.tensors: list[TensorSpec] = []
        self.constants: dict[int, Array] = {}
        self.nodes: list[Node] = []
        self.tensor((1, width), 0.05)

    def tensor(self, shape: tuple[int, ...], scale: float, dtype: str = "") -> int:
        dtype = dtype or self.dtype
        quantization = None if dtype == "float32" else Quantization(scale, 0)
        self.tensors.append(TensorSpec(dtype, quantization, shape, f"t{len(self.tensors)}"))
        return len(self.tensors) - 1

    def node(self, op: str, inputs: list[int], width: int, **attributes: int) -> int:
        output = self.tensor((1, width), self.rng.uniform(0.04, 0.06))
        self.nodes.append(Node(op, tuple(inputs), (output,), attributes))
        return output

    def dense(self, x: int, width: int) -> int:
        shape = width, (self.tensors[x].shape or ())[1]
        weights = self.tensor(shape, 1 / (32 * shape[1] ** 0.5))
        self.constants[weights] = _weights(self.rng, shape, self.dtype)
        return self.node("FullyConnected", [x, weights], width)

    def file(self, output: int) -> bytes:
        graph = Graph(tuple(self.tensors), self.constants, tuple(self.nodes), (0,), (output,))
        return write_tflite(graph)


def dense_tflite(widths: list[int], dtype: str = "int8") -> bytes:
    """A chain of dense layers. The first width is the input's."""
    model, x = _Tflite(dtype, widths[0]), 0
    for width in widths[1:]:
        x = model.dense(x, width)
    return model.file(x)


def branching_tflite(branches: int, width: int) -> bytes:
    """Dense layers that all read the input and are all live at once, and then their sum."""
    model = _Tflite("int8", width)
    total, *others = [model.dense(0, width) for _ in range(branches)]
    for other in others:
        total = model.node("Add", [total, other], width)
    return model.file(total)


def dense_onnx(widths: list[int], dtype: str = "int8") -> bytes:
    """A chain of MatMuls. In int8 each has the form that `quantize_static` gives it."""
    rng, nodes = np.random.default_rng(0), []
    constants: dict[str, Array] = {"zero": np.zeros((), np.int8)}

    def dequantized(name: str, scale: float) -> str:
        constants[f"{name}.scale"] = np.array(scale, np.float32)
        quantization, result = [f"{name}.scale", "zero"], f"{name}.float"
        if name not in constants:
            nodes.append(helper.make_node("QuantizeLinear", [name, *quantization], [f"{name}.q"]))
            name += ".q"
        nodes.append(helper.make_node("DequantizeLinear", [name, *quantization], [result]))
        return result

    x = dequantized("x", 0.05) if dtype == "int8" else "x"
    for layer, shape in enumerate(itertools.pairwise(widths)):
        weights, y = f"w{layer}", f"y{layer}"
        constants[weights] = _weights(rng, shape, dtype)
        if dtype == "int8":
            weights = dequantized(weights, 1 / (32 * shape[0] ** 0.5))
        nodes.append(helper.make_node("MatMul", [x, weights], [y]))
        x = dequantized(y, rng.uniform(0.04, 0.06)) if dtype == "int8" else y
    first, last = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, width])]
        for name, width in (("x", widths[0]), (x, widths[-1]))
    )
    stored = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "dense", first, last, stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def _weights(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Array:
    """Normally distributed, as trained weights are."""
    values = rng.standard_normal(shape, np.float32)
    if dtype == "float32":
        return values / np.float32(max(shape) ** 0.5)
    return np.clip(np.rint(values * 32), -127, 127).astype(np.int8)
