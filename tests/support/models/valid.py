"""Generated files of every kind that we read: each operator and datatype, state and subgraphs."""

from dataclasses import replace

from bittrue.formats.tflite.writer import write_tflite
from support.cases import (
    elementwise_cases,
    movement_cases,
    product_cases,
    random_cases,
    recurrent_cases,
    reduction_cases,
)
from support.models import stateful
from support.models.graphs import GraphBuilder, pair_model, weighing_model
from support.models.random_graphs import RandomGraph

# Each family's makers, and the datatypes that they take for an operator.
_FAMILIES = (
    (elementwise_cases.MAKERS, elementwise_cases.DATATYPES.get),
    (movement_cases.MAKERS, movement_cases.LITERT_DATATYPES.get),
    (product_cases.MAKERS, product_cases.DTYPES.get),
    (reduction_cases.MAKERS, reduction_cases.DATATYPES.get),
    (recurrent_cases.MAKERS, lambda op: recurrent_cases.FLOATS + ("int8",) * ("RNN" not in op)),
)
OPERATORS = {op: (make, types(op)) for makers, types in _FAMILIES for op, make in makers.items()}


def operator_graph(op, rng):
    make, datatypes = OPERATORS[op]
    # Networks are mostly int8, and it has the most kernels.
    dtype = rng.choice([*datatypes, *["int8"] * 2 * ("int8" in datatypes)])
    graph = make(rng.randrange(1000), dtype).graph()
    # States that are not fed become variable tensors.
    return replace(graph, inputs=(0,)) if op in recurrent_cases.MAKERS else graph


def _branching_model():
    g = GraphBuilder()
    a, b = (g.input(name, (1,), **stateful.INT32) for name in "ab")
    less = g.node("Less", [a, b], "less", (1,), **stateful.BOOL)
    result = g.tensor("result", (1,), **stateful.INT32)
    g.control("If", [less, a, b], [result], *map(stateful.binary_graph, ("Add", "Mul")))
    return g.model(result)


def _nested_loops_model():
    inner = stateful.loop_parts(stateful.add_count)
    return stateful.loop_model(lambda body: stateful.add_loop(body, [0, 1], inner))


NETWORKS = {
    "signature": weighing_model,
    "two outputs": pair_model,
    "resource variable": stateful.streaming_model,
    "branches": _branching_model,
    "nested loops": _nested_loops_model,
}


def sound_model(rng):
    """A name and a file. Operators with much to go wrong come up more often."""
    kind = rng.random()
    if kind < 0.15:
        name = rng.choice(list(NETWORKS))
        return name, NETWORKS[name]()
    if kind < 0.2:
        return "random graph", RandomGraph(rng.randrange(1000), "int8", steps=3).model()
    if kind < 0.35:
        op = rng.choice(random_cases.OPS)
        graph = random_cases.Draw(op, rng.randrange(1000)).case().graph()
    else:
        intricate = [*product_cases.MAKERS, *recurrent_cases.MAKERS, "DetectionPostProcess"]
        op = rng.choice(intricate if kind < 0.55 else list(OPERATORS))
        graph = operator_graph(op, rng)
    return op, write_tflite(graph, circle=rng.random() < 0.15)
