"""Reads a .tflite or .circle file: one subgraph, and those that it runs."""

from dataclasses import replace
from typing import Any

import tflite

from bittrue.errors import InvalidModel, LimitExceeded, Unsupported
from bittrue.formats.flatbuffer import Access, checked_offsets, item
from bittrue.formats.signature import Signature
from bittrue.formats.tflite import schema
from bittrue.formats.tflite.blockwise import takes_blocks, with_packed_weights
from bittrue.formats.tflite.circle_builtins import CIRCLE_BUILTINS
from bittrue.formats.tflite.dialects import TFLITE, Tflite
from bittrue.formats.tflite.intermediates import read_intermediates
from bittrue.formats.tflite.options import read_attributes, read_circle_attributes, subgraph_numbers
from bittrue.formats.tflite.run_time_shapes import with_run_time_shapes
from bittrue.formats.tflite.signatures import read_signatures
from bittrue.formats.tflite.subgraph import Subgraph
from bittrue.formats.tflite.tensor_lists import with_rows_set_in_place
from bittrue.formats.tflite.tensors import Tensors, read_tensors
from bittrue.formats.tflite.variables import made_pure
from bittrue.graph import Graph, Node

_BUILTINS = {
    f"custom operator {builtin.name!r}" if builtin.custom else builtin.name: builtin
    for builtin in schema.known_builtins()
}
# Sparse tensors are made dense as they are read.
_BUILTINS["DENSIFY"] = schema.Builtin("DENSIFY", "Identity")
# By the custom operator that holds the compiled code: its accelerator, and the tool that wrote it.
_ACCELERATORS = {
    "custom operator 'ethos-u'": ("an Arm Ethos-U", "Vela"),
    "custom operator 'edgetpu-custom-op'": ("an Edge TPU", "edgetpu_compiler"),
    "custom operator 'NeutronGraph'": ("an NXP Neutron NPU", "neutron-converter"),
    "custom operator 'DISPATCH_OP'": ("an NPU", "LiteRT's ahead-of-time compiler"),
}
_DEEPEST = 8
_MAX_REPEATED = 2**12
_OMITTED = -1


def read_tflite(
    content: bytes, dialect: Tflite = TFLITE, signature: Signature | None = None
) -> Graph:
    """Without a signature it reads the first subgraph, with the aliases of all that name it."""
    with checked_offsets(content):
        graph = _Reader(content, dialect).main_graph(signature.subgraph if signature else 0)
    named = [signature] if signature else [x for x in read_signatures(content) if x.subgraph == 0]
    inputs, outputs = set(graph.inputs), set(graph.outputs)
    pure = made_pure(
        replace(
            graph,
            input_aliases={n: i for x in named for n, i in x.inputs.items() if i in inputs},
            output_aliases={n: i for x in named for n, i in x.outputs.items() if i in outputs},
        )
    )
    return with_run_time_shapes(pure)


