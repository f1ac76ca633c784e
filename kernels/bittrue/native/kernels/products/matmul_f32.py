"""Products of float32 matrices. A constant one is a filter, and others are read as they lie."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bittrue.arithmetic.products.float_sum import FloatSum, Order
from bittrue.arithmetic.products.matmul_fma import depth_block
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, Variable, least
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.strided import is_one, matrix_number
from bittrue.native.kernels.products.gemm.layers import layer_of
from bittrue.native.kernels.products.matmul import has_constant_matrix, multiply_by_constant
from bittrue.ops.elementwise.base import broadcast_sizes
from bittrue.ops.products.matmul import BatchMatMulAttributes, FloatMatrixProduct
from bittrue.ops.products.matmul_f32 import MatMul, matrix_shapes
from bittrue.sizes import ceil_div, is_fixed, minimum, provably
from bittrue.tensor import Shape

# Two multiply-adds start in a cycle, and each takes four.
_CHAINS_IN_FLIGHT = 8
# Each row of a tile takes an address register.
_MAX_ROWS = 8
# A right matrix of this many values stays in the first cache as it lies.
_CACHED_VALUES = 2**12

# A free side is tiled as one this long would be.
_LONG_SIDE = 1680


@dataclass(frozen=True)
class _Tile:
    rows: int
    columns: int
    lanes: int

    @property
    def offsets(self) -> list[int]:
        """Of its vectors. The last one steps back to stay inside."""
        return [min(x, self.columns - self.lanes) for x in range(0, self.columns, self.lanes)]


@dataclass(frozen=True)
class _Matrix:
    values: Buffer
    start: Position
    stride: int
    column_stride: int = 1

    @classmethod
    def of(cls, values: Buffer, number: Position, shape: Shape, is_swapped: bool) -> "_Matrix":
        """One of an operand's matrices, which has that shape once it is swapped."""
        rows, columns = shape[-2:]
        return cls(values, number * (rows * columns), *((1, rows) if is_swapped else (columns, 1)))

    def at(self, row: Position, column: Position) -> Position:
        return self.start + row * self.stride + column * self.column_stride

    def from_(self, row: Position, column: Position) -> "_Matrix":
        return replace(self, start=self.at(row, column))


