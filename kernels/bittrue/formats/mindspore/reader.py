"""Reads a .ms file. A node runs in int8 if its first input is int8, and otherwise in float32."""

from functools import cache
from typing import Any

from bittrue.discovery import table_of
from bittrue.errors import InvalidInput, InvalidModel, Unsupported
from bittrue.formats.fixed_graph import FixedGraph, chosen, converting, refuse_unknown
from bittrue.formats.flatbuffer import Access, checked_offsets, item, unique_names
from bittrue.formats.mindspore.operation import Converters, Operation, quantization_of
from bittrue.formats.mindspore.schema import DTYPES, IDENTIFIER, META_GRAPH, OP_NAMES
from bittrue.formats.mindspore.weights import as_float32, stored_values
from bittrue.formats.onnx.values import Value
from bittrue.graph import Graph

_BYTES = ("int8", "uint8")


def is_mindspore(content: bytes) -> bool:
    return content[4:8] == IDENTIFIER


@cache
def converters() -> Converters:
    return table_of("bittrue.formats.mindspore.converters", "CONVERTERS")


def read_mindspore(content: bytes) -> Graph:
    access = Access(content)
    with checked_offsets(content):
        model = access.root(META_GRAPH)
        if model.obfuscate:
            raise Unsupported("obfuscated models are not supported")
        numbers = [node.primitive.value_type if node.primitive else 0 for node in model.nodes]
        kinds = [OP_NAMES.get(number, f"primitive number {number}") for number in numbers]
        refuse_unknown(kinds, converters())
        parameters = [
            access.read(node.primitive.value, converters()[kind].fields)
            for kind, node in zip(kinds, model.nodes, strict=True)
        ]
    reader = _Reader(access, model)
    for index, node in enumerate(model.nodes):
        with converting(index, kinds[index]):
            reader.convert(node, kinds[index], parameters[index])
    return reader.finish(model.outputIndex.tolist())


class _Reader:
    def __init__(self, access: Access, model: Any) -> None:
        self._access, self._tensors = access, model.allTensors
        self._names = unique_names([tensor.name for tensor in self._tensors])
        self._builder = builder = FixedGraph(len(access.content))
        self._values: dict[int, Value] = {}
        self._shown: dict[str, Value] = {}
        for index in dict.fromkeys(model.inputIndex.tolist()):
            tensor = item(self._tensors, index, "tensor", "the model")
            builder.label, dtype = self._names[index], chosen(DTYPES, tensor.dataType, "input type")
            try:
                is_quantized = dtype in _BYTES and tensor.quantParams
                quantization = quantization_of(tensor) if is_quantized else None
            except InvalidInput as error:
                raise InvalidModel(f"input {builder.label!r:.200}: {error}") from None
            self._values[index] = builder.input(dtype, tensor.dims.tolist(), quantization)

    def convert(self, node: Any, kind: str, parameters: Any) -> None:
        converter, inputs, outputs = (
            converters()[kind],
            node.inputIndex.tolist(),
            node.outputIndex.tolist(),
        )
        if not inputs or not outputs:
            raise InvalidInput("it must have an input and an output")
        source, *_ = (item(self._tensors, index, "tensor", "it") for index in inputs)
        results = [item(self._tensors, index, "tensor", "it") for index in outputs]
        is_int8 = any(self._values[i].dtype == "int8" for i in inputs if i in self._values)
        if is_int8 and not converter.takes_int8:
            raise Unsupported("its int8 kernel is not supported")
        values = [
            self._read(index, None if is_int8 else converter.scale_axis(parameters, position))
            for position, index in enumerate(inputs)
        ]
        self._builder.label = self._names[outputs[0]]
        made = converter.convert(
            Operation(self._builder, kind, parameters, values, source, results)
        )
        made = [made] if isinstance(made, Value) else made
        if len(made) != len(outputs):
            raise Unsupported(f"it has {len(outputs)} outputs; we give {len(made)}")
        for index, tensor, value in zip(outputs, results, made, strict=True):
            is_quantized = value.dtype == "int8" and tensor.quantParams
            if is_quantized and value.stored.quantization != quantization_of(tensor):
                raise Unsupported("in int8, its output must be quantized like its input")
            self._values[index] = self._shown[self._names[index]] = value

    def finish(self, outputs: list[int]) -> Graph:
        names = [item(self._names, index, "tensor", "the model") for index in outputs]
        for index, name in zip(outputs, names, strict=True):
            if index not in self._values:
                raise InvalidModel(f"no node computes output {name!r:.200}")
        results = {name: self._values[index] for index, name in zip(outputs, names, strict=True)}
        return self._builder.finish(results, self._shown)

    def _read(self, index: int, scale_axis: int | None) -> Value:
        """With an axis, a quantized constant becomes float32."""
        if index in self._values:
            return self._values[index]
        builder, tensor = self._builder, self._tensors[index]
        builder.label = self._names[index]
        if not (tensor.data.size or tensor.externalData or 0 in tensor.dims):
            raise InvalidInput(f"{builder.label!r:.200} is read before any node writes it")
        values = stored_values(self._access, tensor)
        self._access.count_copy(values.nbytes, "a constant")
        if scale_axis is not None:
            return builder.constant(as_float32(tensor, values, scale_axis))
        quantization = quantization_of(tensor) if values.dtype == "int8" else None
        return builder.quantized(builder.constant(values), quantization)
