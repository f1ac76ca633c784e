"""AveragePool2D and MaxPool2D."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bittrue.arithmetic.quantize import decode
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.native.builder import Builder, Position, Variable, greatest, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.ops.reduction.pooling import DecodedPooling, Float32Pooling, Pooling, pool_window
from bittrue.ops.window import Axis
from bittrue.sizes import at_least, provably

_ENOUGH_PARTS = 8


def write_pooling(b: Builder, isa: Isa, kernel: Pooling, call: Call) -> None:
    # A maximum stays a byte, so a vector holds four times as many.
    dtype = call.input.dtype if kernel.fold is np.maximum else np.dtype(np.int32)
    initial = max(kernel.initial, np.iinfo(dtype).min)
    _fold_windows(b, isa, call, dtype.type(initial), kernel.fold, kernel.requantize)


def write_float_pooling(b: Builder, isa: Isa, kernel: Float32Pooling, call: Call) -> None:
    rule = kernel.rule
    _fold_windows(b, isa, call, np.float32(rule.initial), rule.fold, Formula(kernel.finish))


def write_decoded_pooling(b: Builder, isa: Isa, kernel: DecodedPooling, call: Call) -> None:
    def add_decoded(acc: Any, quantized: Any) -> Any:
        return acc + decode(quantized, kernel.scale, kernel.zero_point)

    # 1 for the sizes at which the window is the whole image.
    is_whole, window = 1, pool_window(call)
    for axis in (window.rows, window.columns):
        is_whole *= at_least(axis.taps, axis.size) * at_least(axis.size, axis.taps)
        is_whole *= at_least(0, axis.before) * at_least(1, axis.outputs)
    for _ in b.when_nonnegative(is_whole - 1):
        _fold_windows(b, isa, call, np.int32(0), np.add, kernel.of_whole_window(call))
    for _ in b.when_nonnegative(-is_whole):
        _fold_windows(b, isa, call, np.float32(0), add_decoded, kernel.requantize)


def _fold_windows(
    b: Builder,
    isa: Isa,
    call: Call,
    initial: np.generic,
    fold: Callable[..., Any],
    requantize: Formula,
) -> None:
    window, source = pool_window(call), b.input()
    rows, columns = window.rows, window.columns
    images, _, _, depth = call.input.shape
    # With few rows, as in a global pool, blocks of channels are parts too.
    width = min(4 * isa.lanes, depth)
    # LLVM splits an odd number of 32-bit lanes into scalars from one pass of a loop to the next.
    most_lanes = 1 << (width.bit_length() - 1) if initial.itemsize > 1 else 4 * isa.lanes
    blocks = -(-depth // width) if provably(images * rows.outputs < _ENOUGH_PARTS) else 1
    span = width if blocks > 1 else depth
    for part in b.parts(images * rows.outputs * blocks):
        line, block = divmod(part, blocks)
        image, output_row = divmod(line, rows.outputs)
        top, bottom = _inside(rows, output_row)
        for output_column in b.loop(columns.outputs):
            left, right = _inside(columns, output_column)
            cells = b.as_vector(bottom - top) * b.as_vector(right - left)
            for offset, lanes in b.vectors(span, most_lanes):
                channel = least(block * span, depth - span) + offset
                folded = Variable(b.full(initial, initial.dtype, lanes))
                for row in b.loop(bottom, top, usually=rows.taps):
                    for column in b.loop(right, left, usually=columns.taps):
                        pixel = (image * rows.size + row) * columns.size + column
                        quantized = source.load(pixel * depth + channel, lanes)
                        folded.value = traced(fold, folded.value, quantized)
                result = traced(requantize, folded.value, cells).astype(b.output.dtype)
                b.output.store((line * columns.outputs + output_column) * depth + channel, result)


def _inside(axis: Axis, output: Position) -> tuple[Position, Position]:
    """The part of a window that lies in the image."""
    start = output * axis.stride - axis.before
    return greatest(start, 0), least(start + axis.taps, axis.size)


LOWERINGS = (
    Lowering(Pooling, write_pooling),
    Lowering(Float32Pooling, write_float_pooling),
    Lowering(DecodedPooling, write_decoded_pooling),
)
