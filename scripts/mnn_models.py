"""Models that make MNN run an operator on its int8 kernel.

Its models take and give real values, and hold codes only inside. Convolutions go through its
.tflite converter. That drops the quantization of other lone operators, so those are written in
MNN's own JSON form.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from recording import Case, Job

from bittrue import Quantization, Tensor, TensorSpec
from bittrue.arithmetic.activation import FLOAT_LIMITS
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Graph, Node
from bittrue.tensor import Array


def graph_job(graph: Graph, feeds: Mapping[str, Array]) -> Job:
    """The converter keeps the quantization of nodes' outputs only, so a Quantize goes first."""
    (first,), tensors = graph.inputs, list(graph.tensors)
    codes = tensors[first]
    tensors[first] = TensorSpec(codes.dtype, codes.quantization, codes.shape, "codes")
    tensors.append(TensorSpec("float32", None, codes.shape, codes.name))
    inputs = (len(tensors) - 1,)
    nodes = (Node("Quantize", inputs, (first,)), *graph.nodes)
    model = write_tflite(replace(graph, tensors=tuple(tensors), nodes=nodes, inputs=inputs))
    real = {codes.name: _real(feeds[codes.name], codes.quantization)}
    return Job(".tflite", model, real, partial(_codes, tensors[graph.outputs[0]].quantization))


def case_job(case: Case) -> Job:
    if case.op in ("Conv2D", "DepthwiseConv2D"):
        return graph_job(case.graph("mnn"), case.feeds)
    writers = {"AveragePool2D": _average_pool, "Quantize": _quantize, "Dequantize": _dequantize}
    return writers.get(case.op, _binary)(case, _Net())


class _Net:
    """Operators in order. Each has one output, which goes by the operator's number."""

    def __init__(self) -> None:
        self._ops: list[dict[str, Any]] = []
        self._quantized: list[dict[str, Any]] = []
        self._feeds: dict[str, Array] = {}

    def add(self, op: str, inputs: Sequence[int], table: str, /, **fields: Any) -> int:
        index = len(self._ops)
        links = {"inputIndexes": list(inputs), "outputIndexes": [index]}
        self._ops.append({"type": op, "main_type": table, "main": fields, **links})
        return index

    def feed(self, values: Array) -> int:
        self._feeds[f"t{len(self._ops)}"] = values
        return self.add("Input", [], "Input", dims=values.shape, dtype="DT_FLOAT", dformat="NHWC")

    def feed_codes(self, tensor: Any) -> int:
        index = self.feed(_real(tensor.data, tensor.quantization))
        return self.quantized(index, tensor.quantization, lowest=-128)

    def quantized(self, index: int, quantization: Quantization, lowest: int = -127) -> int:
        scale, zero = quantization.scale, quantization.zero_point
        info = {"scale": scale, "zero": zero, "min": lowest, "max": 127, "type": "DT_INT8"}
        self._quantized.append({"index": index, "quantInfo": info})
        return index

    def packed(self, index: int) -> int:
        return self.add("ConvertTensor", [index], "TensorConvertInfo", source="NHWC", dest="NC4HW4")

    def job(self, output: Quantization | None) -> Job:
        names = [*(f"t{index}" for index in range(len(self._ops) - 1)), "output"]
        net = {
            "oplists": [op | {"name": name} for op, name in zip(self._ops, names, strict=True)],
            "tensorName": names,
            "extraTensorDescribe": self._quantized,
            "sourceType": "TFLITE",
        }
        decode = np.asarray if output is None else partial(_codes, output)
        return Job(".json", json.dumps(net).encode(), self._feeds, decode)


def _binary(case: Case, net: _Net) -> Job:
    """The inputs are expanded here, because the runtime would broadcast them in float32."""
    output, expanded = case.output.quantization, np.broadcast_arrays(*case.feeds.values())
    inputs = [
        net.feed_codes(Tensor(codes, each.quantization))
        for codes, each in zip(expanded, case.inputs, strict=True)
    ]
    result = net.quantized(net.add("BinaryOp", inputs, "BinaryOp", opType=case.op.upper()), output)
    if (activation := case.attributes.get("activation", "NONE")) != "NONE":
        low, high = np.clip(FLOAT_LIMITS[activation], -1e30, 1e30)
        clipped = net.add("ReLU6", [result], "Relu6", minValue=low, maxValue=high)
        _through_quantized(net, net.quantized(clipped, output), output)
    return net.job(output)


def _through_quantized(net: _Net, index: int, quantization: Quantization) -> None:
    """Adding zero changes nothing, but makes the runtime quantize the tensor."""
    zero = net.quantized(net.feed(np.zeros(1, np.float32)), quantization, lowest=-128)
    net.quantized(net.add("BinaryOp", [index, zero], "BinaryOp", opType="ADD"), quantization)


def _quantize(case: Case, net: _Net) -> Job:
    output = case.output.quantization
    _through_quantized(net, net.quantized(net.feed(case.inputs[0].data), output), output)
    return net.job(output)


def _average_pool(case: Case, net: _Net) -> Job:
    output, attributes = case.output.quantization, case.attributes
    window = {"type": "AVEPOOL", "padType": attributes["padding"]}
    window["kernelY"], window["kernelX"] = attributes["filter_size"]
    window["strideY"], window["strideX"] = attributes["strides"]
    image = net.packed(net.feed_codes(case.inputs[0]))
    net.quantized(net.add("Pooling", [image], "Pool", **window), output, lowest=-128)
    return net.job(output)


def _dequantize(case: Case, net: _Net) -> Job:
    (tensor,) = case.inputs
    scales, zero_point = tensor.quantization.scales, tensor.quantization.zero_points[0]
    whole = net.packed(net.feed(tensor.data.astype(np.float32)))
    table = "QuantizedFloatParam"
    codes = net.add("FloatToInt8", [whole], table, tensorScale=[1], clampMin=-128, clampMax=127)
    net.add("Int8ToFloat", [codes], table, tensorScale=scales, zeroPoint=zero_point)
    return net.job(None)


def _real(codes: Array, quantization: Any) -> Array:
    real: Array = (codes.astype(np.float32) - quantization.zero_point) * quantization.scale
    return real


def _codes(quantization: Any, real: Array) -> Array:
    codes = np.rint(real / quantization.scale) + quantization.zero_point
    if not np.array_equal(_real(codes, quantization), real):
        raise ValueError("the results are not codes, so the runtime computed in float32")
    return np.asarray(codes, np.int8)
