"""Operators on constants of 2, 4 or 8 bits that stay packed."""

import math
from typing import Any

import numpy as np

from bittrue.arithmetic.products.matmul_fma import depth_block
from bittrue.arithmetic.products.packed import pack, unpack
from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.narrow import NARROW, UNPACK
from bittrue.formats.onnx.rewrites.weight_only import BIAS, N_BITS, PACKED_MATMUL
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value
from bittrue.ops.products.packed_matmul import INT8_BLOCK_SIZES
from bittrue.tensor import Array


def _unpack(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    shape = tuple(node.integers("shape"))
    return builder.constant(NARROW[node.integer("type")].values(inputs[0].constant, shape))


def _kernel_options(node: SourceNode, shape: tuple[int, int], is_regular: bool) -> dict[str, Any]:
    """Where the runtime has no kernel for packed weights, it dequantizes them all first."""
    bits, block_size = node.integer("bits", 4), node.integer("block_size")
    level, options = node.integer("accuracy_level", 0), {"bits": bits, "block_size": block_size}
    if is_regular and block_size in INT8_BLOCK_SIZES:
        if level == 4 and (bits > 2 or 32 <= block_size <= 128):
            return options | {"int8_rows": True}
        if bits == 4:
            return options
    return options | {"depth_block": depth_block((1, *shape))}


def _require_depth(rows: Value, depth: int) -> None:
    """Whole blocks of packed weights would fit other depths too."""
    if not rows.rank or rows.shape[-1] != depth:
        raise InvalidInput(f"rows of shape {list(rows.shape)} do not fit weights of depth {depth}")


def _packed_matmul(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    _require_depth(inputs[0], depth := node.integer("depth"))
    if "accuracy_level" in node.attributes:
        options = _kernel_options(node, (depth, inputs[1].shape[0]), is_regular=True)
    else:
        options = {name: node.integer(name) for name in ("bits", "block_size", "depth_block")}
    operands = (inputs.get(position) for position in (0, 1, 2, 3, BIAS))
    return builder.emit("PackedMatMul", *operands, **options)


def _by_column(value: Value, columns: int, count: int) -> Array:
    if math.prod(value.shape) != columns * count:
        raise InvalidInput(
            f"{value.stored.label!r:.200} has shape {list(value.shape)}; "
            f"it must have {count} values for each of {columns} columns"
        )
    return value.constant.reshape(columns, count)


def bits_and_block_size(node: SourceNode, default_size: int | None = None) -> tuple[int, int]:
    bits, block_size = node.integer("bits", 4), node.integer("block_size", default_size)
    if bits not in (2, 4, 8):
        raise Unsupported(f"attribute 'bits' is {bits}; only 2, 4 and 8 run")
    if block_size < 16 or block_size.bit_count() != 1:
        raise InvalidInput(f"attribute 'block_size' is {block_size}, not a power of 2 from 16 up")
    return bits, block_size


def _n_bits(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    node.require_default(weight_prepacked=0)
    depth, columns, (bits, block_size) = (
        node.integer("K"),
        node.integer("N"),
        bits_and_block_size(node),
    )
    _require_depth(rows := inputs[0], depth)
    blocks, given, groups = -(-depth // block_size), inputs.get(3), inputs.get(4)
    weights = _by_column(inputs[1], columns, blocks * block_size * bits // 8)
    is_whole, zero_points = not given or given.dtype == np.uint8, None
    if given:
        zero_points = _by_column(given, columns, -(-blocks * bits // 8) if is_whole else blocks)
        zero_points = unpack(zero_points, bits)[:, :blocks] if is_whole else zero_points
    if groups:
        # GPTQ scatters each block along the depth. Sorting both operands joins it again.
        numbers = groups.constant.reshape(-1)[:depth]
        order = np.argsort(numbers, kind="stable")
        if not np.array_equal(numbers[order], np.arange(depth) // block_size):
            raise Unsupported("its input 'g_idx' must give each block 'block_size' values")
        rows = builder.emit("Gather", rows, order, axis=rows.rank - 1)
        weights = pack(unpack(weights, bits)[:, [*order, *range(depth, blocks * block_size)]], bits)
    options = _kernel_options(node, (depth, columns), is_whole and not groups)
    scales = _by_column(inputs[2], columns, blocks)
    operands = rows, weights, scales, zero_points, inputs.get(BIAS)
    return builder.emit("PackedMatMul", *operands, **options)


CONVERTERS: Converters = {UNPACK: _unpack, PACKED_MATMUL: _packed_matmul, N_BITS: _n_bits}
