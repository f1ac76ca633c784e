"""PackedMatMul: float32 rows times weights of 2, 4 or 8 bits, which stay packed in memory.

The weights are unsigned, with a row of bytes for each output column, filled up to whole blocks.
Signed weights are stored `2^(bits - 1)` higher, which is also the default zero point.
"""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from bittrue.arithmetic.products import packed
from bittrue.arithmetic.products.hybrid import HybridBlocks, from_blocks, plus_block
from bittrue.arithmetic.products.packed import PackedProduct
from bittrue.call import Call
from bittrue.errors import InvalidInput, Unsupported
from bittrue.ops.attributes import Attributes, Count, only_numbers
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, Example, plain
from bittrue.ops.index_operands import require_shape
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.rows import is_one_row, shape_of_rows
from bittrue.ops.window import TAP_OVERHEAD
from bittrue.tensor import Array, Shape

_FLOAT32 = ("float32",)
INT8_BLOCK_SIZES = (16, 32, 64, 128, 256)
# So many weights are unpacked at a time.
_SLICE = 2**20


class PackedMatMulAttributes(Attributes):
    bits: Annotated[Literal[2, 4, 8], BeforeValidator(only_numbers)] = 4
    block_size: Count = Field(0, description="Values of the depth that share a scale. 0 is all")
    int8_rows: bool = Field(False, description="Quantize each block of the input to int8 first")
    depth_block: Count = Field(0, description="The length of a chain of FMAs. 0 is the whole depth")


def block_size_of(call: Call) -> int:
    return int(call.attributes.block_size or call.input.shape[-1])


