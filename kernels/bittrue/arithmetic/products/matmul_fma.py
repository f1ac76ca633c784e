"""ONNX Runtime's float32 matrix product.

The depth is cut into blocks. Each block is a chain of FMAs that starts from zero,
and the blocks' results are then added in order.
"""

import math
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.rounding import fused_multiply_add
from bittrue.arithmetic.rules import Rule
from bittrue.sizes import at_least
from bittrue.tensor import Array, Shape

# Weights are packed ahead in blocks of one depth. Other matrices pass through a panel of this size.
_WEIGHTS_BLOCK, _PANEL_SIDE, _NARROWEST_PANEL = 256, 128, 16
# So many chains advance together, and stay in the cache.
_CHAINS_AT_ONCE = 2**14
# A float64 that lies halfway between two float32 has none of these bits.
_BELOW_A_TIE = 2**28 - 1


@dataclass(frozen=True)
class FmaProduct(Rule):
    """Follows `fma_product` below."""


def depth_block(right: Shape) -> int:
    """From the shape of the right operand. One matrix is taken for weights."""
    if len(right) == 2:
        return _WEIGHTS_BLOCK
    columns, block, width = right[-1] if right[1:] else 1, _PANEL_SIDE, _PANEL_SIDE // 2
    # Each halving of the panel's width that still holds the columns doubles its depth.
    while width >= _NARROWEST_PANEL:
        block += _PANEL_SIDE**2 // (2 * width) * at_least(width, columns)
        width //= 2
    return block


def paired_matrices(a: Shape, b: Shape) -> list[Array]:
    """For each matrix of the product, the numbers of the two that it is made from."""
    numbers = (np.arange(math.prod(each[:-2])).reshape(each[:-2]) for each in (a, b))
    return [each.reshape(-1) for each in np.broadcast_arrays(*numbers)]


def fma_product(a: Array, b: Array, block: int) -> Array:
    """The leading axes broadcast, and come back as one."""
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    from_a, from_b = paired_matrices(a.shape, b.shape)
    product = np.zeros((len(from_a), rows, columns), np.float32)
    if not (depth and product.size):
        return product
    a, b = a.reshape(-1, rows, depth).swapaxes(1, 2), b.reshape(-1, depth, columns)
    band = max(_CHAINS_AT_ONCE // (columns * -(-depth // block)), 1)
    group = max(band // rows, 1)
    for first in range(0, len(product), group):
        matrices = slice(first, first + group)
        # Adding -0 changes nothing, not even the sign of a zero.
        left, right = (
            _steps(a[from_a[matrices]], block, -0.0),
            _steps(b[from_b[matrices]], block, 0),
        )
        for row in range(0, rows, band):
            accs = _chains(left[..., row : row + band, None], right[..., None, :])
            product[matrices, row : row + band] = np.add.accumulate(accs)[-1]
    return product


def _steps(matrices: Array, block: int, padding: float) -> Array:
    """From [matrix, depth, line] to [step, block, matrix, line], in float64."""
    count, depth, lines = matrices.shape
    block = min(block, depth)
    padded = np.full((-(-depth // block) * block, count, lines), padding, np.float64)
    padded[:depth] = matrices.swapaxes(0, 1)
    return padded.reshape(-1, block, count, lines).swapaxes(0, 1)


def _chains(left: Array, right: Array) -> Array:
    acc = np.zeros(np.broadcast_shapes(left.shape, right.shape)[1:], np.float32)
    for first, second in zip(left, right, strict=True):
        acc = chain_step(first, second, acc)
    return acc


def chain_step(first: Array, second: Array, before: Array) -> Array:
    """A quick FMA, of factors that are held as float64.

    Rounding to float64 first does no harm unless it lands on a tie, which is rare.
    """
    wide = first * second
    wide += before
    acc: Array = wide.astype(np.float32)
    doubtful = wide.view(np.int64) & _BELOW_A_TIE == 0
    if doubtful.any() and (doubtful := doubtful & (acc != wide)).any():
        operands = np.broadcast_arrays(first, second, before)
        acc[doubtful] = fused_multiply_add(*(each[doubtful] for each in operands))
    return acc
