"""Writes a Graph as a .tflite file."""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from bittrue.errors import Unsupported
from bittrue.formats.tflite import schema
from bittrue.formats.tflite.custom import write_custom_options
from bittrue.graph import Graph, Node
from bittrue.ops import built_in_operators
from bittrue.tensor import Array

_BUILTINS = {builtin.op: builtin for builtin in schema.known_builtins()}
_TYPE_CODES = {dtype: code for code, dtype in schema.DTYPES.items()}
_DATA_ALIGNMENT = 16


def write_tflite(graph: Graph) -> bytes:
    return _Writer(graph).write()


def _packed_int4(values: Array) -> Array:
    if values.size and not -8 <= values.min() <= values.max() <= 7:
        raise Unsupported(f"int4 cannot hold values from {values.min()} to {values.max()}")
    halves = np.pad(values.reshape(-1), (0, values.size % 2)).astype(np.uint8) & 15
    return halves[::2] | halves[1::2] << 4


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._builder = flatbuffers.Builder()
        self._ops = list(dict.fromkeys(node.op for node in graph.nodes))
        if missing := [op for op in self._ops if op not in _BUILTINS]:
            raise Unsupported(f"a .tflite file cannot hold {', '.join(missing)}")

    def write(self) -> bytes:
        graph = self._graph
        buffer_of = {index: number for number, index in enumerate(graph.constants, start=1)}
        buffers = [self._table("Buffer"), *map(self._buffer, graph.constants)]
        tensors = [self._tensor(i, buffer_of.get(i, 0)) for i in range(len(graph.tensors))]
        subgraph = self._table(
            "SubGraph",
            Tensors=self._tables(tensors),
            Inputs=self._numbers(graph.inputs),
            Outputs=self._numbers(graph.outputs),
            Operators=self._tables([self._operator(node) for node in graph.nodes]),
        )
        model = self._table(
            "Model",
            Version=schema.SCHEMA_VERSION,
            OperatorCodes=self._tables([self._operator_code(op) for op in self._ops]),
            Subgraphs=self._tables([subgraph]),
            Buffers=self._tables(buffers),
            SignatureDefs=self._tables(self._signatures()),
        )
        self._builder.Finish(model, schema.FILE_IDENTIFIER)
        return bytes(self._builder.Output())

    def _buffer(self, index: int) -> int:
        values = self._graph.constants[index]
        if index in self._graph.int4_constants:
            values = _packed_int4(values)
        data = values.astype(values.dtype.newbyteorder("<")).tobytes()
        self._builder.Prep(_DATA_ALIGNMENT, len(data))
        return self._table("Buffer", Data=self._builder.CreateByteVector(data))

    def _tensor(self, index: int, buffer: int) -> int:
        spec = self._graph.tensors[index]
        is_int4 = index in self._graph.int4_constants
        code = tflite.TensorType.INT4 if is_int4 else _TYPE_CODES[spec.dtype]
        fields = {"Shape": self._numbers(spec.shape or ())}
        if spec.shape_signature != spec.shape:
            fields["ShapeSignature"] = self._numbers(spec.shape_signature or ())
        if quantization := spec.quantization:
            fields["Quantization"] = self._table(
                "QuantizationParameters",
                Scale=self._numbers(quantization.scales, "float32"),
                ZeroPoint=self._numbers(quantization.zero_points, "int64"),
                QuantizedDimension=(quantization.axis or 0) % max(len(spec.shape or ()), 1),
            )
        name = self._builder.CreateString(spec.name)
        return self._table("Tensor", Type=code, Buffer=buffer, Name=name, **fields)

    def _operator_code(self, op: str) -> int:
        builtin, fields = _BUILTINS[op], {}
        if builtin.custom:
            fields["CustomCode"] = self._builder.CreateString(builtin.name)
        code = getattr(tflite.BuiltinOperator, "CUSTOM" if builtin.custom else builtin.name)
        old_code = min(code, tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
        return self._table(
            "OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=old_code, **fields
        )

    def _operator(self, node: Node) -> int:
        builtin, fields = _BUILTINS[node.op], {}
        if builtin.custom:
            options = write_custom_options(self._options(node, builtin))
            fields["CustomOptions"] = self._builder.CreateByteVector(options)
        elif builtin.table is not None:
            fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, builtin.table)
            fields["BuiltinOptions"] = self._table(builtin.table, **self._options(node, builtin))
        return self._table(
            "Operator",
            OpcodeIndex=self._ops.index(node.op),
            Inputs=self._numbers([-1 if index is None else index for index in node.inputs]),
            Outputs=self._numbers(node.outputs),
            **fields,
        )

    def _options(self, node: Node, builtin: schema.Builtin) -> dict[str, Any]:
        # Our defaults are not the format's (its stride is 0), so every attribute is written.
        attributes = built_in_operators()[node.op].parse_attributes(node.attributes)
        fields: dict[str, Any] = {}
        for option in builtin.options:
            value = getattr(attributes, option.attribute)
            if value is None:
                continue
            if option.is_vector:
                value = list(value) if builtin.custom else self._numbers(value)
            elif option.names is not None:
                codes = {name: code for code, name in option.names.items()}
                if value not in codes:
                    raise Unsupported(f"a .tflite file cannot hold the {option.attribute} {value}")
                value = codes[value]
            values = value if len(option.fields) > 1 else [value]
            fields.update(zip(option.fields, values, strict=True))
        if node.op == "DepthwiseConv2D":
            # TFLite Micro reads the multiplier that LiteRT infers.
            image, weights = (self._graph.tensors[i or 0].shape or (1,) for i in node.inputs[:2])
            fields["DepthMultiplier"] = weights[-1] // image[-1]
        return fields

    def _signatures(self) -> list[int]:
        graph = self._graph
        if not graph.input_aliases and not graph.output_aliases:
            return []
        signature = self._table(
            "SignatureDef",
            Inputs=self._aliases(graph.input_aliases),
            Outputs=self._aliases(graph.output_aliases),
            SignatureKey=self._builder.CreateString("serving_default"),
        )
        return [signature]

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
