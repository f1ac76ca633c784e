"""Marks the operands that give a shape and follow from an input's values, not only its sizes."""

from dataclasses import replace

from bittrue.formats.tflite.subgraph import GrowingTensors
from bittrue.graph import Graph, Node
from bittrue.limits import MAX_RANK

# By operator: the positions of those operands.
_SHAPE_OPERANDS = {
    **dict.fromkeys(("TransposeConv", "Fill"), (0,)),
    **dict.fromkeys(
        ("Reshape", "BroadcastTo", "Tile", "Pad", "PadV2", "MirrorPad", "TopKV2"), (1,)
    ),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), (1,)),
    **dict.fromkeys(("NonMaxSuppressionV4", "NonMaxSuppressionV5", "Slice"), (2,)),
}
# TFLite Micro takes every shape from the file.
_WITH_STORED_SHAPES = ("tflite-micro", "cmsis-nn", "cmsis-nn-single-rounding")


def with_run_time_shapes(graph: Graph) -> Graph:
    """An Identity that `decides_sizes` passes each such operand on."""
    if not _can_be_cut(graph):
        return graph
    varying: set[int | None] = {*graph.inputs, *(state.before for state in graph.states)}
    tensors, nodes = GrowingTensors(graph.tensors), []
    for node in graph.nodes:
        inputs, positions = list(node.inputs), _SHAPE_OPERANDS.get(node.op, ())
        for position, index in enumerate(node.inputs):
            if index is not None and index in varying and position in positions:
                inputs[position] = passed = tensors.add(graph.tensors[index])
                passing = Node("Identity", (index,), (passed,))
                nodes.append(replace(passing, decides_sizes=True, example=_example(node, graph)))
        attributes = {name: x for name, x in node.attributes.items() if name != "stored_shape"}
        nodes.append(replace(node, inputs=tuple(inputs), attributes=attributes))
        if node.op not in ("Shape", "Rank") and not varying.isdisjoint(inputs):
            varying.update(node.outputs)
    if len(nodes) == len(graph.nodes):
        return graph
    variants = dict.fromkeys(_WITH_STORED_SHAPES, lambda: graph)
    return replace(graph, tensors=tuple(tensors.specs), nodes=tuple(nodes), variants=variants)


def _can_be_cut(graph: Graph) -> bool:
    """A graph that is wired wrongly stays whole, for the planner to word the error."""
    given = [*graph.inputs, *(state.before for state in graph.states), *graph.constants]
    known: set[int | None] = {None, *given}
    for node in graph.nodes:
        if node.subgraphs or node.unsupported or not known.issuperset(node.inputs):
            return False
        known.update(node.outputs)
    count = len(given) + sum(len(node.outputs) for node in graph.nodes)
    is_sound = len(known) == 1 + count and known.issuperset(graph.outputs)
    return is_sound and bool(graph.outputs) and not graph.initializer


def _example(node: Node, graph: Graph) -> tuple[int, ...]:
    """The shape that the file stores for the result, or else values that keep it small."""
    if node.op in ("TransposeConv", "Fill", "Reshape", "BroadcastTo") and node.outputs:
        return graph.tensors[node.outputs[0]].shape or ()
    return (0 if "Pad" in node.op else 1,) * 2 * MAX_RANK
