"""Merges, moves and retypes pairs of QuantizeLinear and DequantizeLinear as ONNX Runtime does."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bittrue.arithmetic.rounding import round_away
from bittrue.formats.onnx.rewrites.wiring import DEQUANTIZE, QUANTIZE, Scalars, Wiring
from bittrue.formats.onnx.source import MadeUp, Name, Source, SourceNode
from bittrue.tensor import Array

# A pair on one side of these is repeated on the other.
MOVES = ("MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice")


def merge_double_pairs(source: Source) -> None:
    """Two pairs in a row become one, over the range that they share."""
    wiring, dropped = Wiring(source), set[SourceNode]()
    for node in source.nodes:
        first = wiring.scalars(node) if node.op == QUANTIZE and node not in dropped else None
        while first and (inner := _second_pair(wiring, node, first)):
            dropped.update(inner[:2])
            last, second = wiring.readers[inner[1].outputs[0]], inner[2]
            wiring.readers[node.outputs[0]] = last
            if first != second:
                first = _overlap(first, second)
                scale, zero_point = (MadeUp(inner[1].outputs[0], x) for x in ("scale", "merged"))
                source.constants[scale] = np.array(first.scale, np.float32)
                source.constants[zero_point] = np.array(first.zero_point, first.dtype)
                node.inputs[1:] = scale, zero_point
            for each in last:
                each.inputs = [node.outputs[0], *node.inputs[1:]]
    source.nodes = [node for node in source.nodes if node not in dropped]


def _second_pair(
    wiring: Wiring, node: SourceNode, first: Scalars
) -> tuple[SourceNode, SourceNode, Scalars] | None:
    """The DequantizeLinear and the QuantizeLinear in the middle, and the latter's parameters."""

    def undoes(each: SourceNode, scalars: Scalars) -> bool:
        return each.op == DEQUANTIZE and bool(each.input(2)) and wiring.scalars(each) == scalars

    middle = wiring.only_reader(node.outputs[0])
    after = wiring.quantizer(middle.outputs[0]) if middle and undoes(middle, first) else None
    second = wiring.scalars(after) if after else None
    if not (middle and after and second) or second.dtype != first.dtype:
        return None
    last = wiring.readers[after.outputs[0]]
    is_pair = last and all(undoes(each, second) for each in last)
    return (middle, after, second) if is_pair and after.outputs[0] not in wiring.outputs else None


def _overlap(first: Scalars, second: Scalars) -> Scalars:
    limits = np.array([np.iinfo(first.dtype).min, np.iinfo(first.dtype).max], np.float32)
    lows, highs = np.array([(limits - x.zero_point) * x.scale for x in (first, second)]).T
    scale = (highs.min() - lows.max()) / (limits[1] - limits[0])
    if not 0 < scale < np.inf:
        return first
    return Scalars(float(scale), int(round_away(limits[0] - lows.max() / scale)), first.dtype)


def normalize_pairs(source: Source) -> None:
    _carry_backward(source)
    _carry_forward(source)
    _quantize_float_weights(source)
    _drop_idle_activations(source)
    _make_unsigned(source)


def _drop_idle_activations(source: Source) -> None:
    """A Relu or Clip does nothing if the QuantizeLinear after it saturates there anyway."""
    wiring, idle = Wiring(source), set()
    for node in source.nodes:
        if node.op not in ("Relu", "Clip") or not node.input(0):
            continue
        after = wiring.quantizer(node.outputs[0])
        if not after or not (scales := wiring.scalars(after)):
            continue
        limits = [0.0 if node.op == "Relu" else -np.inf, np.inf]
        for side, name in enumerate(node.inputs[1:3]):
            if name:
                given = source.constants.get(name, np.empty(0))
                limits[side] = given.item() if given.size == 1 else np.nan
        low, high = np.rint(np.array(limits) / scales.scale) + scales.zero_point
        if low <= np.iinfo(scales.dtype).min and high >= np.iinfo(scales.dtype).max:
            after.inputs[0] = node.inputs[0]
            idle.add(node)
    source.nodes = [node for node in source.nodes if node not in idle]


def _pair(like: SourceNode, real: Name, result: Name) -> list[SourceNode]:
    quantized, parameters = MadeUp(result, "quantized"), like.inputs[1:]
    return [
        replace(like, op=QUANTIZE, inputs=[real, *parameters], outputs=[quantized]),
        replace(like, op=DEQUANTIZE, inputs=[quantized, *parameters], outputs=[result]),
    ]


def _carry_backward(source: Source) -> None:
    wiring, nodes = Wiring(source), []
    carried: dict[Name, SourceNode] = {}
    for node in reversed(source.nodes):
        nodes.append(node)
        after = carried.get(node.outputs[0]) or wiring.quantizer(node.outputs[0])
        if node.op not in MOVES or not after or not (name := node.input(0)):
            continue
        if wiring.dequantizer(name) or name in source.constants:
            continue
        node.inputs[0] = MadeUp(node.outputs[0], "input")
        nodes += reversed(_pair(after, name, node.inputs[0]))
        if wiring.readers[name] == [node] and name not in wiring.outputs:
            carried[name] = after
    source.nodes = nodes[::-1]


