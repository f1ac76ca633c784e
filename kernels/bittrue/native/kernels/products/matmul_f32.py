"""MatMul of float32: tiles of chains of FMAs, which stay in registers."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from bittrue.arithmetic.products.matmul_fma import depth_block
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, Variable, least
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.ops.products.matmul_f32 import MatMul, matrix_shapes
from bittrue.tensor import Shape

# Two multiply-adds start in a cycle, and each takes four.
_CHAINS_IN_FLIGHT = 8
# Each row of a tile takes an address register.
_MAX_ROWS = 8
# A right matrix of this many values stays in the first cache as it lies.
_CACHED_VALUES = 2**12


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
    if not depth:
        b.fill(b.output, 0)
        return
    batch = np.broadcast_shapes(a[:-2], weights[:-2])
    tile, block = _best_tile(isa, rows, columns), depth_block(call.inputs[1].shape)
    # A large right matrix is taken a panel of columns at a time, and the panel made contiguous.
    by_panels = depth * columns > _CACHED_VALUES and rows > 2 * tile.rows and columns > tile.columns
    by_columns = by_panels or rows <= 2 * tile.rows
    tiles = -(-columns // tile.columns) if by_columns else -(-rows // tile.rows)
    panel = _Matrix(b.scratch(np.float32, depth * tile.columns * by_panels), 0, tile.columns)

    for part in b.parts(b.output.size // (rows * columns) * tiles):
        matrix, index = divmod(part, tiles)
        left = _Matrix(b.input(0), _number(matrix, batch, a) * (rows * depth), depth)
        right = _Matrix(b.input(1), _number(matrix, batch, weights) * (depth * columns), columns)
        product = _Matrix(b.output, matrix * (rows * columns), columns)
        if by_columns:
            column = least(index * tile.columns, columns - tile.columns)
            right, product = right.from_(0, column), product.from_(0, column)
            if by_panels:
                right = _copied(b, tile, depth, right, panel)
            for row in b.tiles(rows, tile.rows):
                _write_tile(
                    b, isa, tile, depth, block, left.from_(row, 0), right, product.from_(row, 0)
                )
        else:
            row = least(index * tile.rows, rows - tile.rows)
            for column in b.tiles(columns, tile.columns):
                operands = left.from_(row, 0), right.from_(0, column), product.from_(row, column)
                _write_tile(b, isa, tile, depth, block, *operands)


def _number(matrix: Position, batch: Shape, shape: Shape) -> Position:
    """Which of an operand's matrices goes into that one of the product."""
    if shape[:-2] == batch:
        return matrix
    number: Position = 0
    stride = 1
    for size, own in zip(batch[::-1], shape[-3::-1], strict=False):
        matrix, index = divmod(matrix, size)
        number += index * (stride if own > 1 else 0)
        stride *= own
    return number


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
    for number in b.loop(-(-depth // block)):
        chains = {place: Variable(b.full(0, np.float32, tile.lanes)) for place in places}
        start = number * block
        steps = b.loop(least(start + block, depth), start, usually=min(block, depth))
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
