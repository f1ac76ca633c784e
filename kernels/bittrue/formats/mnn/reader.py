"""Reads a .mnn file. The graph is NHWC inside, and has the casts that the runtime would insert."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from bittrue.discovery import table_of
from bittrue.errors import InvalidInput, InvalidModel, Unsupported
from bittrue.formats.fixed_graph import FixedGraph, converting, refuse_unknown
from bittrue.formats.flatbuffer import UNION, Access, checked_offsets, item, unique_names
from bittrue.formats.mnn import casts
from bittrue.formats.mnn.operation import Converters, Op, Operation, QuantInfo
from bittrue.formats.mnn.precision import choose_int8, data_inputs
from bittrue.formats.mnn.schema import DT_INT8, NET, OP_NAMES
from bittrue.formats.onnx.values import Value
from bittrue.graph import Graph

# The root table follows its vtable at the start of the file.
_FURTHEST_ROOT = 256


def is_mnn(content: bytes) -> bool:
    """The format has no identifier, so it is known by a root table with its two needed lists."""
    if not 4 < int.from_bytes(content[:4], "little") < _FURTHEST_ROOT:
        return False
    lists = {name: (NET[name][0], UNION) for name in ("oplists", "tensorName")}
    try:
        with checked_offsets(content):
            return all(vars(Access(content).root(lists)).values())
    except InvalidModel:
        return False


@cache
def converters() -> Converters:
    return table_of("bittrue.formats.mnn.converters", "CONVERTERS")


def read_mnn(content: bytes) -> Graph:
    access = Access(content)
    with checked_offsets(content):
        net = access.root(NET)
        kinds = [OP_NAMES.get(op.type, f"operator number {op.type}") for op in net.oplists]
        refuse_unknown(kinds, converters())
        ops = [
            Op(
                kind,
                table.inputIndexes.tolist(),
                table.outputIndexes.tolist(),
                access.read(table.main, converters()[kind].fields),
                table,
            )
            for kind, table in zip(kinds, net.oplists, strict=True)
        ]
    names = unique_names(net.tensorName)
    for index, op in enumerate(ops):
        for tensor in op.inputs + op.outputs:
            item(names, tensor, "tensor", f"node {index}")
    outputs, infos = _outputs(net, ops), _quant_infos(net, names)
    reader = _Reader(access, names, infos)
    choices = choose_int8(ops, converters(), infos, set(outputs))
    for index, (op, is_int8) in enumerate(zip(ops, choices, strict=True)):
        with converting(index, op.kind):
            reader.convert(op, is_int8)
    return reader.finish(outputs)


def _outputs(net: Any, ops: Sequence[Op]) -> list[int]:
    """Old files name none. Theirs are the tensors that nothing reads."""
    numbers = {name: index for index, name in enumerate(net.tensorName)}
    if named := [numbers[name] for name in net.outputName if name in numbers]:
        return named
    read = {tensor for op in ops for tensor in op.inputs}
    return [tensor for op in ops if op.inputs for tensor in op.outputs if tensor not in read]


def _quant_infos(net: Any, names: list[str]) -> dict[int, QuantInfo]:
    infos = {}
    for described in net.extraTensorDescribe:
        if (info := described.quantInfo) is None or info.type not in (0, DT_INT8):
            continue
        owner = f"tensor {item(names, described.index, 'tensor', 'a quantInfo')!r:.200}"
        numbers = info.zero, info.min, info.max
        if not (0 <= info.scale < math.inf and all(-128 <= each <= 127 for each in numbers)):
            raise InvalidModel(
                f"{owner} has scale {info.scale:g}, zero point {info.zero:g} and limits "
                f"{info.min:g} to {info.max:g}; they must be finite, and fit int8"
            )
        if info.zero % 1:
            raise Unsupported(f"{owner} has the zero point {info.zero:g}, which is not whole")
        infos[described.index] = QuantInfo(info.scale, *map(int, numbers))
    return infos


class _Reader:
    def __init__(self, access: Access, names: list[str], infos: dict[int, QuantInfo]) -> None:
        self._access, self._names, self._infos = access, names, infos
        self._builder = FixedGraph(len(access.content))
        self._values: dict[int, Value] = {}
        self._layouts: dict[int, int] = {}
        self._shown: dict[str, Value] = {}
        # The file's float32 tensors that are held as int8.
        self._lowered: set[int] = set()
        self._casts: dict[int, Value] = {}

    def convert(self, op: Op, is_int8: bool) -> None:
        if not op.outputs:
            raise InvalidInput("it has no output")
        data = set(data_inputs(op, converters()))
        inputs = [self._read(tensor, is_int8 and tensor in data) for tensor in op.inputs]
        # Broadcasting gives the result the layout of the operand with more axes.
        operands = op.inputs[: 2 if op.kind == "BinaryOp" else 1]
        leader = max(operands, key=lambda tensor: self._values[tensor].rank, default=-1)
        self._builder.label = self._names[op.outputs[0]]
        operation = Operation(
            self._builder,
            self._access,
            op,
            inputs,
            self._layouts.get(leader, op.table.defaultDimentionFormat),
            self._infos.get(op.outputs[0]) if is_int8 else None,
            [self._infos.get(tensor) for tensor in op.inputs],
        )
        made = converters()[op.kind].convert(operation)
        results = [made] if isinstance(made, Value) else made
        if len(results) != len(op.outputs):
            raise Unsupported(f"it has {len(op.outputs)} outputs; we give {len(results)}")
        # Caffe's layers may write a tensor in place.
        for tensor, value in zip(op.outputs, results, strict=True):
            self._values[tensor], self._layouts[tensor] = value, operation.layout
            self._casts.pop(tensor, None)
            (self._lowered.add if is_int8 else self._lowered.discard)(tensor)
            if op.inputs:
                self._shown[self._names[tensor]] = value

    def finish(self, outputs: Sequence[int]) -> Graph:
        try:
            results = {self._names[tensor]: self._read(tensor, False) for tensor in outputs}
            return self._builder.finish(results, self._shown)
        except InvalidInput as error:
            raise InvalidModel(f"among the outputs, {error}") from None

    def _read(self, tensor: int, as_int8: bool) -> Value:
        builder, name = self._builder, self._names[tensor]
        if tensor not in self._values:
            raise InvalidInput(f"{name!r:.200} is read before any node writes it")
        value = self._values[tensor]
        if tensor not in self._casts:
            builder.label = name
            if tensor in self._lowered and not as_int8 and value.dtype == "int8":
                self._casts[tensor] = casts.dequantized(builder, value)
            elif as_int8 and value.dtype == "float32" and tensor in self._infos:
                self._casts[tensor] = casts.quantized(builder, value, self._infos[tensor])
        return value if as_int8 == (tensor in self._lowered) else self._casts.get(tensor, value)
