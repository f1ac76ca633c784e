"""Look-ups in tables, as ONNX Runtime's optimizer and its 4-bit quantizer write them."""

import math

import numpy as np

from bittrue.arithmetic.products.packed import pack, unpack
from bittrue.errors import InvalidInput
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.attending import positions_along
from bittrue.formats.onnx.converters.indexing import from_the_start, sliced_along
from bittrue.formats.onnx.converters.packed import bits_and_block_size
from bittrue.formats.onnx.narrow import NARROW
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.tensor import Array


def _embedding(builder: Builder, node: SourceNode, inputs: Inputs) -> list[Value | None]:
    """Looks up words, positions and segments, and normalizes their sum. Also counts the mask."""
    is_quantized = node.op.endswith("QEmbedLayerNormalization")
    node.require_default(mask_index_type=node.integer("mask_index_type", 1) & 1)

    def real(position: int, indexes: Value | None = None) -> Value:
        value = builder.emit("Gather", inputs[position], indexes) if indexes else inputs[position]
        if not is_quantized:
            return value
        # The five tables are followed by the mask, their scales, and their zero points.
        stored, zero_point = (builder.cast(x, np.float32) for x in (value, inputs[position + 11]))
        steps = builder.elementwise("Sub", stored, zero_point)
        return builder.elementwise("Mul", steps, inputs[position + 6])

    positions = (None if is_quantized else inputs.get(8)) or positions_along(builder, inputs[0], 1)
    total = builder.elementwise("Add", real(2, inputs[0]), real(3, positions))
    if inputs.get(1):
        total = builder.elementwise("Add", total, real(4, inputs[1]))
    result = builder.emit(
        "LayerNormalization",
        total,
        real(5),
        real(6),
        epsilon=node.real("epsilon", 1e-12),
        two_passes=True,
    )
    mask = inputs.get(7) or builder.elementwise("Mul", inputs[0], 0)
    is_one = builder.cast(builder.elementwise("Equal", mask, 1, dtype=np.bool_), np.int32)
    return [result, builder.emit("Sum", is_one, [1]) if any(node.outputs[1:2]) else None, total]


def _unsigned_operands(node: SourceNode, inputs: Inputs, bits: int) -> tuple[Array, Array]:
    """The table and its zero points, a value a byte. Bytes in the file hold several each."""
    table, given, shape = inputs[0].constant, inputs.get(3), inputs[2].shape
    if narrow := NARROW.get(node.integer("type", 0)):
        if narrow.bits != bits:
            raise InvalidInput(f"attribute 'bits' is {bits}, but the table is {narrow.name}")
        return table - narrow.lowest, (given.constant if given else np.zeros(shape)) - narrow.lowest
    if table.dtype != np.uint8:
        raise InvalidInput(f"the table is {table.dtype}; it must be uint8, int4 or uint4")
    if not given:
        return unpack(table, bits), np.full(shape, 2 ** (bits - 1))
    return unpack(table, bits), unpack(given.constant, bits)[..., : shape[-1]]


def _unpacked_rows(builder: Builder, table: Array, bits: int, indexes: Value) -> Value:
    """Rows of the table as float32. It stays packed, and each byte is looked up in turn."""
    width = math.prod(table.shape[1:])
    rows = builder.emit("Gather", pack(table.reshape(len(table), width), bits), indexes)
    meanings = unpack(np.arange(256, dtype=np.uint8)[:, None], bits).astype(np.float32)
    values = builder.emit("Gather", meanings, builder.cast(rows, np.int32))

    def shaped(value: Value, *sizes: int) -> Value:
        shape = builder.emit("Concatenation", builder.sizes(indexes), builder.integers(sizes))
        return builder.emit("Reshape", value, shape)

    values = shaped(values, math.prod(values.shape[-2:]))
    values = sliced_along(builder, values, -1, 0, width) if values.shape[-1] > width else values
    return shaped(values, *table.shape[1:])


def _block_quantized(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    (bits, block_size), scales = bits_and_block_size(node, 128), inputs[2].constant
    table, zero_points = _unsigned_operands(node, inputs, bits)
    picked = inputs[0].axis(node.integer("gather_axis", 0))
    blocked = inputs[0].axis(node.integer("quantize_axis", 1))
    wanted = tuple(-(-n // block_size) if x == blocked else n for x, n in enumerate(table.shape))
    if not wanted == scales.shape == zero_points.shape:
        raise InvalidInput(f"its scales and zero points must be of shape {list(wanted)}")
    indexes = from_the_start(builder, inputs[1], builder.constant(table), picked)

    def per_value(parameters: Array) -> Value:
        rows = (
            builder.elementwise("FloorDiv", indexes, block_size) if blocked == picked else indexes
        )
        found = builder.emit("Gather", np.moveaxis(parameters, picked, 0), rows)
        found = builder.cast(found, np.float32)
        if blocked == picked:
            return found
        blocks, axis = np.arange(table.shape[blocked]) // block_size, blocked - (blocked > picked)
        return builder.emit("Gather", found, blocks, axis=indexes.rank + axis)

    values = _unpacked_rows(builder, np.moveaxis(table, picked, 0), bits, indexes)
    steps = builder.elementwise("Sub", values, per_value(zero_points.astype(np.uint8)))
    result = builder.cast(builder.elementwise("Mul", steps, per_value(scales)), scales.dtype)
    axes, count = range(result.rank), indexes.rank
    return result.transposed(
        [*axes[count : count + picked], *axes[:count], *axes[count + picked :]]
    )


CONVERTERS: Converters = {
    "com.microsoft.EmbedLayerNormalization": _embedding,
    "com.microsoft.QEmbedLayerNormalization": _embedding,
    "com.microsoft.GatherBlockQuantized": _block_quantized,
}
