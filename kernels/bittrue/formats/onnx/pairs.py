"""Finds QuantizeLinear and DequantizeLinear nodes, and moves them as ONNX Runtime does."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bittrue.formats.onnx.source import MadeUp, Name, Source, SourceNode
from bittrue.tensor import DType

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
# A pair on one side of these is repeated on the other.
MOVES = ("MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice")


class Scalars(NamedTuple):
    scale: float
    zero_point: int
    dtype: DType


class Wiring:
    """Who writes and who reads each tensor, at the moment when this was made."""

    def __init__(self, source: Source) -> None:
        self.constants = source.constants
        self.outputs: set[Name] = {port.name for port in source.outputs}
        self.writers = {name: node for node in source.nodes for name in node.outputs if name}
        self.readers: dict[Name, list[SourceNode]] = defaultdict(list)
        for node in source.nodes:
            for name in filter(None, node.inputs):
                self.readers[name].append(node)

    def only_reader(self, name: Name) -> SourceNode | None:
        readers = self.readers[name]
        is_only = len(readers) == 1 and name not in self.outputs and readers[0].inputs[0] == name
        return readers[0] if is_only else None

    def quantizer(self, name: Name) -> SourceNode | None:
        node = self.only_reader(name)
        return node if node and node.op == QUANTIZE and self.scalars(node) else None

    def dequantizer(self, name: Name) -> SourceNode | None:
        node = self.writers.get(name)
        return node if node and node.op == DEQUANTIZE and len(node.inputs) > 1 else None

    def quantized_type(self, node: SourceNode) -> DType | None:
        for name in (node.input(2), node.input(0) if node.op == DEQUANTIZE else ""):
            if name in self.constants:
                return self.constants[name].dtype
        return None

    def scalars(self, node: SourceNode) -> Scalars | None:
        """The parameters of a node that has one constant scale."""
        scale, dtype = self.constants.get(node.input(1)), self.quantized_type(node)
        offset = self.constants.get(node.input(2)) if node.input(2) else np.zeros(1)
        if scale is None or offset is None or dtype is None or dtype.kind not in "iu":
            return None
        if scale.size != 1 or offset.size != 1 or not 0 < scale.item() < np.inf:
            return None
        return Scalars(float(scale.item()), int(offset.item()), dtype)


def normalize_pairs(source: Source) -> None:
    _drop_idle_activations(source)
    _carry_backward(source)
    _carry_forward(source)
    _quantize_float_weights(source)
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
    codes, parameters = MadeUp(result, "codes"), like.inputs[1:]
    return [
        replace(like, op=QUANTIZE, inputs=[real, *parameters], outputs=[codes]),
        replace(like, op=DEQUANTIZE, inputs=[codes, *parameters], outputs=[result]),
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
        if scales and scales.dtype.itemsize == 1 and not is_quantized:
            node.outputs[0] = MadeUp(name, "moved")
            nodes += _pair(before, node.outputs[0], name)
            wiring.writers[name] = nodes[-1]
    source.nodes = nodes


def _quantize_float_weights(source: Source) -> None:
    """Between two pairs, float32 weights become int8 over their whole range, and the bias int32."""
    wiring, constants, nodes = Wiring(source), source.constants, []

    def store(node: SourceNode, position: int, *operands: ArrayLike) -> None:
        result = MadeUp(node.outputs[0], f"operand{position}")
        names: list[Name] = [MadeUp(result, each) for each in ("codes", "scale", "zero_point")]
        constants.update(zip(names, map(np.asarray, operands), strict=True))
        nodes.append(SourceNode(DEQUANTIZE, names, [result], {}, node.opset, node.index))
        node.inputs[position] = result

    for node in source.nodes:
        if unit := _unit_before_float_weights(wiring, node):
            real = constants[node.inputs[1]]
            with np.errstate(all="ignore"):
                low, high = real.min(initial=0), real.max(initial=0)
                scale = (high - low) / np.float32(255) if high > low else np.float32(1)
                zero_point = np.rint(np.clip(np.float32(-128) - low / scale, -128, 127))
                codes = np.clip(np.rint(real / scale) + zero_point, -128, 127)
                store(node, 1, codes.astype(np.int8), scale, zero_point.astype(np.int8))
                if node.input(2):
                    step = np.float32(unit) * scale
                    codes = np.rint(constants[node.inputs[2]] / step)
                    store(node, 2, codes.astype(np.int32), step, np.int32(0))
        nodes.append(node)
    source.nodes = nodes


def _unit_before_float_weights(wiring: Wiring, node: SourceNode) -> float | None:
    """The input's scale, if this is a node whose weights the runtime quantizes."""
    if node.op not in ("Conv", "ConvTranspose", "Gemm"):
        return None
    weights, bias = (wiring.constants.get(node.input(position)) for position in (1, 2))
    if weights is None or weights.dtype != np.float32:
        return None
    if node.input(2) and (bias is None or bias.ndim != 1):
        return None
    before, after = wiring.dequantizer(node.input(0)), wiring.only_reader(node.outputs[0])
    while after and after.op in ("Relu", "Clip"):
        after = wiring.only_reader(after.outputs[0])
    scales = wiring.scalars(before) if before and after and after.op == QUANTIZE else None
    return scales.scale if scales else None


def _make_unsigned(source: Source) -> None:
    """int8 values with a single use are computed as uint8. Sums and averages round differently."""
    wiring = Wiring(source)
    for node in source.nodes:
        scales = wiring.scalars(node) if node.op == QUANTIZE else None
        after = wiring.only_reader(node.outputs[0])
        if not scales or scales.dtype != np.int8 or not after or after.op != DEQUANTIZE:
            continue
        uses = len(wiring.readers[after.outputs[0]]) + (after.outputs[0] in wiring.outputs)
        if uses == 1 and after.input(2) and wiring.scalars(after) == scales:
            node.inputs[2] = after.inputs[2] = MadeUp(node.outputs[0], "zero_point")
            source.constants[node.inputs[2]] = np.array(scales.zero_point + 128, np.uint8)
            source.unsigned.add(node.outputs[0])
