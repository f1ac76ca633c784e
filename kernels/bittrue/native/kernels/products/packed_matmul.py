"""PackedMatMul. The weights stay packed, and are unpacked a block of columns at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bittrue.arithmetic.products import packed
from bittrue.arithmetic.products.float_sum import Order
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call, Operand
from bittrue.native.builder import Builder, Position, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.strided import even_share
from bittrue.native.kernels.products.dequantized import as_packed, scales_of
from bittrue.native.kernels.products.gemm.channels import Block, Channels
from bittrue.native.kernels.products.gemm.epilogue import Ends, Epilogue, Traced
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.loops import Bands
from bittrue.native.kernels.products.gemm.pack_input import Geometry
from bittrue.native.kernels.products.gemm.sink import Sink
from bittrue.native.kernels.products.gemm.walks import InOrder
from bittrue.native.kernels.products.packed_int8 import write_with_int8_rows
from bittrue.native.kernels.products.packed_table import ByColumn, bias_of, zero_points_of
from bittrue.ops.products.float_sum import FloatFullyConnected
from bittrue.ops.products.packed_matmul import PackedMatMul, PackedMatMulAttributes, block_size_of
from bittrue.tensor import Array

# A band unpacks all the weights anew, so it is long.
_BAND_ROWS = 256
# Up to this many rows, weights are unpacked in registers, for one row at a time.
_FEW_ROWS = 2
_LARGE_LAYER = 2**16


class _Unpacked:
    """Each 32-bit lane holds some neighbouring weights of one column."""

    def __init__(self, b: Builder, call: Call, channels: Channels) -> None:
        self._b, self._bits, self._block_size = b, call.attributes.bits, block_size_of(call)
        self.per_word, self.steps = 32 // self._bits, call.input.shape[-1]
        rows, zero_points = call.inputs[1].constant, zero_points_of(call)
        whole = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4))) if rows.shape[1] % 4 else rows
        self._words, self._scales, self._zero_points = (
            ByColumn(b, channels, each)
            for each in (
                np.ascontiguousarray(whole).view("<u4"),
                call.inputs[2].constant,
                zero_points,
            )
        )
        is_whole = zero_points.dtype == np.uint8
        self._dequantized = packed.dequantized if is_whole else packed.dequantized_by_offset

    def load(self, block: Block, step: Position) -> list[Vec]:
        word, place = divmod(step, self.per_word)
        words_in_block, rest = divmod(self._block_size, self.per_word)
        number, _ = divmod(step, self._block_size) if rest else divmod(word, words_in_block)
        shift, vectors = self._b.as_vector(place * self._bits).astype(np.uint32), []
        for vector in range(block.vectors):
            values = self._words.load(block, word, vector) >> shift & 2**self._bits - 1
            zero_point = self._zero_points.load(block, number, vector)
            floats = (
                each.astype(np.int32).astype(np.float32) if each.dtype.kind != "f" else each
                for each in (values, zero_point)
            )
            vectors.append(
                traced(self._dequantized, *floats, self._scales.load(block, number, vector))
            )
        return vectors

    def fetch_ahead(self, *_: object) -> None:
        """They are read in one run, which the CPU foresees."""

    def extra_steps(self, block: Block, vector: int) -> Iterator[tuple[Position, Vec]]:
        return iter(())


class _Panel(_Unpacked):
    """One block's weights as float32, for many rows to share."""

    def __init__(self, b: Builder, source: _Unpacked, channels: Channels) -> None:
        self._b, self._source, self._lanes, self.steps = b, source, channels.lanes, source.steps
        self._panel = b.scratch(np.float32, self.steps * max(channels.widths) * self._lanes)

    def unpack(self, block: Block) -> None:
        for step in self._b.unrolled(self.steps, self._source.per_word):
            for vector, weights in enumerate(self._source.load(block, step)):
                self._panel.store((step * block.vectors + vector) * self._lanes, weights)

    def load(self, block: Block, step: Position) -> list[Vec]:
        first = step * block.vectors
        return [
            self._panel.load((first + n) * self._lanes, self._lanes) for n in range(block.vectors)
        ]


def write_packed_matmul(b: Builder, isa: Isa, _kernel: PackedMatMul, call: Call) -> None:
    if call.attributes.int8_rows:
        write_with_int8_rows(b, isa, call)
    else:
        _multiply(b, isa, call, Order(True, chain=call.attributes.depth_block or None), np.add)


def write_weight_only(b: Builder, isa: Isa, kernel: FloatFullyConnected, call: Call) -> bool:
    """Packs a large float32 layer's weights again, if they were bytes. False if they were not."""
    filters, order = Filters(call.inputs[1].constant), kernel.rule.order(call)
    is_large = call.inputs[1].size >= _LARGE_LAYER and not order.has_chains(filters.shape[1])
    scales = scales_of(filters) if is_large else None
    if scales is None or (found := as_packed(filters, scales)) is None:
        return False
    (weights, zero_points, bits), depth = found, filters.shape[1]
    given = {"weights": weights, "scales": scales[:, None], "zero_points": zero_points[:, None]}
    operands = [Operand("", x.dtype, x.shape, data=x, role=role) for role, x in given.items()]
    rows = call.input.with_shape((call.input.size // depth, depth))
    options = PackedMatMulAttributes.model_construct(bits=bits)
    as_product = replace(call, inputs=(rows, *operands, *call.inputs[2:]), attributes=options)
    _multiply(b, isa, as_product, order, partial(kernel.finish, call))
    return True


def _multiply(b: Builder, isa: Isa, call: Call, order: Order, finish: Callable[..., Array]) -> None:
    """`finish` takes the sum of a single chain, and the bias."""
    depth, columns = call.input.shape[-1], call.output.shape[-1]
    rows, sink = call.input.size // depth, Sink(b, isa, call, None)
    dot = isa.float_dot(order.is_fused)
    geometry, height = Geometry.column(1, rows, depth), even_share(rows, _BAND_ROWS)
    bands = Bands(
        b, isa, dot, geometry, columns, InOrder(b, order, geometry), None, sink.dtype, height
    )
    channels, bias = bands.channels, bias_of(call)
    # The chains are added to the bias. For a single one, that is the same as adding the bias last.
    if order.has_chains(depth):
        ends = Ends(
            bias, Traced(b, Formula(lambda acc: acc), channels, sink.dtype), is_chained=True
        )
    elif order.starts_at_bias and call.find("bias"):
        ends = Ends(bias, Traced(b, Formula(finish), channels, sink.dtype))
    else:
        ends = Ends(
            np.zeros(1, np.float32), Traced(b, Formula(finish, (bias,)), channels, sink.dtype)
        )
    epilogue, weights = (
        Epilogue(b, isa, channels, ends, sink, b.output),
        _Unpacked(b, call, channels),
    )
    panel = _Panel(b, weights, channels)
    lone = bands.of_one_pixel(InOrder(b, order, geometry, weights.per_word))

    for _, top, blocks in bands.parts(by_block=True):
        band = b.input().window(top * depth, height * depth)
        for block in blocks:
            for _ in b.when_nonnegative(height - 1 - _FEW_ROWS):
                panel.unpack(block)
                bands.compute(band, panel, epilogue, block, top)
            for _ in b.when_nonnegative(_FEW_ROWS - height):
                for row in b.loop(height):
                    lone.compute(
                        band.window(row * depth, depth), weights, epilogue, block, top + row
                    )


LOWERINGS = (Lowering(PackedMatMul, write_packed_matmul),)
