"""BatchMatMul, as direct convolution: the rows of x are pixels, and the columns of y filters.

Unless y is one constant matrix, a block of its columns is packed just before it is used. Both
operands then lose their zero points on the way, so the sums need no correction.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Inlined, Position, Vec, concatenate
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.strided import matrix_number
from bittrue.native.kernels.products.gemm.accumulator import Chunks
from bittrue.native.kernels.products.gemm.channels import Block, Channels
from bittrue.native.kernels.products.gemm.epilogue import Ends, Epilogue, Sums
from bittrue.native.kernels.products.gemm.layers import Layer, layer_of
from bittrue.native.kernels.products.gemm.loops import Bands, DirectConvolution
from bittrue.native.kernels.products.gemm.pack_input import Geometry
from bittrue.native.kernels.products.gemm.sink import Sink
from bittrue.native.kernels.products.gemm.walks import RunByRun
from bittrue.ops.products.matmul import HybridMatrixProduct, MatrixProduct, depth_of
from bittrue.sizes import ceil_div, is_fixed, provably
from bittrue.sizes.dim import range_of


def write_matrix_product(b: Builder, isa: Isa, kernel: MatrixProduct, call: Call) -> None:
    if provably(depth_of(call) == 0):
        raise Unsupported(f"the native kernel takes no empty operand, which {call.input.label} is")
    if has_constant_matrix(call):
        multiply_by_constant(layer_of(b, isa, kernel, call))
    elif is_fixed(call.output.shape[-1]):
        _write_with_packing(b, isa, kernel, call)
    else:
        _write_by_panels(b, isa, kernel, call)


def _write_hybrid(b: Builder, isa: Isa, kernel: HybridMatrixProduct, call: Call) -> None:
    if not has_constant_matrix(call):
        raise Unsupported(f"the native kernel needs {call.inputs[1].label} to be a constant matrix")
    kernel.check_batches(call)
    multiply_by_constant(layer_of(b, isa, kernel, call))


def has_constant_matrix(call: Call) -> bool:
    y = call.inputs[1]
    is_matrix = y.data is not None and y.size > 0 and math.prod(y.shape[:-2]) == 1
    return is_matrix and not call.attributes.adj_x


def multiply_by_constant(layer: Layer) -> None:
    call, depth = layer.call, depth_of(layer.call)
    matrix = layer.filters.reshape(*layer.filters.shape[-2:])
    weights = matrix if call.attributes.adj_y else matrix.transposed()
    geometry = Geometry.column(1, call.input.size // depth, depth)
    DirectConvolution(layer, geometry, weights, layer.b.output).compute_all()


def _write_by_panels(b: Builder, isa: Isa, kernel: MatrixProduct, call: Call) -> None:
    """Channels are laid out for a fixed count, so a free one is taken a panel at a time."""
    (x, y), (*batches, rows, columns), depth = call.inputs, call.output.shape, depth_of(call)
    widths = 2 * isa.lanes, 4, 1
    panel, product = (
        b.scratch(y.dtype, depth * widths[0]),
        b.scratch(b.output.dtype, rows * widths[0]),
    )
    for batch in b.parts(math.prod(batches)):
        left, right = (_matrix(b, call, position, batch) for position in (0, 1))
        for start, width in b.covering(columns, widths):
            if call.attributes.adj_y:
                source, shape = right.window(start * depth, width * depth), (width, depth)
            else:
                source, shape = panel, (depth, width)
                for row in b.loop(depth):
                    panel.store(row * width, right.load(row * columns + start, width))
            operands = x.with_shape(x.shape[-2:]), y.with_shape(shape)
            inner = replace(call, inputs=operands).with_output_shapes([(rows, width)])
            _write_with_packing(Inlined(b, [left, source], product), isa, kernel, inner)
            for row in b.loop(rows):
                first = (batch * rows + row) * columns + start
                b.output.store(first, product.load(row * width, width))


def _write_with_packing(b: Builder, isa: Isa, kernel: MatrixProduct, call: Call) -> None:
    *batches, rows, columns = call.output.shape
    dot, depth, chunks = isa.pair_dot(), depth_of(call), None
    zero_point = kernel.weight_zero_point
    if not isinstance(zero_point, int):
        raise Unsupported(f"the native kernel takes one zero point for {call.inputs[1].label}")
    if kernel.accumulator_type == np.int64:
        reach = max(abs(end - zero_point) for end in call.inputs[1].type_range)
        chunks = Chunks.for_weights_up_to(reach)
    geometry, sink = Geometry.column(math.prod(batches), rows, depth), Sink(b, isa, call, None)
    walk = RunByRun(b, geometry, dot, chunks)
    bands = Bands(b, isa, dot, geometry, columns, walk, chunks, sink.dtype)
    nothing, widths = np.zeros(1, np.int64), (np.ptp(each.type_range) for each in call.inputs)
    reach = range_of(depth)[1] * math.prod(2 * int(each) for each in widths)
    sums = Sums(nothing, nothing, nothing + min(reach, 2**32))
    ends = Ends(*sums.requantized(b, isa, kernel, bands.channels, sink.dtype))
    epilogue = Epilogue(b, isa, bands.channels, ends, sink, b.output)
    weights = _PackedColumns(b, call, bands.channels, zero_point)
    staged = b.scratch(np.int16, bands.height * depth + 1)

    for batch, top, blocks in bands.parts(by_block=True):
        x, y = (_matrix(b, call, position, batch) for position in (0, 1))
        if call.attributes.adj_x:
            for k in b.loop(depth):
                for row in b.loop(bands.height):
                    q = x.load(k * rows + top + row)
                    staged.store(row * depth + k, _centered(q, kernel.input_zero_point))
        else:
            for offset, lanes in b.vectors(bands.height * depth, 2 * isa.lanes, unroll=4):
                quantized = x.load(top * depth + offset, lanes)
                staged.store(offset, _centered(quantized, kernel.input_zero_point))
        for block in blocks:
            weights.pack(y, block)
            bands.compute(staged, weights, epilogue, block, bands.first_pixel(batch, top))


def _matrix(b: Builder, call: Call, position: int, batch: Position) -> Buffer:
    """The matrix of an operand that goes into one of the output's."""
    shape = call.inputs[position].shape
    size = math.prod(shape[-2:])
    return b.input(position).window(
        matrix_number(batch, call.output.shape[:-2], shape) * size, size
    )


