"""The operators on int4 weights that have a scale for each block of a row. They stay packed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bittrue.errors import InvalidModel
from bittrue.formats.flatbuffer import Access
from bittrue.formats.tflite.subgraph import GrowingTensors
from bittrue.formats.tflite.tensors import Tensors, kept_like
from bittrue.graph import Node
from bittrue.tensor import Array, TensorSpec

_ACTIVATIONS = {"RELU": "Relu", "RELU1": "ReluN1To1", "RELU6": "Relu6"}
_NIBBLES = (np.arange(16, dtype=np.float32) + 8) % 16 - 8
# A byte's two weights.
_PAIRS = np.stack([np.tile(_NIBBLES, 16), _NIBBLES.repeat(16)], 1)


def takes_blocks(
    op: str, inputs: Sequence[int | None], outputs: Sequence[int], tensors: Tensors
) -> bool:
    counts = {"FullyConnected": (2, 3), "EmbeddingLookup": (2,)}.get(op, ())
    if len(inputs) not in counts or len(outputs) != 1 or inputs[0] is None:
        return False
    return [index in tensors.blockwise for index in (*inputs, *outputs)] == [
        False,
        True,
        *[False] * (len(inputs) - 1),
    ]


def with_packed_weights(access: Access, nodes: Sequence[Node], tensors: Tensors) -> list[Node]:
    """It adds to `tensors`."""
    rewrite = _Rewrite(access, tensors)
    for node in nodes:
        if node.unsupported or not takes_blocks(node.op, node.inputs, node.outputs, tensors):
            rewrite.nodes.append(node)
        else:
            rewrite.replace(node)
    tensors.specs = rewrite.grown.specs
    return rewrite.nodes


class _Rewrite:
    def __init__(self, access: Access, tensors: Tensors) -> None:
        self._access, self._tensors, self._name = access, tensors, ""
        self.grown, self.nodes = GrowingTensors(tensors.specs), list[Node]()

    def replace(self, node: Node) -> None:
        source, weights = node.inputs[0] or 0, node.inputs[1] or 0
        self._name = self.grown.specs[node.outputs[0]].name
        if node.op == "FullyConnected":
            self._product(node, source, weights)
        else:
            self._look_up(source, weights)
        self.nodes[-1] = replace(self.nodes[-1], outputs=node.outputs)

    def _product(self, node: Node, rows: int, weights: int) -> None:
        pairs, size = self._tensors.constants[weights], self._tensors.blockwise[weights].size
        shape, depth = self.grown.specs[rows].shape or (), 2 * pairs.shape[1]
        if not node.attributes["keep_num_dims"] and shape[1:] != (depth,):
            rows = self._emit("Reshape", rows, new_shape=(-1, depth))
        # PackedMatMul stores signed weights 8 higher.
        operands = map(
            self._constant, (kept_like(pairs, x) for x in (pairs ^ 0x88, self._scales(weights)))
        )
        sums = self._emit("PackedMatMul", rows, *operands, None, *node.inputs[2:], block_size=size)
        if activation := _ACTIVATIONS.get(node.attributes["activation"]):
            self._emit(activation, sums)

    def _look_up(self, indexes: int, table: int) -> None:
        scales, size = self._scales(table)[..., None], self._tensors.blockwise[table].size
        factors = self._emit("EmbeddingLookup", indexes, self._constant(scales))
        rows = self._emit(
            "Cast", self._emit("Gather", table, indexes, dtype="uint8"), dtype="int32"
        )
        values = self._emit("Gather", self._constant(_PAIRS), rows)
        blocks = self._emit("Reshape", values, new_shape=(-1, scales.shape[1], size))
        self._emit(
            "Reshape", self._emit("Mul", blocks, factors), new_shape=(-1, scales.shape[1] * size)
        )

    def _scales(self, weights: int) -> Array:
        (index, size), pairs = self._tensors.blockwise[weights], self._tensors.constants[weights]
        scales, count = self._tensors.constants.get(index), 2 * pairs.size // size
        if scales is None or (scales.dtype.name, scales.size) != ("float16", count):
            name = self.grown.specs[weights].name
            raise InvalidModel(f"tensor {name!r:.200} needs {count:,} constant float16 scales")
        return scales.astype(np.float32).reshape(len(pairs), -1)

    def _constant(self, values: Array) -> int:
        self._access.count_copy(values.nbytes, f"tensor {self._name!r:.200}")
        index = self.grown.add(TensorSpec(values.dtype, None, values.shape, self._name))
        self._tensors.constants[index] = values
        return index

    def _emit(self, op: str, *inputs: int | None, dtype: str = "float32", **attributes: Any) -> int:
        result = self.grown.add(TensorSpec(dtype, None, (), self._name))
        self.nodes.append(Node(op, inputs, (result,), attributes))
        return result
