"""Small models with resource variables and control flow."""

import numpy as np

from support.models.graphs import GraphBuilder

INT32 = {"dtype": "int32", "quantization": None}
BOOL = {"dtype": "bool", "quantization": None}


def initializer(name, values, **options):
    g = GraphBuilder()
    g.assign(g.handle(name), g.constant(values, **options))
    return g.graph()


def streaming_model():
    """`y` weighs the last three inputs by 1, 2 and 3. The state `past` starts as [5, 7]."""
    g = GraphBuilder()
    x = g.input("x", (1, 1))
    g.control("CallOnce", [], [], initializer("past", [[5, 7]]))
    handle = g.handle("past")
    past = g.node("ReadVariable", [handle], "read", (1, 2))
    window = g.node("Concatenation", [past, x], "window", (1, 3), {"axis": 1})
    newest = g.constant([[0, 1, 0], [0, 0, 1]])
    g.assign(handle, g.node("FullyConnected", [window, newest], "newest", (1, 2)))
    return g.model(g.node("FullyConnected", [window, g.constant([[1, 2, 3]])], "y", (1, 1)))


def binary_graph(op, shape=(1,)):
    g = GraphBuilder()
    a, b = (g.input(name, shape, **INT32) for name in "ab")
    return g.graph(g.node(op, [a, b], "c", shape, **INT32))


def loop_parts(update, extra=()):
    """The condition and body of a loop that carries (count, value, *extra) until count is 0."""
    condition, body = GraphBuilder(), GraphBuilder()
    for g in (condition, body):
        g.input("count", (1,), **INT32)
        g.input("value", (1,), **INT32)
        for n, options in enumerate(extra):
            g.input(f"extra{n}", (), **options)
    goes_on = condition.node("NotEqual", [0, condition.indexes([0])], "goes_on", (1,), **BOOL)
    fewer = body.node("Sub", [0, body.indexes([1])], "fewer", (1,), **INT32)
    value = update(body)
    return condition.graph(goes_on), body.graph(fewer, value, *body.inputs[2:])


def add_loop(g, operands, parts):
    """Returns the loop's final value."""
    specs = [g.tensors[index] for index in operands]
    results = [
        g.tensor(f"result{len(g.tensors)}", each.shape, each.dtype, each.quantization)
        for each in specs
    ]
    g.control("While", operands, results, *parts)
    return results[1]


def loop_model(update):
    g = GraphBuilder()
    operands = [g.input(name, (1,), **INT32) for name in ("count", "value")]
    return g.model(add_loop(g, operands, loop_parts(update)))


def add_count(body):
    return body.node("Add", [1, 0], "sum", (1,), **INT32)


def int32s(**values):
    return {name: np.array(each, np.int32, ndmin=1) for name, each in values.items()}