def _centered(quantized: Vec, zero_point: int) -> Vec:
    values: Vec = quantized.astype(np.int16) - zero_point
    return values


class _PackedColumns:
    """One block of the columns of y, as [step][lane][2]."""

    def __init__(self, b: Builder, call: Call, channels: Channels, zero_point: int) -> None:
        self._b, self._channels, self._zero_point = b, channels, zero_point
        self._depth, self._is_transposed = depth_of(call), call.attributes.adj_y
        self.steps = ceil_div(self._depth, 2)
        self._packed = b.scratch(np.int32, self.steps * max(channels.widths) * channels.lanes)

    def pack(self, y: Buffer, block: Block) -> None:
        for step in self._b.loop(self._depth // 2):
            self._pack_step(y, block, step, 2)
        for _ in self._b.when_nonnegative(self._depth % 2 - 1):
            self._pack_step(y, block, self.steps - 1, 1)

    def load(self, block: Block, step: Position) -> list[Vec]:
        lanes = self._channels.lanes
        first = step * block.vectors
        return [self._packed.load((first + n) * lanes, lanes) for n in range(block.vectors)]

    def fetch_ahead(self, *_: object) -> None:
        """They were packed a moment ago."""

    def extra_steps(self, block: Block, vector: int) -> Iterator[tuple[Position, Vec]]:
        return iter(())

    def _pack_step(self, y: Buffer, block: Block, step: Position, count: int) -> None:
        """Packs `count` rows. A missing second one is zeros, which cancel what x has there."""
        order = np.minimum(self._channels.order(block.vectors), block.channels - 1).tolist()
        if self._is_transposed:
            starts = [(block.start + column) * self._depth + step * 2 for column in order]
            pairs = concatenate([y.load(start, count).repeated(2) for start in starts])
        else:
            starts = [(step * 2 + n) * self._channels.count + block.start for n in range(count)]
            rows = [y.load(start, block.channels) for start in starts]
            pairs = rows[0].take(
                [n + half for n in order for half in (0, block.channels)], rows[-1]
            )
        packed = _centered(pairs, self._zero_point).view(np.int32)
        self._packed.store(step * len(order), packed if count == 2 else packed & 0xFFFF)


LOWERINGS = (
    Lowering(MatrixProduct, write_matrix_product),
    Lowering(HybridMatrixProduct, _write_hybrid),
)
