"""Decides whether a request's leading axis is a batch of samples that each run on their own."""

import math

from bittrue.errors import Error
from bittrue.runtime.prepare import PreparedGraph, present, stored_shapes


def runs_by_sample(prepared: PreparedGraph) -> bool:
    graph = prepared.graph
    single = stored_shapes(graph, graph.inputs)
    calls, shapes = prepared.infer(single)
    if not graph.inputs or any(shapes[i][:1] != (1,) for i in graph.inputs + graph.outputs):
        return False
    free = [(graph.tensors[index].shape_signature or ())[:1] == (-1,) for index in graph.inputs]
    if not any(free):
        return True
    if not all(free):
        return False
    try:
        _, doubled = prepared.infer([(2, *shape[1:]) for shape in single])
    except Error:
        # The file calls its batch free, but something inside, often a Reshape, fixes it at 1.
        return True
    # The file defines a result for a batch. Samples may part only if that gives the same.
    batched = set(graph.inputs)
    for node, step, call in zip(graph.nodes, prepared.steps, calls, strict=True):
        if batched.isdisjoint(present(node.inputs)):
            continue
        (index,) = node.outputs
        batched.add(index)
        shape = shapes[index]
        if not shape or doubled[index] != (2 * shape[0], *shape[1:]) or not math.prod(shape):
            return False
        if step.operator.mixes_samples(call):
            return False
    return True
