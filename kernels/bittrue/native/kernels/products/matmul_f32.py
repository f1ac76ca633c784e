"""MatMul of float32: tiles of chains of FMAs, which stay in registers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bittrue.arithmetic.products.matmul_fma import depth_block
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, Variable, least
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.strided import matrix_number
from bittrue.ops.elementwise.base import broadcast_sizes
from bittrue.ops.products.matmul_f32 import MatMul, matrix_shapes
from bittrue.sizes import ceil_div, is_fixed, minimum, provably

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

    def at(self, row: Position, column: Position) -> Position:
        return self.start + row * self.stride + column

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
    a, weights = matrix_shapes(call)
    (rows, depth), columns = a[-2:], weights[-1]
    if provably(depth == 0):
        b.fill(b.output, 0)
        return
    batch, block = broadcast_sizes(a[:-2], weights[:-2]) or (), depth_block(call.inputs[1].shape)
    tile = _best_tile(isa, *(x if is_fixed(x) else _LONG_SIDE for x in (rows, columns)))
    heights = [tile.rows] if is_fixed(rows) else sorted({tile.rows, min(tile.rows, 2), 1})[::-1]
    widths = [tile.columns] if is_fixed(columns) else sorted({tile.columns, isa.lanes, 4, 1})[::-1]
    # A large right matrix is taken a panel of columns at a time, and the panel made contiguous.
    many_rows = not provably(rows <= 2 * tile.rows)
    is_large = is_fixed(depth, columns) and depth * columns > _CACHED_VALUES
    by_panels = is_large and many_rows and columns > tile.columns
    by_columns = by_panels or not many_rows
    shared, size = (columns, tile.columns) if by_columns else (rows, tile.rows)
    tiles = ceil_div(shared, size)
    panel = _Matrix(b.scratch(np.float32, depth * tile.columns * by_panels), 0, tile.columns)

    def shaped(height: int, width: int) -> _Tile:
        return _Tile(height, width, min(tile.lanes, width))

    for part in b.parts(math.prod(batch) * tiles):
        matrix, index = divmod(part, tiles)
        left = _Matrix(b.input(0), matrix_number(matrix, batch, a) * (rows * depth), depth)
        right = _Matrix(
            b.input(1), matrix_number(matrix, batch, weights) * (depth * columns), columns
        )
        product = _Matrix(b.output, matrix * (rows * columns), columns)
        for start, length in _share(b, index, shared, widths if by_columns else heights):
            if by_columns:
                source = right.from_(0, start)
                source = _copied(b, tile, depth, source, panel) if by_panels else source
                for row, height in b.covering(rows, heights):
                    operands = left.from_(row, 0), source, product.from_(row, start)
                    _write_tile(b, isa, shaped(height, length), depth, block, *operands)
            else:
                for column, width in b.covering(columns, widths):
                    operands = (
                        left.from_(start, 0),
                        right.from_(0, column),
                        product.from_(start, column),
                    )
                    _write_tile(b, isa, shaped(length, width), depth, block, *operands)


def _share(
    b: Builder, index: Position, count: int, sizes: Sequence[int]
) -> Iterator[tuple[Position, int]]:
    """Tile `index` of the largest size. If `count` is too small for that, all the smaller tiles."""
    for size in b.fitting(count, sizes):
        starts = [least(index * size, count - size)] if size == sizes[0] else b.tiles(count, size)
        yield from ((start, size) for start in starts)


def _copied(b: Builder, tile: _Tile, depth: int, source: _Matrix, target: _Matrix) -> _Matrix:
    for step in b.loop(depth):
        for offset in tile.offsets:
            values = source.values.load(source.at(step, offset), tile.lanes)
            target.values.store(target.at(step, offset), values)
    return target


def _write_tile(
    b: Builder,
    isa: Isa,
    tile: _Tile,
    depth: int,
    block: int,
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
            _advance(isa, tile, chains, left.from_(0, step), right.from_(step, 0))
        for place, acc in accs.items():
            acc.value += chains[place].value
    for place, acc in accs.items():
        product.values.store(product.at(*place), acc.value)


def _advance(
    isa: Isa, tile: _Tile, chains: dict[tuple[int, int], Variable], left: _Matrix, right: _Matrix
) -> None:
    """One step of every chain: a column of `left` times a row of `right`."""
    vectors = {x: right.values.load(right.at(0, x), tile.lanes) for x in tile.offsets}
    for row in range(tile.rows):
        value = left.values.load(left.at(row, 0)).repeated(tile.lanes)
        for offset, vector in vectors.items():
            chain = chains[row, offset]
            chain.value = isa.fused_multiply_add(value, vector, chain.value)


LOWERINGS = (Lowering(MatMul, write_matmul_f32),)
