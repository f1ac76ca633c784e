"""ONNX's integers of 2 and 4 bits.

A constant stays packed, and an UNPACK node gives its values as bytes to whatever needs them so.
Computed tensors are held in bytes too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bittrue.arithmetic.products.packed import unpack
from bittrue.formats.onnx.source import SourceNode
from bittrue.tensor import Array, DType, Shape

UNPACK = "bittrue.Unpack"


class Narrow(NamedTuple):
    name: str
    bits: int
    holder: DType

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.holder == np.int8 else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    def values(self, packed: Array, shape: Shape) -> Array:
        unsigned = unpack(packed, self.bits)[: np.prod(shape, dtype=np.int64)].view(self.holder)
        # Flipping the sign bit counts from the lowest value.
        return np.asarray((unsigned ^ -self.lowest) + self.lowest).reshape(shape)


# By ONNX's number for the datatype.
NARROW = {
    21: Narrow("uint4", 4, np.dtype(np.uint8)),
    22: Narrow("int4", 4, np.dtype(np.int8)),
    25: Narrow("uint2", 2, np.dtype(np.uint8)),
    26: Narrow("int2", 2, np.dtype(np.int8)),
}


@dataclass(frozen=True, eq=False)
class Packed:
    """A constant as the file has it: all its values in one run of bytes."""

    data: Array
    type: int
    shape: Shape


def note_narrow_types(nodes: Sequence[SourceNode]) -> None:
    """Converters are given bytes, but two operators must know the type that those stand for."""
    types = {node.outputs[0]: node.attributes["type"] for node in nodes if node.op == UNPACK}
    for node in nodes:
        if node.op.endswith("GatherBlockQuantized"):
            node.attributes = {**node.attributes, "type": types.get(node.input(0), 0)}
        if node.op in ("QuantizeLinear", "com.microsoft.QuantizeLinear") and node.input(2) in types:
            stated = node.attributes.get("output_dtype") or types[node.inputs[2]]
            node.attributes = {**node.attributes, "output_dtype": stated}
