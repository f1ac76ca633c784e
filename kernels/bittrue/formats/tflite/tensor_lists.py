"""How the converter writes a loop's result into row `i` of a sequence, as Keras's cells need.

It cuts out the rows before and after, and joins them around the new one. Those pieces change their
shapes from step to step. One DynamicUpdateSlice gives the same, and keeps every shape fixed.
"""

from collections import Counter
from dataclasses import replace

from bittrue.formats.tflite.subgraph import GrowingTensors
from bittrue.graph import Graph, Node


class _MismatchError(Exception):
    pass


def with_rows_set_in_place(graph: Graph) -> Graph:
    finder, nodes, replaced = _Finder(graph), [], set[int]()
    for node in graph.nodes:
        try:
            steps, pieces = finder.as_update(node)
        except _MismatchError:
            steps, pieces = [node], []
        nodes += steps
        replaced.update(map(id, pieces))
    reads = Counter([*graph.outputs, *(index for node in nodes for index in node.inputs)])
    kept = []
    for node in reversed(nodes):
        if id(node) in replaced and not reads[node.outputs[0]]:
            reads.subtract(node.inputs)
        else:
            kept.append(node)
    return replace(graph, nodes=tuple(kept[::-1]), tensors=tuple(finder.tensors.specs))


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._constants, self.tensors = graph.constants, GrowingTensors(graph.tensors)
        self._makers: dict[int | None, Node] = {
            x.outputs[0]: x for x in graph.nodes if len(x.outputs) == 1
        }

    def as_update(self, joining: Node) -> tuple[list[Node], list[Node]]:
        """The nodes that take its place, and those that it may leave unread."""
        if not self._is(joining, "Concatenation", 3) or joining.attributes.get("axis"):
            raise _MismatchError
        head, tail = (self._maker(index, "Slice", 3) for index in joining.inputs[::2])
        size, begin = (self._maker(x, "Concatenation", 2) for x in (head.inputs[2], tail.inputs[1]))
        here, after = (self._maker(x.inputs[0], "Reshape", 2) for x in (size, begin))
        step = self._maker(after.inputs[0], "Add", 2)
        sequence, row = head.inputs[0], joining.inputs[1]
        specs = [self.tensors.specs[index or 0] for index in (sequence, row, *joining.outputs)]
        if not (
            tail.inputs[0] == sequence
            and step.inputs[0] == here.inputs[0]
            and step.attributes.get("activation", "NONE") == "NONE"
            and self._are(1, step.inputs[1])
            and self._are(0, head.inputs[1], begin.inputs[1])
            and self._are(-1, size.inputs[1], tail.inputs[2])
            and (specs[1].shape_signature or ())[:1] == (1,)
            and all(each.quantization == specs[0].quantization for each in specs)
        ):
            raise _MismatchError
        corner = self.tensors.add(self.tensors.specs[begin.outputs[0]])
        start = replace(begin, inputs=(size.inputs[0], begin.inputs[1]), outputs=(corner,))
        update = Node("DynamicUpdateSlice", (sequence, row, corner), joining.outputs)
        return [start, update], [head, tail, size, begin, after]

    def _maker(self, tensor: int | None, op: str, inputs: int) -> Node:
        if (node := self._makers.get(tensor)) is None or not self._is(node, op, inputs):
            raise _MismatchError
        return node

    @staticmethod
    def _is(node: Node, op: str, inputs: int) -> bool:
        is_plain = not node.unsupported and None not in node.inputs
        return is_plain and (node.op, len(node.inputs), len(node.outputs)) == (op, inputs, 1)

    def _are(self, value: int, *tensors: int | None) -> bool:
        constants = (None if i is None else self._constants.get(i) for i in tensors)
        return all(each is not None and (each == value).all() for each in constants)
