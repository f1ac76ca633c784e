"""Decides whether a request's leading axis is a batch of samples that each run on their own."""

from collections.abc import Callable

from bittrue.errors import Error
from bittrue.runtime.planning.free_sizes import FreeSizes
from bittrue.runtime.planning.inferred import Inferred, present, stored_shapes
from bittrue.runtime.planning.prepare import PreparedGraph
from bittrue.sizes import provably


def runs_by_sample(prepared: PreparedGraph, free_sizes: Callable[[], FreeSizes | None]) -> bool:
    graph = prepared.graph
    single = stored_shapes(graph, graph.inputs)
    shapes = prepared.stored.shapes
    if not graph.inputs or any(shapes[i][:1] != (1,) for i in graph.inputs + graph.outputs):
        return False
    free = [(graph.tensors[index].shape_signature or ())[:1] == (-1,) for index in graph.inputs]
    if not any(free):
        return True
    if not all(free):
        return False
    twice = [(2, *shape[1:]) for shape in single]
    mixes, symbolic = _mixes_samples(prepared), free_sizes()
    if (
        mixes
        and symbolic
        and symbolic.takes(list(dict(zip(graph.inputs, twice, strict=True)).values()))
    ):
        return False
    try:
        doubled = prepared.infer(twice)
    except Error:
        # The file calls its batch free, but something inside, often a Reshape, fixes it at 1.
        return True
    if mixes:
        return False
    # The file defines a result for a batch. Samples may part only if that gives the same.
    batched = set(graph.inputs)
    for index, step in prepared.stored.steps.items():
        node = graph.nodes[index]
        inputs = present(node.inputs)
        for tensor, operand in zip(inputs, step.call.inputs, strict=True):
            is_data = tensor not in batched and operand.role != "shape"
            if is_data and _knows_the_batch_size(tensor, prepared.stored, doubled):
                return False
        if batched.isdisjoint(inputs):
            continue
        batched.update(node.outputs)
        for shape, longer in ((shapes[i], doubled.shapes[i]) for i in node.outputs):
            if not shape or 0 in shape or longer != (2 * shape[0], *shape[1:]):
                return False
    # Two samples may fit where more do not, as in a slice of the first three.
    if symbolic:
        batches = [symbolic.shape(index)[0] for index in graph.inputs]
        for index in batched:
            if not any(provably(symbolic.shape(index)[0] == shapes[index][0] * x) for x in batches):
                return False
    return batched.issuperset(graph.outputs)


def _mixes_samples(prepared: PreparedGraph) -> bool:
    batched = set(prepared.graph.inputs)
    for step in prepared.stored.steps.values():
        if not batched.isdisjoint(step.inputs):
            if step.operator.mixes_samples(step.call):
                return True
            batched.update(step.outputs)
    return False


def _knows_the_batch_size(tensor: int, single: Inferred, doubled: Inferred) -> bool:
    """For a tensor that follows from constants and shapes alone."""
    one, two = single.constants.get(tensor), doubled.constants.get(tensor)
    if one is None or two is None:
        return single.shapes[tensor] != doubled.shapes[tensor]
    return one is not two and (one.shape, one.tobytes()) != (two.shape, two.tobytes())
