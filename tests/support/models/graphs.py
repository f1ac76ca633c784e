"""Small models whose answers are plain to see."""

import numpy as np

from bittrue import Quantization, TensorSpec
from bittrue.formats.tflite.reader import read_tflite
from bittrue.formats.tflite.schema import HANDLE
from bittrue.formats.tflite.subgraph import Subgraph
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Node

UNIT = Quantization(1.0)


class GraphBuilder:
    def __init__(self):
        self.tensors, self.constants, self.nodes, self.inputs = [], {}, [], []

    def tensor(self, name, shape, dtype="int8", quantization=UNIT, signature=None):
        self.tensors.append(TensorSpec(dtype, quantization, shape, name, signature))
        return len(self.tensors) - 1

    def input(self, name, shape, **options):
        self.inputs.append(self.tensor(name, shape, **options))
        return self.inputs[-1]

    def constant(self, values, dtype="int8", quantization=UNIT):
        values = np.asarray(values, dtype)
        index = self.tensor(f"constant{len(self.tensors)}", values.shape, dtype, quantization)
        self.constants[index] = values
        return index

    def indexes(self, values):
        return self.constant(values, "int32", None)

    def node(self, op, inputs, name, shape, attributes=None, **options):
        output = self.tensor(name, shape, **options)
        self.nodes.append(Node(op, tuple(inputs), (output,), attributes or {}))
        return output

    def handle(self, name):
        """A resource variable's."""
        options = {"dtype": HANDLE, "quantization": None}
        return self.node("VarHandle", [], name, (), {"shared_name": name}, **options)

    def assign(self, handle, value):
        self.nodes.append(Node("AssignVariable", (handle, value), ()))

    def control(self, op, inputs, outputs, *subgraphs):
        self.nodes.append(Node(op, tuple(inputs), tuple(outputs), subgraphs=subgraphs))

    def graph(self, *outputs, **aliases):
        parts = tuple(self.tensors), self.constants, tuple(self.nodes), tuple(self.inputs)
        return Subgraph(*parts, outputs, **aliases)

    def model(self, *outputs, **aliases):
        return write_tflite(self.graph(*outputs, **aliases))


def weighing_model(weights=(3, 4)):
    """`y = weights . x`, for `x` of shape [1, 2]. Its signature calls them `features` and `sum`."""
    g = GraphBuilder()
    x = g.input("x", (1, 2))
    y = g.node("FullyConnected", [x, g.constant([weights])], "y", (1, 1))
    return g.model(y, input_aliases={"features": x}, output_aliases={"sum": y})


def pair_model():
    """`total = a + b` and `gap = a - b`, in halves, for inputs of shape [1, 2, 2]."""
    g, halves = GraphBuilder(), {"quantization": Quantization(0.5, 1)}
    a, b = (g.input(name, (1, 2, 2), **halves) for name in "ab")
    total = g.node("Add", [a, b], "total", (1, 2, 2), **halves)
    return g.model(total, g.node("Sub", [a, b], "gap", (1, 2, 2), **halves))


def echo_model(dtype, size=-1):
    """`y = x`, for a vector of any length unless `size` is given."""
    g = GraphBuilder()
    options = {"dtype": dtype, "quantization": None, "signature": (size,)}
    shape = (2 if size < 0 else size,)
    x = g.input("x", shape, **options)
    return g.model(g.node("Reshape", [x, g.indexes([-1])], "y", shape, **options))


def write_repository(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def weighing_request(*rows, **fields):
    tensor = {"name": "x", "datatype": "INT8", "shape": [len(rows), 2], "data": list(rows)}
    return {"inputs": [tensor], **fields}


def signed_model():
    """`weighing_model`, with two more signatures. `twice` doubles a vector of any length, and no
    profile has a kernel for `broken`."""
    graphs = {}
    for name, op, dtype in (("twice", "Add", "int8"), ("broken", "Softmax", "int64")):
        g, options = GraphBuilder(), {"dtype": dtype, "signature": (-1,)}
        x = g.input(f"{name}_in:0", (3,), **options)
        y = g.node(op, [x, x] if op == "Add" else [x], f"{name}_out:0", (3,), **options)
        graphs[name] = g.graph(y, input_aliases={name: x}, output_aliases={"result": y})
    return write_tflite(read_tflite(weighing_model()), **graphs)
