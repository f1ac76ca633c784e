"""AveragePool2D and MaxPool2D."""

import numpy as np

from bittrue.call import Call
from bittrue.native.builder import Builder, Position, Variable, greatest, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.ops.pooling import Pooling, pool_window
from bittrue.ops.window import Axis


def write_pooling(b: Builder, isa: Isa, kernel: Pooling, call: Call) -> None:
    window, source = pool_window(call), b.input()
    rows, columns = window.rows, window.columns
    images, _, _, depth = call.input.shape
    # A maximum stays a byte, so a vector holds four times as many.
    dtype = source.dtype if kernel.fold is np.maximum else np.dtype(np.int32)
    initial = max(kernel.initial, np.iinfo(dtype).min)

    for part in b.parts(images * rows.outputs):
        image, output_row = divmod(part, rows.outputs)
        top, bottom = _inside(rows, output_row)
        for output_column in b.loop(columns.outputs):
            left, right = _inside(columns, output_column)
            cells = b.as_vector(bottom - top) * b.as_vector(right - left)
            for channel, lanes in b.vectors(depth, 4 * isa.lanes):
                folded = Variable(b.full(initial, dtype, lanes))
                for row in b.loop(bottom, start=top):
                    for column in b.loop(right, start=left):
                        pixel = (image * rows.size + row) * columns.size + column
                        codes = source.load(pixel * depth + channel, lanes)
                        folded.value = traced(kernel.fold, folded.value, codes)
                result = traced(kernel.to_code, folded.value, cells).astype(b.output.dtype)
                b.output.store((part * columns.outputs + output_column) * depth + channel, result)


def _inside(axis: Axis, output: Position) -> tuple[Position, Position]:
    """The part of a window that lies in the image."""
    start = output * axis.stride - axis.before
    return greatest(start, 0), least(start + axis.taps, axis.size)


LOWERINGS = (Lowering(Pooling, write_pooling),)
