"""Generated models, to measure loading against a graph's size and memory against a file's."""

import itertools
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bittrue import Quantization, TensorSpec
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Graph, Node
from bittrue.tensor import Array


class _Tflite:
    def __init__(self, kind: str, width: int) -> None:
        self.dtype = "int8" if kind == "int8" else "float32"
        self.weight_type = "float32" if kind == "float32" else "int8"
        self.rng = np.random.default_rng(0)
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
        weights = self.tensor(shape, 1 / (32 * shape[1] ** 0.5), self.weight_type)
        self.constants[weights] = _weights(self.rng, shape, self.weight_type)
        return self.node("FullyConnected", [x, weights], width)

    def file(self, output: int) -> bytes:
        graph = Graph(tuple(self.tensors), self.constants, tuple(self.nodes), (0,), (output,))
        return write_tflite(graph)


def dense_tflite(widths: list[int], kind: str = "int8") -> bytes:
    """A chain of int8, dynamic-range or float32 layers. The first width is the input's."""
    model, x = _Tflite(kind, widths[0]), 0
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


def dense_onnx(widths: list[int], kind: str = "int8") -> bytes:
    """A chain of float32 MatMuls, or int8, dynamic-range or 4-bit ones as the quantizers write."""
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

    def emit(op: str, inputs: list[str], **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"y{len(nodes)}"], **attributes))
        return f"y{len(nodes) - 1}"

    x = dequantized("x", 0.05) if kind == "int8" else "x"
    for layer, (depth, width) in enumerate(itertools.pairwise(widths)):
        weights, scales, scale = f"w{layer}", f"w{layer}.scale", 1 / (32 * depth**0.5)
        if kind == "4-bit":
            constants[weights] = rng.integers(0, 256, (width, depth // 32, 16), np.uint8)
            constants[scales] = np.full((width, depth // 32), scale, np.float32)
            sizes = {"K": depth, "N": width, "block_size": 32}
            x = emit("MatMulNBits", [x, weights, scales], domain="com.microsoft", **sizes)
            continue
        constants[weights] = _weights(rng, (depth, width), kind)
        if kind == "int8":
            y = emit("MatMul", [x, dequantized(weights, scale)])
            x = dequantized(y, rng.uniform(0.04, 0.06))
        elif kind == "dynamic-range":
            codes, step, zero = (f"{x}.{each}" for each in ("codes", "step", "zero"))
            nodes.append(helper.make_node("DynamicQuantizeLinear", [x], [codes, step, zero]))
            constants[scales] = np.array(scale, np.float32)
            sums = emit("MatMulInteger", [codes, weights, zero, "zero"])
            floats = emit("Cast", [sums], to=onnx.TensorProto.FLOAT)
            x = emit("Mul", [floats, emit("Mul", [step, scales])])
        else:
            x = emit("MatMul", [x, weights])
    first, last = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, width])]
        for name, width in (("x", widths[0]), (x, widths[-1]))
    )
    stored = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "dense", first, last, stored)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    return bytes(model.SerializeToString())


def _weights(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Array:
    """Normally distributed, as trained weights are."""
    values = rng.standard_normal(shape, np.float32)
    if dtype == "float32":
        return values / np.float32(max(shape) ** 0.5)
    return np.clip(np.rint(values * 32), -127, 127).astype(np.int8)
