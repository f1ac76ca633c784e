"""DynamicQuantizeLinear: one pass for the range, and one for the quantized values."""

import numpy as np

from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Variable, Vec, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import folded, higher, lower, widened
from bittrue.ops.qlinear.dynamic_quantize import DynamicQuantize
from bittrue.sizes import ceil_div, maximum, minimum

# Each share of the parts finds the whole range again, so there are only enough for one a thread.
_MAX_PARTS = 8
_MIN_PART = 2**12


def write_dynamic_quantize(b: Builder, isa: Isa, kernel: DynamicQuantize, call: Call) -> None:
    size, width = call.input.size, 4 * isa.lanes
    scale, zero_point = traced(kernel.rule.fit, *_range(b, b.input(), width))
    length = minimum(maximum(ceil_div(size, _MAX_PARTS * width) * width, _MIN_PART), size)
    for part in b.parts(maximum(ceil_div(size, maximum(length, 1)), 1)):
        for _ in b.when(b.within(part, 1)):
            b.outputs[1].store(0, scale)
            b.outputs[2].store(0, zero_point.astype(np.uint8))
        start = least(part * length, size - length)
        floats, quantized = (each.window(start, length) for each in (b.input(), b.output))
        for offset, lanes in b.vectors(length, width):
            encoded = traced(kernel.rule.encode, floats.load(offset, lanes), scale, zero_point)
            quantized.store(offset, encoded.astype(np.uint8))


def _range(b: Builder, floats: Buffer, width: int) -> list[Vec]:
    """The lowest and the highest of the values and zero."""
    held = {fold: Variable(b.full(0, np.float32, width)) for fold in (lower, higher)}
    for offset, lanes in b.vectors(floats.size, width):
        values = widened(floats.load(offset, lanes), width)
        for fold, each in held.items():
            each.value = fold(each.value, values)
    return [folded(fold, each.value) for fold, each in held.items()]


LOWERINGS = (Lowering(DynamicQuantize, write_dynamic_quantize),)
