"""Float32 rows times weights of 2, 4 or 8 bits, as ONNX Runtime's MatMulNBits does it on AVX2.

Either the weights are dequantized and summed in chains of FMAs, or the rows are quantized to int8
block by block and the sums are integers until each is scaled.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.products.matmul_fma import fma_product
from bittrue.arithmetic.rounding import clamp, fused_multiply_add, round_even, to_integer
from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array

# With int8 rows, each step spreads STEP values of the depth over LANES float32 accumulators.
LANES, STEP = 8, 64
# Columns are folded so many at a time. Those that are left over fold in another order.
FOLDED_TOGETHER = 4


@dataclass(frozen=True)
class PackedProduct(Rule):
    """Follows `float32_product` and `int8_product` below."""


def pack(values: Array, bits: int) -> Array:
    """Unsigned values into bytes along the last axis, lowest bits first. Zeros fill the end."""
    count = 8 // bits
    packed = np.zeros((*values.shape[:-1], -(-values.shape[-1] // count)), np.uint8)
    for place in range(count):
        part = values[..., place::count].astype(np.uint8)
        packed[..., : part.shape[-1]] |= part << (bits * place)
    return packed


def unpack(packed: Array, bits: int) -> Array:
    places = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(places, -1).reshape(*packed.shape[:-1], packed.shape[-1] * len(places))


def dequantized(values: Array, zero_point: Array, scale: Array) -> Array:
    """All three are float32. The difference of two whole numbers is exact."""
    weights: Array = (values - zero_point) * scale
    return weights


def dequantized_by_offset(values: Array, zero_point: Array, scale: Array) -> Array:
    """For zero points that are stored as float32, and need not be whole."""
    weights: Array = values * scale + block_offset(zero_point, scale)
    return weights


def block_offset(zero_point: Array, scale: Array) -> Array:
    offset: Array = -scale * zero_point
    return offset


def row_scale(largest: Array) -> Array:
    """From the largest magnitude in a block of a row."""
    scale: Array = largest / np.float32(127)
    return scale


def row_gain(largest: Array) -> Array:
    return np.where(largest == 0, largest, np.float32(127) / largest)


def quantized_row(values: Array, gain: Array) -> Array:
    return clamp(to_integer(round_even(values * gain)), -128, 127)


def lane_steps(depth: int, block_size: int, bits: int) -> list[Array]:
    """For each step, the positions [lane, n] whose products a lane adds as integers.

    `depth` is a whole number of blocks. A lane's positions all lie in one block.
    """
    lanes = np.arange(LANES)[:, None]
    if bits == 8 and block_size >= STEP:
        positions = 4 * lanes + [0, 1, 2, 3, 32, 33, 34, 35]
    else:
        # A horizontal add interleaves two vectors of 32 bytes.
        positions = 8 * np.array([0, 1, 4, 5, 2, 3, 6, 7])[lanes] + np.arange(8)
    whole = depth // STEP * STEP
    steps = [start + positions for start in range(0, whole, STEP)]
    rest = range(whole, depth, block_size)
    return steps + [start + np.arange(block_size).reshape(LANES, -1) for start in rest]


def fold_grouped(lanes: Sequence[Array]) -> Array:
    a, b, c, d, e, f, g, h = lanes
    acc: Array = (a + b + c + d) + (e + f + g + h)
    return acc


def fold_leftover(lanes: Sequence[Array]) -> Array:
    a, b, c, d, e, f, g, h = lanes
    acc: Array = ((a + e) + (c + g)) + ((b + f) + (d + h))
    return acc


def float32_product(rows: Array, weights: Array, bias: Array | None, depth_block: int) -> Array:
    """Each `depth_block` is a chain of FMAs from zero. They are added to the bias in order."""
    acc = bias
    for start in range(0, rows.shape[1], depth_block):
        part = slice(start, start + depth_block)
        chain = fma_product(rows[:, part], weights[:, part].T, depth_block)[0]
        acc = chain if acc is None else acc + chain
    assert acc is not None
    return acc


def quantized_rows(rows: Array, block_size: int) -> tuple[Array, Array]:
    """The values [row, block, n] as float32, with zeros after the last, and a scale per block."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % block_size)))
    blocks = padded.reshape(len(rows), -1, block_size)
    largest = np.abs(blocks).max(-1)
    return quantized_row(blocks, row_gain(largest)[..., None]).astype(np.float32), row_scale(
        largest
    )


def int8_product(
    rows: tuple[Array, Array],
    weights: tuple[Array, Array, Array],
    bias: Array | None,
    bits: int,
) -> Array:
    """`weights` holds float32 values [column, block, n], zero points and scales [column, block].

    The lanes sum the unsigned weights. The zero points come off last, in a chain of their own.
    """
    (a, a_scales), (b, zero_points, b_scales) = rows, weights
    block_size, sums = a.shape[2], a_scales * a.sum(-1)
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    lanes = np.zeros((LANES, len(a), len(b)), np.float32)
    for positions in lane_steps(a.shape[1], block_size, bits):
        blocks = positions[:, 0] // block_size
        # Eight products of bytes are exact in float32.
        dots = a[:, positions].transpose(1, 0, 2) @ b[:, positions].transpose(1, 2, 0)
        scales = a_scales.T[blocks, :, None] * b_scales.T[blocks, None]
        lanes = fused_multiply_add(dots, scales, lanes)
    is_grouped = np.arange(len(b)) < len(b) // FOLDED_TOGETHER * FOLDED_TOGETHER
    acc = np.where(is_grouped, fold_grouped(list(lanes)), fold_leftover(list(lanes)))
    offsets = block_offset(zero_points, b_scales)
    correction = fma_product(sums, offsets.T, sums.shape[1])[0]
    result: Array = (acc if bias is None else acc + bias) + correction
    return result