class _InColumns(ReferenceKernel):
    def working_bytes(self, call: Call) -> int:
        """Only one slice of the weights is unpacked at a time."""
        weights, scales = call.inputs[1:3]
        depth = weights.shape[1] * (8 // call.attributes.bits)
        unpacked = min(weights.shape[0], max(_SLICE // call.input.shape[-1], packed.LANES)) * depth
        rows = math.prod(call.input.shape[:-1]) * depth
        elements: int = rows + unpacked + call.output.size
        return self.bytes_per_element * elements + 4 * scales.nbytes


class PackedMatMul(_InColumns):
    def compute(self, call: Call, *inputs: Array) -> Array:
        given = dict(zip((each.role for each in call.inputs), inputs, strict=True))
        options, depth, block_size = call.attributes, call.input.shape[-1], block_size_of(call)
        rows, blocks = inputs[0].reshape(-1, depth), -(-depth // block_size)
        quantized = packed.quantized_rows(rows, block_size) if options.int8_rows else None
        zero_points = given.get("zero_points", np.uint8(2 ** (options.bits - 1)))
        is_whole = zero_points.dtype == np.uint8
        dequantized = packed.dequantized if is_whole else packed.dequantized_by_offset
        result = np.empty((len(rows), len(inputs[1])), np.float32)
        width = max(_SLICE // max(depth, len(rows)) // packed.LANES, 1) * packed.LANES
        for start in range(0, result.shape[1], width):
            columns = slice(start, start + width)
            values = packed.unpack(inputs[1][columns], options.bits)[:, : blocks * block_size]
            values = values.reshape(-1, blocks, block_size).astype(np.float32)
            offsets, scales = (
                np.broadcast_to(each, (result.shape[1], blocks))[columns].astype(np.float32)
                for each in (zero_points, inputs[2])
            )
            bias = given["bias"][columns] if "bias" in given else None
            if quantized:
                sums = packed.int8_product(quantized, (values, offsets, scales), bias, options.bits)
            else:
                weights = dequantized(values, offsets[..., None], scales[..., None])
                weights = weights.reshape(len(values), -1)[:, :depth]
                sums = packed.float32_product(rows, weights, bias, options.depth_block or depth)
            result[:, columns] = sums
        return result.reshape(call.output.shape)


class HybridPackedMatMul(_InColumns):
    """It always quantizes the rows, so it reads neither `int8_rows` nor `depth_block`."""

    def __init__(self, call: Call, rule: HybridBlocks) -> None:
        if zero_points := call.find("zero_points"):
            raise Unsupported(f"got {zero_points.label}; the runtime's blocks have none")
        self.rule = rule

    def compute(self, call: Call, *inputs: Array) -> Array:
        codes, scales, zero_points = self.rule.quantize(inputs[0].reshape(-1, call.input.shape[-1]))
        rows = np.vstack([codes, np.ones_like(codes[0])])
        sums = sums_by_block(call, rows, inputs[1], self.rule.weight_scales(inputs[2]))
        bias = inputs[3] if inputs[3:] else np.full(1, -0.0, np.float32)
        return from_blocks(sums[:-1], scales, zero_points, sums[-1], bias).reshape(
            call.output.shape
        )


def sums_by_block(call: Call, rows: Array, weights: Array, scales: Array) -> Array:
    """Of rows of whole numbers. Their products with a block are exact in float64."""
    bits, depth, size = call.attributes.bits, rows.shape[1], block_size_of(call)
    rows, sums = rows.astype(np.float64), np.zeros((len(rows), len(weights)), np.float32)
    width = max(_SLICE // max(depth, len(rows)), 1)
    for columns in (slice(start, start + width) for start in range(0, len(weights), width)):
        values = packed.unpack(weights[columns], bits)[:, :depth] - 2.0 ** (bits - 1)
        for number, start in enumerate(range(0, depth, size)):
            dots = rows[:, start : start + size] @ values[:, start : start + size].T
            scale = scales[columns, number % scales.shape[1]]
            sums[:, columns] = plus_block(sums[:, columns], dots, scale)
    return sums


def _shape(call: Call) -> Shape:
    *leading, depth = shape_of_rows(call)
    weights, scales, options = *call.inputs[1:3], call.attributes
    weights.require_rank(2, "columns, bytes")
    scales.require_rank(2, "columns, blocks")
    if options.int8_rows and options.block_size not in INT8_BLOCK_SIZES:
        raise InvalidInput(
            f"attribute 'block_size' is {options.block_size}; with int8_rows it must be one of "
            + ", ".join(map(str, INT8_BLOCK_SIZES))
        )
    if depth < 1:
        raise call.input.invalid("has empty rows")
    columns, block_size = weights.shape[0], options.block_size or depth
    blocks = -(-depth // block_size)
    require_shape(weights, (columns, -(-blocks * block_size * options.bits // 8)))
    # One scale may serve all of a column's blocks.
    require_shape(scales, (columns, 1 if scales.shape[1] == 1 else blocks))
    if zero_points := call.find("zero_points"):
        require_shape(zero_points, scales.shape)
    if bias := call.find("bias"):
        require_shape(bias, (columns,))
    return *leading, columns


def _work(call: Call) -> int:
    """numpy has no FMA, and takes several passes for one."""
    depth: int = call.inputs[1].shape[1] * (8 // call.attributes.bits)
    steps = depth * TAP_OVERHEAD // (1 if 0 < call.attributes.depth_block < 8 else 4)
    return (4 * call.output.size + call.output.shape[-1]) * depth + steps


OPERATORS = (
    Operator(
        "PackedMatMul",
        (
            Slot("input", _FLOAT32),
            Slot("weights", ("uint8",)),
            Slot("scales", _FLOAT32),
            Slot("zero_points", ("uint8", "float32"), optional=True),
            Slot("bias", _FLOAT32, optional=True),
        ),
        Slot("output", _FLOAT32),
        _shape,
        {PackedProduct: PackedMatMul, HybridBlocks: HybridPackedMatMul},
        PackedMatMulAttributes,
        work=_work,
        mixes_samples=is_one_row,
    ),
)

EXAMPLES = {
    "PackedMatMul": Example(
        [
            FLOAT_MATRIX,
            plain([[0xA9, 0x0C], [0x78, 0x0B]], "uint8"),
            plain([[0.5], [2.0]], "float32"),
        ],
        FLOAT32,
    )
}