def _best_tile(isa: Isa, rows: int, columns: int) -> _Tile:
    def cost(tile: _Tile) -> tuple[int, int]:
        vectors = len(tile.offsets)
        tiles, loads = -(-rows // tile.rows) * -(-columns // tile.columns), tile.rows + vectors
        return tiles * max(tile.rows * vectors, loads + 2, _CHAINS_IN_FLIGHT), tiles * loads

    fitting = (
        _Tile(height, min(vectors * isa.lanes, columns), min(isa.lanes, columns))
        for height in range(1, min(rows, _MAX_ROWS) + 1)
        for vectors in range(1, _CHAINS_IN_FLIGHT + 1)
        if height * vectors + (vectors if height > 1 else 0) < isa.registers - 1
    )
    return min(fitting, key=cost)


def write_matmul_f32(b: Builder, isa: Isa, _kernel: MatMul, call: Call) -> None:
    right = call.inputs[1]
    order = Order(is_fused=True, chain=depth_block(right.shape))
    if right.data is None or len(right.shape) != 2 or not right.size:
        _multiply(b, isa, call, order, matrix_shapes(call), (False, False))
        return
    call = replace(call, op="BatchMatMul", attributes=BatchMatMulAttributes.model_construct())
    kernel = FloatMatrixProduct(call, FloatSum(lambda _call: order))
    multiply_by_constant(layer_of(b, isa, kernel, call))


def write_batch_matmul(b: Builder, isa: Isa, kernel: FloatMatrixProduct, call: Call) -> None:
    if has_constant_matrix(call):
        multiply_by_constant(layer_of(b, isa, kernel, call))
        return
    swaps = call.attributes.adj_x, call.attributes.adj_y
    x, y = (
        (*each.shape[:-2], *each.shape[-2:][:: -1 if is_swapped else 1])
        for each, is_swapped in zip(call.inputs, swaps, strict=True)
    )
    _multiply(b, isa, call, kernel.rule.order(call), (x, y), swaps)


def _multiply(
    b: Builder,
    isa: Isa,
    call: Call,
    order: Order,
    shapes: tuple[Shape, Shape],
    swaps: tuple[bool, bool],
) -> None:
    a, weights = shapes
    (rows, depth), columns = a[-2:], weights[-1]
    if provably(depth == 0):
        b.fill(b.output, 0)
        return
    batch = broadcast_sizes(a[:-2], weights[:-2]) or ()
    write_tile = partial(_write_tile, b, isa.float_dot(order.is_fused), depth, order.chain or depth)
    tile = _best_tile(isa, *(x if is_fixed(x) else _LONG_SIDE for x in (rows, columns)))
    heights = [tile.rows] if is_fixed(rows) else sorted({tile.rows, min(tile.rows, 2), 1})[::-1]
    widths = [tile.columns] if is_fixed(columns) else sorted({tile.columns, isa.lanes, 4, 1})[::-1]
    # A large right matrix is taken a panel of columns at a time, and the panel made contiguous.
    many_rows = not provably(rows <= 2 * tile.rows)
    is_large = is_fixed(depth, columns) and depth * columns > _CACHED_VALUES
    by_panels = swaps[1] or (is_large and many_rows and columns > tile.columns)
    by_columns = by_panels or not many_rows
    shared, size = (columns, tile.columns) if by_columns else (rows, tile.rows)
    tiles = ceil_div(shared, size)
    panel = _Matrix(b.scratch(np.float32, depth * tile.columns * by_panels), 0, tile.columns)

    def shaped(height: int, width: int) -> _Tile:
        return _Tile(height, width, min(tile.lanes, width))

    for part in b.parts(math.prod(batch) * tiles):
        matrix, index = divmod(part, tiles)
        left, right = (
            _Matrix.of(b.input(n), matrix_number(matrix, batch, shapes[n]), shapes[n], swaps[n])
            for n in (0, 1)
        )
        product = _Matrix(b.output, matrix * (rows * columns), columns)
        for start, length in _share(b, index, shared, widths if by_columns else heights):
            if by_columns:
                source = right.from_(0, start)
                source = (
                    _copied(b, shaped(1, length), depth, source, panel) if by_panels else source
                )
                for row, height in b.covering(rows, heights):
                    operands = left.from_(row, 0), source, product.from_(row, start)
                    write_tile(shaped(height, length), *operands)
            else:
                for column, width in b.covering(columns, widths):
                    operands = (
                        left.from_(start, 0),
                        right.from_(0, column),
                        product.from_(start, column),
                    )
                    write_tile(shaped(length, width), *operands)


def _share(
    b: Builder, index: Position, count: int, sizes: Sequence[int]
) -> Iterator[tuple[Position, int]]:
    """Tile `index` of the largest size. If `count` is too small for that, all the smaller tiles."""
    for size in b.fitting(count, sizes):
        starts = [least(index * size, count - size)] if size == sizes[0] else b.tiles(count, size)
        yield from ((start, size) for start in starts)


def _copied(b: Builder, tile: _Tile, depth: int, source: _Matrix, target: _Matrix) -> _Matrix:
    offsets, lanes = tile.offsets, tile.lanes
    if not is_one(source.column_stride):
        offsets, lanes = list(range(tile.columns)), 1
    for step in b.loop(depth):
        for offset in offsets:
            values = source.values.load(source.at(step, offset), lanes)
            target.values.store(target.at(step, offset), values)
    return target


def _write_tile(
    b: Builder,
    dot: Dot,
    depth: int,
    block: int,
    tile: _Tile,
    left: _Matrix,
    right: _Matrix,
    product: _Matrix,
) -> None:
    places = list(itertools.product(range(tile.rows), tile.offsets))
    # Adding to -0 changes nothing, so with one block no addition is left in the code.
    accs = {place: Variable(b.full(-0.0, np.float32, tile.lanes)) for place in places}
    for number in b.loop(1 if provably(depth <= block) else ceil_div(depth, block)):
        chains = {place: Variable(b.full(0, np.float32, tile.lanes)) for place in places}
        start = number * block
        steps = b.loop(least(start + block, depth), start, usually=minimum(block, depth))
        for step in steps:
            _advance(dot, tile, chains, left.from_(0, step), right.from_(step, 0))
        for place, acc in accs.items():
            acc.value += chains[place].value
    for place, acc in accs.items():
        product.values.store(product.at(*place), acc.value)


def _advance(
    dot: Dot, tile: _Tile, chains: dict[tuple[int, int], Variable], left: _Matrix, right: _Matrix
) -> None:
    """One step of every chain: a column of `left` times a row of `right`."""
    vectors = {x: right.values.load(right.at(0, x), tile.lanes) for x in tile.offsets}
    for row in range(tile.rows):
        value = left.values.load(left.at(row, 0)).repeated(tile.lanes)
        for offset, vector in vectors.items():
            chain = chains[row, offset]
            chain.value = dot.accumulate(chain.value, value, vector)


LOWERINGS = (Lowering(MatMul, write_matmul_f32), Lowering(FloatMatrixProduct, write_batch_matmul))
