"""What a rewrite can ask about a graph, and how its results are put in."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bittrue.formats.onnx.narrow import UNPACK
from bittrue.formats.onnx.source import Name, Source, SourceNode
from bittrue.tensor import Array, DType, Shape

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"

# The shape of a tensor of the graph as written. The first call converts that graph.
Probe: TypeAlias = Callable[[Name], Shape | None]
# Its value there, if that is a constant.
Folded: TypeAlias = Callable[[Name], Array | None]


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

    def uses(self, name: Name) -> int:
        return len(self.readers[name]) + (name in self.outputs)

    def only_reader(self, name: Name) -> SourceNode | None:
        readers = self.readers[name]
        is_only = len(readers) == self.uses(name) == 1 and readers[0].inputs[0] == name
        return readers[0] if is_only else None

    def is_clipped(self, node: SourceNode) -> bool:
        """The runtime takes a Relu or Clip with one reader for part of the node's QDQ group.

        Those that a QuantizeLinear makes needless are gone, and any other keeps it unfused.
        """
        after = self.only_reader(node.outputs[0])
        if not after or after.op not in ("Relu", "Clip"):
            return False
        return len(self.readers[after.outputs[0]]) == self.uses(after.outputs[0]) == 1

    def writer(self, name: Name, op: str) -> SourceNode | None:
        node = self.writers.get(name)
        return node if node and node.op == op else None

    def number(self, name: Name) -> float | None:
        """The value of a float32 constant with one element."""
        data = self.constants.get(name)
        is_number = data is not None and data.size == 1 and data.dtype == np.float32
        return float(data.item()) if data is not None and is_number else None

    def quantizer(self, name: Name) -> SourceNode | None:
        node = self.only_reader(name)
        return node if node and node.op == QUANTIZE and self.scalars(node) else None

    def dequantizer(self, name: Name) -> SourceNode | None:
        node = self.writer(name, DEQUANTIZE)
        return node if node and self._is_float32(node) else None

    def weights(self, name: Name) -> Array | None:
        """The constant behind a tensor, before any quantizing or dequantizing."""
        for op in (DEQUANTIZE, QUANTIZE):
            name = node.input(0) if (node := self.writer(name, op)) else name
        return self.constants.get(name)

    def shape_of_constant(self, name: Name) -> Shape | None:
        """Also of one that is dequantized, or has a narrow type."""
        for op in (DEQUANTIZE, QUANTIZE):
            name = node.input(0) if (node := self.writer(name, op)) else name
        if narrow := self.writer(name, UNPACK):
            return tuple(narrow.integers("shape"))
        return self.constants[name].shape if name in self.constants else None

    def quantized_type(self, node: SourceNode) -> DType | None:
        for name in (node.input(2), node.input(0) if node.op == DEQUANTIZE else ""):
            if name in self.constants:
                return self.constants[name].dtype
        return None

    def scalars(self, node: SourceNode) -> Scalars | None:
        """The parameters of a node that has one constant scale."""
        scale, dtype = self.number(node.input(1)), self.quantized_type(node)
        offset = self.constants.get(node.input(2)) if node.input(2) else np.zeros(1)
        if scale is None or offset is None or dtype is None or dtype.kind not in "iu":
            return None
        if offset.size != 1 or not 0 < scale < np.inf or not self._is_float32(node):
            return None
        return Scalars(scale, int(offset.item()), dtype)

    def _is_float32(self, node: SourceNode) -> bool:
        """Whether a quantizer or dequantizer computes in float32, and without blocks."""
        scale = self.constants.get(node.input(1))
        real_type = node.integer("precision" if node.op == QUANTIZE else "output_dtype", 0)
        if node.op == QUANTIZE and node.input(2):
            # The zero point's type says the same.
            node.integer("output_dtype", 0)
        is_float32 = scale is not None and scale.dtype == np.float32 and real_type in (0, 1)
        return is_float32 and not node.integer("block_size", 0)


Rewrite: TypeAlias = Callable[[Wiring, SourceNode], SourceNode | Sequence[SourceNode] | None]


def rewrite(source: Source, replacement: Rewrite) -> None:
    """Replaces each node for which there is a replacement, and drops what is no longer read."""
    wiring, nodes = Wiring(source), list[SourceNode]()
    for node in source.nodes:
        new = replacement(wiring, node) or node
        nodes += [new] if isinstance(new, SourceNode) else new
    keep_needed(source, wiring, nodes)


def keep_needed(source: Source, before: Wiring, nodes: Sequence[SourceNode]) -> None:
    """A node that the file itself leaves unread stays, for traces."""
    read, kept = set(before.outputs), []
    for node in reversed(nodes):
        outputs = [name for name in node.outputs if name]
        if read.intersection(outputs) or not any(map(before.uses, outputs)):
            kept.append(node)
            read.update(node.inputs)
    source.nodes = kept[::-1]