class _Reader:
    def __init__(self, content: bytes, dialect: Tflite) -> None:
        self._access = access = Access(content)
        model = tflite.Model.GetRootAs(content)
        self._dialect = dialect
        dialect.check_model(model)
        self._subgraphs = access.tables(model, "Subgraphs")
        self._buffers = access.tables(model, "Buffers")
        self._names = list(map(self._operator_name, access.tables(model, "OperatorCodes")))
        self._graphs: dict[int, Graph] = {}
        # The subgraphs that are being read, each for a node of the one before.
        self._open: list[int] = []

    def main_graph(self, number: int) -> Graph:
        graph = self._graph(number, "the model")
        stored = sum(map(_size, self._graphs.values()))
        _check_nesting(graph, depth=0, room=stored + _MAX_REPEATED)
        return graph

    def _graph(self, number: int, owner: str) -> Graph:
        if number in self._open:
            raise InvalidModel(f"{owner} runs subgraph {number}, which so ends up running itself")
        if number not in self._graphs:
            _check_depth(len(self._open))
            self._open.append(number)
            graph = self._read(item(self._subgraphs, number, "subgraph", owner))
            self._open.pop()
            # A trace shows the model's own tensors, but not those of its subgraphs.
            self._graphs[number] = with_rows_set_in_place(graph) if self._open else graph
        return self._graphs[number]

    def _read(self, subgraph: Any) -> Graph:
        access, number = self._access, self._open[-1]
        self._dialect.check_subgraph(subgraph)
        tensors = read_tensors(access, self._dialect, self._buffers, subgraph)
        place = f" of subgraph {number}" if number else ""
        nodes = tuple(
            self._node(table, tensors, f"node {index}{place}")
            for index, table in enumerate(access.tables(subgraph, "Operators"))
        )
        inputs, outputs = (tuple(access.numbers(subgraph, side)) for side in ("Inputs", "Outputs"))
        ends = {
            index: item(
                tensors.specs, index, "tensor", f"subgraph {number}" if number else "the model"
            )
            for index in inputs + outputs
        }
        # A refused node has the rest of the graph named with it. Else these are all there is.
        lacking = [
            f"{spec.name!r:.200}: {tensors.unsupported[index]} are not supported"
            for index, spec in ends.items()
            if index in tensors.unsupported
        ]
        if lacking and not any(node.unsupported for node in nodes):
            raise Unsupported(" | ".join(lacking))
        if tensors.blockwise:
            nodes = tuple(with_packed_weights(access, nodes, tensors))
        # The caller supplies an input, whatever the file stores for it. And an empty tensor looks
        # like a constant, since it has all the data that it needs, even if a node computes it.
        supplied, computed = set(inputs), {index for node in nodes for index in node.outputs}
        constants = {
            index: data
            for index, data in tensors.constants.items()
            if index not in supplied and (data.size or index not in computed)
        }
        return Subgraph(
            tuple(tensors.specs),
            constants,
            tuple(_with_stored_shape(node, supplied, tensors) for node in nodes),
            inputs,
            outputs,
            int4_constants=frozenset(tensors.int4 & constants.keys()),
            variables=frozenset(tensors.variables),
        )

    def _operator_name(self, table: Any) -> str:
        code = self._dialect.builtin_code(table)
        if code == tflite.BuiltinOperator.CUSTOM:
            return f"custom operator {self._access.text(table.CustomCode())!r:.200}"
        if code in schema.BUILTIN_NAMES:
            return schema.BUILTIN_NAMES[code]
        return self._dialect.names("BuiltinOperator").get(code, f"builtin operator number {code}")

    def _node(self, table: Any, tensors: Tensors, owner: str) -> Node:
        access = self._access
        name = item(self._names, table.OpcodeIndex(), "operator code", owner)
        if name in _ACCELERATORS:
            device, tool = _ACCELERATORS[name]
            raise Unsupported(
                f"this model was compiled for {device}: {owner} is the {name}, whose code only "
                f"that accelerator runs. Use the .tflite file from before {tool} was run on it"
            )
        inputs = tuple(None if i == _OMITTED else i for i in access.numbers(table, "Inputs"))
        outputs = tuple(access.numbers(table, "Outputs"))
        used = [index for index in inputs + outputs if index is not None]
        for index in used:
            item(tensors.specs, index, "tensor", owner)
        builtin = _BUILTINS.get(name) or CIRCLE_BUILTINS.get(name)
        if builtin is None:
            return Node(name, inputs, outputs, unsupported="no such operator")
        if takes_blocks(builtin.op, inputs, outputs, tensors):
            del used[1]
        try:
            if reasons := [tensors.unsupported[i] for i in used if i in tensors.unsupported]:
                raise Unsupported(f"{' and '.join(dict.fromkeys(reasons))} are not supported")
            if not isinstance(builtin, schema.Builtin):
                attributes = read_circle_attributes(access, table, builtin)
                return Node(builtin.op, inputs, outputs, attributes)
            attributes = read_attributes(access, table, builtin, owner)
            if builtin.has_intermediates:
                indexes = access.numbers(table, "Intermediates")
                specs = [item(tensors.specs, index, "tensor", owner) for index in indexes]
                attributes |= read_intermediates(specs)
        except Unsupported as reason:
            return Node(builtin.op, inputs, outputs, unsupported=str(reason))
        if builtin.op == "Reshape":
            return _reshape(inputs, outputs, attributes, tensors)
        if builtin.op == "FullyConnected" and not tensors.sparse.isdisjoint(inputs[1:2]):
            attributes["sparse_weights"] = True
        subgraphs = tuple(self._graph(n, owner) for n in subgraph_numbers(table, builtin, owner))
        return Node(builtin.op, inputs, outputs, attributes, subgraphs=subgraphs)


def _size(graph: Graph) -> int:
    return 1 + len(graph.nodes) + len(graph.tensors)


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise LimitExceeded(f"subgraphs are nested more than {_DEEPEST} deep")


def _check_nesting(graph: Graph, depth: int, room: int) -> int:
    """Each use of a subgraph is prepared on its own, so sharing could multiply a file's size."""
    _check_depth(depth)
    room -= _size(graph)
    if room < 0:
        raise LimitExceeded(
            f"shared subgraphs repeat more than {_MAX_REPEATED:,} nodes and tensors"
        )
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            room = _check_nesting(subgraph, depth + 1, room)
    return room


def _with_stored_shape(node: Node, supplied: set[int], tensors: Tensors) -> Node:
    """TFLite Micro never reads a TransposeConv's output_shape, so it may be a model's input."""
    if node.op != "TransposeConv" or supplied.isdisjoint(node.inputs[:1]) or not node.outputs:
        return node
    stored = tensors.specs[node.outputs[0]].shape or ()
    if len(stored) != 4 or min(stored) < 1:
        return node
    return replace(node, attributes={**node.attributes, "stored_shape": stored})


def _reshape(
    inputs: tuple[int | None, ...],
    outputs: tuple[int, ...],
    attributes: dict[str, Any],
    tensors: Tensors,
) -> Node:
    """LiteRT takes the shape operand if it is a vector, and else the option."""
    operand = inputs[1] if len(inputs) > 1 else None
    if operand is not None and len(tensors.specs[operand].shape or ()) == 1:
        return Node("Reshape", inputs, outputs)
    new_shape = attributes.get("new_shape", ())
    # Old files write a scalar's shape as [0].
    return Node(
        "Reshape", inputs[:1], outputs, {"new_shape": () if new_shape == (0,) else new_shape}
    )
