"""Replaces DequantizeLinear, operator, QuantizeLinear by one operator on quantized values.

The groups are those that ONNX Runtime fuses by default on x86-64. Which they are shows in the
results, since the others are summed in float32.
"""

from dataclasses import replace

import numpy as np

from bittrue.formats.onnx.rewrites.pairs import MOVES
from bittrue.formats.onnx.rewrites.wiring import QUANTIZE, Wiring, keep_needed
from bittrue.formats.onnx.source import Name, Source, SourceNode
from bittrue.tensor import DType

_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
_ON_QUANTIZED = (*MOVES, "Gather", "Flatten", "Expand", "Tile", "Split", "DepthToSpace", "Resize")
_BYTES = (np.dtype(np.int8), np.dtype(np.uint8))


def fuse_groups(source: Source) -> None:
    wiring = Wiring(source)
    replaced: dict[SourceNode, SourceNode | None] = {}
    for node in source.nodes:
        quantizers = [wiring.quantizer(name) for name in node.outputs]
        if fused := _fused(wiring, node, quantizers):
            replaced[node] = fused
            replaced |= {x: None for x in quantizers if x and x.outputs[0] in fused.outputs}
    keep_needed(source, wiring, [x for node in source.nodes if (x := replaced.get(node, node))])


def _fused(
    wiring: Wiring, node: SourceNode, quantizers: list[SourceNode | None]
) -> SourceNode | None:
    sources = [wiring.dequantizer(name) for name in node.inputs]
    if node.op in _ON_QUANTIZED:
        return _on_quantized(wiring, node, sources[0], quantizers) if sources else None
    data = (
        sources[1:]
        if node.op == "Where"
        else sources[:2]
        if node.op in ("Conv", "Gemm")
        else sources
    )
    types = [wiring.quantized_type(each) if each else None for each in data]
    if not data or len(quantizers) > 1 or not all(x is not None and x in _BYTES for x in types):
        return None
    operands = [name for each in data if each for name in _three(each)]
    (result,) = quantizers
    if result and wiring.quantized_type(result) != types[0]:
        return None
    if node.op in ("Conv", "MatMul", "Gemm"):
        return _product(wiring, node, operands, types, result) if len(data) == 2 else None
    if not result or len(set(types)) > 1 or not all(x and wiring.scalars(x) for x in data):
        return None
    output, attributes = _three(result)[1:], dict(node.attributes)
    if node.op == "Concat":
        operands = [*output, *operands]
    elif node.op == "Where":
        operands = [node.inputs[0], *operands, *output]
    elif node.op in (*_UNARY, "Add", "Mul") and set(node.integers("dilations", [])) <= {1}:
        operands += output
        attributes.pop("dilations", None)
        attributes |= {"opset": node.opset} if node.op == "Softmax" else {}
    else:
        return None
    op = f"com.microsoft.QLinear{node.op}"
    return replace(node, op=op, inputs=operands, outputs=result.outputs, attributes=attributes)


def _three(node: SourceNode) -> list[Name]:
    return [node.input(position) for position in range(3)]


def _on_quantized(
    wiring: Wiring,
    node: SourceNode,
    source: SourceNode | None,
    quantizers: list[SourceNode | None],
) -> SourceNode | None:
    """Operators that only pick values need no floats if the scales before and after agree."""
    if node.op == "Resize" and node.attributes.get("mode", "nearest") != "nearest":
        return None
    if not source or not (scales := wiring.scalars(source)) or scales.dtype not in _BYTES:
        return None
    if scales.scale <= 0 or not all(x and wiring.scalars(x) == scales for x in quantizers):
        return None
    outputs = [each.outputs[0] for each in quantizers if each]
    return replace(node, inputs=[source.inputs[0], *node.inputs[1:]], outputs=outputs)


def _product(
    wiring: Wiring,
    node: SourceNode,
    operands: list[Name],
    types: list[DType | None],
    result: SourceNode | None,
) -> SourceNode | None:
    if types[0] == np.int8 and (node.op != "Gemm" or types[1] != np.int8):
        return None
    if wiring.is_clipped(node) or not _has_scales_per_output(wiring, node):
        return None
    # A float32 result is for readers that all want floats.
    if not result and any(each.op == QUANTIZE for each in wiring.readers[node.outputs[0]]):
        return None
    output, outputs = (_three(result)[1:], result.outputs) if result else ([], node.outputs)
    if node.op == "MatMul":
        if result:
            return replace(node, op="QLinearMatMul", inputs=operands + output, outputs=outputs)
        by_kind = [operands[position] for position in (0, 3, 1, 4, 2, 5)]
        return replace(node, op="com.microsoft.MatMulIntegerToFloat", inputs=by_kind)
    if (bias := _integer_bias(wiring, node, operands)) is None:
        return None
    if node.op == "Conv":
        inputs = [*operands, *output, bias]
        return replace(node, op="QLinearConv", inputs=inputs, outputs=outputs) if result else None
    attributes = dict(node.attributes)
    if {attributes.pop("beta", 1.0), attributes.get("alpha", 1.0)} != {1.0} and bias:
        return None
    inputs = [*operands, bias, *output]
    return SourceNode("com.microsoft.QGemm", inputs, outputs, attributes, node.opset, node.index)


def _has_scales_per_output(wiring: Wiring, node: SourceNode) -> bool:
    values, weights = (wiring.dequantizer(name) for name in node.inputs[:2])
    if not (values and weights and wiring.scalars(values)):
        return False
    if wiring.scalars(weights):
        return True
    stored, scales = wiring.weights(node.inputs[1]), wiring.constants[weights.inputs[1]]
    if stored is None or scales.ndim != 1:
        return False
    axis = 0 if node.op == "Conv" or node.attributes.get("transB") else stored.ndim - 1
    return weights.attributes.get("axis", 1) in (axis, axis - stored.ndim)


def _integer_bias(wiring: Wiring, node: SourceNode, operands: list[Name]) -> Name | None:
    """An empty name if there is no bias, and None if it cannot be added to the accumulators."""
    if not node.input(2):
        return ""
    stored = wiring.dequantizer(node.input(2))
    if not stored or wiring.quantized_type(stored) != np.int32:
        return None
    names = operands[1], operands[4], stored.inputs[1]
    input_scale, weight_scale, scale = (wiring.constants[name].reshape(-1) for name in names)
    if scale.size not in (1, weight_scale.size) and weight_scale.size != 1:
        return None
    # The runtime checks the bias's scale for a Conv, and ignores it for a Gemm.
    fits = node.op == "Gemm" or np.allclose(scale, input_scale * weight_scale, 1e-2, 1e-6)
    return stored.inputs[0] if fits else None
