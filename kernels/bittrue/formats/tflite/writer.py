"""Writes a Graph as a .tflite or .circle file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import flatbuffers
import numpy as np
import tflite

from bittrue.errors import Unsupported
from bittrue.formats.tflite import schema
from bittrue.formats.tflite.custom import write_custom_options
from bittrue.formats.tflite.dialects import CIRCLE, TFLITE, Tflite
from bittrue.formats.tflite.intermediates import write_intermediates
from bittrue.formats.tflite.subgraph import Subgraph
from bittrue.graph import Graph, Node
from bittrue.ops import built_in_operators
from bittrue.tensor import Array, TensorSpec

_BUILTINS = {builtin.op: builtin for builtin in schema.known_builtins()}
_TYPE_CODES = {dtype: code for code, dtype in schema.DTYPES.items()}
_DATA_ALIGNMENT = 16


def write_tflite(graph: Graph, circle: bool = False, **signatures: Graph) -> bytes:
    """Resource variables are given as a file has them: VarHandle, ReadVariable and so on.

    `signatures` are further entry points, by name.
    """
    return _Writer({"serving_default": graph, **signatures}, CIRCLE if circle else TFLITE).write()


def _attributes(node: Node) -> Any:
    # Our defaults are not the format's (its stride is 0), so every attribute is written.
    if operator := built_in_operators().get(node.op):
        return operator.parse_attributes(node.attributes)
    return SimpleNamespace(**node.attributes)


def _implied(option: schema.Option, node: Node, specs: Sequence[TensorSpec]) -> int | str | None:
    """What the tensors already say. Our operators let it be left out, but LiteRT reads it."""
    match option.attribute:
        case "values_count":
            return len(node.inputs)
        case "num" | "num_splits":
            return len(node.outputs)
        case "out_type":
            return specs[node.outputs[0]].dtype.name.upper()
        case "output_type":
            return specs[node.outputs[0]].dtype.name
    return None


def _packed_int4(values: Array) -> Array:
    if values.size and not -8 <= values.min() <= values.max() <= 7:
        raise Unsupported(f"int4 cannot hold values from {values.min()} to {values.max()}")
    halves = np.pad(values.reshape(-1), (0, values.size % 2)).astype(np.uint8) & 15
    return halves[::2] | halves[1::2] << 4


def _in_place(graph: Subgraph) -> Subgraph:
    """Recurrent operators overwrite their states, where ours give further outputs."""
    overwritten: dict[int, int] = {}
    variables, nodes = set(graph.variables), []
    for node in graph.nodes:
        inputs = tuple(i if i is None else overwritten.get(i, i) for i in node.inputs)
        results = len(node.outputs)
        if positions := _BUILTINS[node.op].states:
            results = 1 if getattr(_attributes(node), "merge_outputs", True) else 2
            states = [i for n, i in enumerate(inputs) if n in positions and i is not None]
            variables.update(states)
            overwritten.update(zip(node.outputs[results:], states, strict=False))
        nodes.append(replace(node, inputs=inputs, outputs=node.outputs[:results]))
    if graph.initializer or any(state.before not in variables for state in graph.states):
        raise Unsupported("only the states of recurrent operators can be written")
    return replace(
        graph,
        nodes=tuple(nodes),
        outputs=tuple(overwritten.get(index, index) for index in graph.outputs),
        output_aliases={name: overwritten.get(i, i) for name, i in graph.output_aliases.items()},
        variables=frozenset(variables - graph.constants.keys()),
    )


class _Writer:
    def __init__(self, entries: Mapping[str, Graph], dialect: Tflite) -> None:
        self._dialect, self._entry_names = dialect, list(entries)
        self._builder = flatbuffers.Builder()
        # The list grows while the loop finds subgraphs.
        self._graphs = list(entries.values())
        for each in self._graphs:
            inner = dict.fromkeys(part for node in each.nodes for part in node.subgraphs)
            self._graphs.extend([part for part in inner if part not in self._graphs])
        self._ops = list(dict.fromkeys(node.op for each in self._graphs for node in each.nodes))
        if missing := [op for op in self._ops if op not in _BUILTINS]:
            raise Unsupported(f"a .{dialect.name} file cannot hold {', '.join(missing)}")
        self._buffers = [self._table("Buffer")]

    def write(self) -> bytes:
        graphs = [_in_place(Subgraph.of(graph)) for graph in self._graphs]
        subgraphs = [self._subgraph(graph) for graph in graphs]
        model = self._table(
            "Model",
            Version=self._dialect.version,
            OperatorCodes=self._tables([self._operator_code(op) for op in self._ops]),
            Subgraphs=self._tables(subgraphs),
            Buffers=self._tables(self._buffers),
            SignatureDefs=self._tables(self._signatures(graphs)),
        )
        self._builder.Finish(model, self._dialect.identifier)
        return bytes(self._builder.Output())

    def _subgraph(self, graph: Subgraph) -> int:
        specs = list(graph.tensors)
        operators = [self._operator(node, specs) for node in graph.nodes]
        return self._table(
            "SubGraph",
            Tensors=self._tables([self._tensor(graph, *each) for each in enumerate(specs)]),
            Inputs=self._numbers(graph.inputs),
            Outputs=self._numbers(graph.outputs),
            Operators=self._tables(operators),
        )

    def _add_buffer(self, values: Array) -> int:
        data = values.astype(values.dtype.newbyteorder("<")).tobytes()
        self._builder.Prep(_DATA_ALIGNMENT, len(data))
        self._buffers.append(self._table("Buffer", Data=self._builder.CreateByteVector(data)))
        return len(self._buffers) - 1

    def _tensor(self, graph: Subgraph, index: int, spec: TensorSpec) -> int:
        is_int4 = index in graph.int4_constants
        fields = {"Shape": self._numbers(spec.shape or ())}
        if (values := graph.constants.get(index)) is not None:
            fields["Buffer"] = self._add_buffer(_packed_int4(values) if is_int4 else values)
        if spec.shape_signature != spec.shape:
            fields["ShapeSignature"] = self._numbers(spec.shape_signature or ())
        if quantization := spec.quantization:
            fields["Quantization"] = self._table(
                "QuantizationParameters",
                Scale=self._numbers(quantization.scales, "float32"),
                ZeroPoint=self._numbers(quantization.zero_points, "int64"),
                QuantizedDimension=(quantization.axis or 0) % max(len(spec.shape or ()), 1),
            )
        return self._table(
            "Tensor",
            Type=tflite.TensorType.INT4 if is_int4 else _TYPE_CODES[spec.dtype],
            Name=self._builder.CreateString(spec.name),
            IsVariable=index in graph.variables,
            **fields,
        )

    def _operator_code(self, op: str) -> int:
        builtin = _BUILTINS[op]
        fields = {"Version": builtin.version}
        if builtin.custom:
            fields["CustomCode"] = self._builder.CreateString(builtin.name)
        code = getattr(tflite.BuiltinOperator, "CUSTOM" if builtin.custom else builtin.name)
        old_code = min(code, tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
        return self._table(
            "OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=old_code, **fields
        )

    def _operator(self, node: Node, specs: list[TensorSpec]) -> int:
        """Adds the node's intermediate tensors to `specs`."""
        builtin, fields = _BUILTINS[node.op], {}
        if builtin.has_intermediates:
            inner = write_intermediates(_attributes(node), specs[node.outputs[0]])
            fields["Intermediates"] = self._numbers(range(len(specs), len(specs) + len(inner)))
            specs.extend(inner)
        if builtin.custom:
            options = write_custom_options(self._options(node, builtin, specs))
            fields["CustomOptions"] = self._builder.CreateByteVector(options)
        elif builtin.table is not None:
            fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, builtin.table)
            fields["BuiltinOptions"] = self._table(
                builtin.table, **self._options(node, builtin, specs)
            )
        return self._table(
            "Operator",
            OpcodeIndex=self._ops.index(node.op),
            Inputs=self._numbers([-1 if index is None else index for index in node.inputs]),
            Outputs=self._numbers(node.outputs),
            **fields,
        )

    def _options(
        self, node: Node, builtin: schema.Builtin, specs: Sequence[TensorSpec]
    ) -> dict[str, Any]:
        attributes = _attributes(node)
        numbers = map(self._graphs.index, node.subgraphs)
        fields: dict[str, Any] = dict(zip(builtin.subgraphs, numbers, strict=True))
        for option in builtin.options:
            value: Any = getattr(attributes, option.attribute, None)
            if value is None:
                value = _implied(option, node, specs)
            if value is None:
                continue
            if option.is_vector:
                value = list(value) if builtin.custom else self._numbers(value)
            elif option.is_text and not builtin.custom:
                value = self._builder.CreateString(value)
            elif option.names is not None:
                codes = {name: code for code, name in option.names.items()}
                if value not in codes:
                    raise Unsupported(f"a .tflite file cannot hold the {option.attribute} {value}")
                value = codes[value]
            values = value if len(option.fields) > 1 else [value]
            fields.update(zip(option.fields, values, strict=True))
        if node.op == "DepthwiseConv2D":
            # TFLite Micro reads the multiplier that LiteRT infers.
            image, weights = (specs[i or 0].shape or (1,) for i in node.inputs[:2])
            fields["DepthMultiplier"] = weights[-1] // image[-1]
        return fields

    def _signatures(self, graphs: Sequence[Graph]) -> list[int]:
        return [
            self._table(
                "SignatureDef",
                Inputs=self._aliases(graph.input_aliases),
                Outputs=self._aliases(graph.output_aliases),
                SignatureKey=self._builder.CreateString(name),
                SubgraphIndex=number,
            )
            for number, (name, graph) in enumerate(zip(self._entry_names, graphs, strict=False))
            if number or graph.input_aliases or graph.output_aliases
        ]

    def _aliases(self, aliases: Mapping[str, int]) -> int:
        return self._tables(
            [
                self._table("TensorMap", Name=self._builder.CreateString(name), TensorIndex=index)
                for name, index in aliases.items()
            ]
        )

    def _table(self, kind: str, **fields: Any) -> int:
        getattr(tflite, f"{kind}Start")(self._builder)
        for field, value in fields.items():
            getattr(tflite, f"{kind}Add{field}")(self._builder, value)
        return int(getattr(tflite, f"{kind}End")(self._builder))

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _numbers(self, values: Sequence[float], dtype: str = "int32") -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, dtype)))