def _carry_forward(source: Source) -> None:
    wiring, nodes = Wiring(source), []
    for node in source.nodes:
        nodes.append(node)
        before, name = wiring.dequantizer(node.input(0)), node.outputs[0]
        if node.op not in MOVES or not before or not before.input(2) or not name:
            continue
        scales = wiring.scalars(before)
        is_quantized = any(each.op == QUANTIZE for each in wiring.readers[name])
        if scales and not is_quantized:
            node.outputs[0] = MadeUp(name, "moved")
            nodes += _pair(before, node.outputs[0], name)
            wiring.writers[name] = nodes[-1]
    source.nodes = nodes


def _quantize_float_weights(source: Source) -> None:
    """Between two pairs, float32 weights become int8 over their whole range, and a bias int32.

    That holds whether or not the group is then fused.
    """
    wiring, constants, nodes = Wiring(source), source.constants, []

    def store(node: SourceNode, position: int, *operands: ArrayLike) -> None:
        result = MadeUp(node.outputs[0], f"operand{position}")
        names: list[Name] = [MadeUp(result, x) for x in ("quantized", "scale", "zero_point")]
        constants.update(zip(names, map(np.asarray, operands), strict=True))
        nodes.append(SourceNode(DEQUANTIZE, names, [result], {"axis": 0}, node.opset, node.index))
        node.inputs[position] = result

    for node in source.nodes:
        if input_scale := _input_scale_between_pairs(wiring, node):
            scale, real = _weight_scale(wiring, node), constants.get(node.input(1))
            if real is not None and real.dtype == np.float32:
                low, high = real.min(initial=0), real.max(initial=0)
                scale = np.asarray((high - low) / np.float32(255) if high > low else np.float32(1))
                zero_point = np.rint(np.clip(np.float32(-128) - low / scale, -128, 127))
                quantized = np.clip(np.rint(real / scale) + zero_point, -128, 127)
                store(node, 1, quantized.astype(np.int8), scale, zero_point.astype(np.int8))
            if scale is not None and node.input(2):
                step = np.float32(input_scale) * scale
                quantized = np.rint(constants[node.inputs[2]] / step).astype(np.int32)
                store(node, 2, quantized, step, np.zeros_like(step, np.int32))
        nodes.append(node)
    source.nodes = nodes


def _input_scale_between_pairs(wiring: Wiring, node: SourceNode) -> float | None:
    """None unless the runtime quantizes this node's float32 constants."""
    if node.op not in ("Conv", "ConvTranspose", "Gemm"):
        return None
    if node.input(2) and np.ndim(wiring.constants.get(node.input(2), 0)) != 1:
        return None
    before, after = wiring.dequantizer(node.input(0)), wiring.only_reader(node.outputs[0])
    while after and after.op in ("Relu", "Clip"):
        after = wiring.only_reader(after.outputs[0])
    scales = wiring.scalars(before) if before and after and after.op == QUANTIZE else None
    return scales.scale if scales else None


def _weight_scale(wiring: Wiring, node: SourceNode) -> Array | None:
    """Of quantized weights, if they have one scale, or one for each value of the bias."""
    if not (stored := wiring.dequantizer(node.input(1))):
        return None
    scale, weights = wiring.constants[stored.inputs[1]], wiring.weights(node.inputs[1])
    if scale.size == 1:
        return scale.reshape(())
    if weights is None or scale.shape != np.shape(wiring.constants.get(node.input(2), 0)):
        return None
    axis = int(node.op == "Gemm" and not node.integer("transB", 0))
    return scale if stored.integer("axis", 1) in (axis, axis - weights.ndim) else None


def _make_unsigned(source: Source) -> None:
    """int8 values with a single use are computed as uint8. Sums and averages round differently."""
    wiring = Wiring(source)
    for node in source.nodes:
        scales = wiring.scalars(node) if node.op == QUANTIZE else None
        after = wiring.only_reader(node.outputs[0])
        if not scales or scales.dtype != np.int8 or not after or after.op != DEQUANTIZE:
            continue
        # A constant has been quantized ahead, and stays int8.
        if (
            node.input(0) not in source.constants
            and wiring.uses(after.outputs[0]) == 1
            and after.input(2)
            and wiring.scalars(after) == scales
        ):
            node.inputs[2] = after.inputs[2] = MadeUp(node.outputs[0], "zero_point")
            source.constants[node.inputs[2]] = np.array(scales.zero_point + 128, np.uint8)
            source.unsigned.add(node.outputs[0])
