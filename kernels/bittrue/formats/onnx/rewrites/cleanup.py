"""Small simplifications, which also decide where other rewrites apply."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from bittrue.formats.onnx.rewrites.wiring import DEQUANTIZE, QUANTIZE, Wiring
from bittrue.formats.onnx.source import Name, Source, SourceNode

_MERGED = (QUANTIZE, "DynamicQuantizeLinear", "Sub")
_NEUTRAL_OPERAND = {"Add": 0.0, "Sub": 0.0, "Mul": 1.0, "Div": 1.0}


def share_conversions(source: Source) -> None:
    """The runtime treats its own QuantizeLinear and DequantizeLinear as it does ONNX's."""
    for node in source.nodes:
        if node.op in (f"com.microsoft.{QUANTIZE}", f"com.microsoft.{DEQUANTIZE}"):
            node.op = node.op.rpartition(".")[2]


def bypass_copies(source: Source) -> None:
    """Readers skip nodes that change nothing, and nodes that repeat an earlier one."""
    wiring, nodes = Wiring(source), []
    originals: dict[Name, Name] = {}
    firsts: dict[Hashable, SourceNode] = {}
    for node in source.nodes:
        node.inputs = [originals.get(name, name) for name in node.inputs]
        first = firsts.setdefault(_key(wiring, node), node) if node.op in _MERGED else node
        same = [node.input(0)] if _is_copy(wiring, node) else first.outputs
        if same == node.outputs or not wiring.outputs.isdisjoint(node.outputs):
            nodes.append(node)
            continue
        if first is not node:
            # Its attributes equal the first's, which are checked there.
            dict(node.attributes)
        originals.update(zip(node.outputs, same, strict=True))
        source.aliases.update(zip(node.outputs, same, strict=True))
    source.nodes = nodes


def restore_names(source: Source) -> None:
    """Traces show the outputs of the nodes that were skipped."""
    writers = Wiring(source).writers
    present = {*writers, *source.constants, *(port.name for port in source.inputs)}
    for name, original in source.aliases.items():
        if name and original in present:
            source.nodes.append(
                SourceNode("Identity", [original], [name], {}, source.nodes[0].opset)
            )
            source.unsigned |= {name} if original in source.unsigned else set()


def _is_copy(wiring: Wiring, node: SourceNode) -> bool:
    if len(node.outputs) != 1 or not node.input(0):
        return False
    if node.op in _NEUTRAL_OPERAND:
        is_scalar = np.ndim(wiring.constants.get(node.input(1), ())) == 0
        return is_scalar and wiring.number(node.input(1)) == _NEUTRAL_OPERAND[node.op]
    return node.op == "Identity" or (node.op == "Dropout" and not node.input(2))


def _key(wiring: Wiring, node: SourceNode) -> Hashable:
    """Scalar constants count by their value."""

    def operand(name: Name) -> Hashable:
        data = wiring.constants.get(name)
        return name if data is None or data.ndim else (data.dtype, data.tobytes())

    attributes = repr(sorted(node.afresh().attributes.items()))
    return node.op, attributes, *map(bool, node.outputs), *map(operand, node.inputs)


def quotient(wiring: Wiring, node: SourceNode) -> SourceNode | None:
    """`y * (1 / x)` becomes `y / x`."""
    for name, other in zip(node.inputs, node.inputs[::-1], strict=True):
        inverse = wiring.writer(name, "Div") if node.op == "Mul" else None
        if inverse and wiring.uses(name) == 1 and wiring.number(inverse.input(0)) == 1:
            return replace(node, op="Div", inputs=[other, inverse.input(1)])
    return None
