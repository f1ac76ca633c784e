"""GlobalAveragePool of float32. Each lane has a channel of its own."""

import math

import numpy as np

from bittrue.arithmetic.reduction.float32_sums import LANES, fold_lanes
from bittrue.call import Call
from bittrue.native.builder import Builder, Variable, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.ops.reduction.global_average import GlobalAverage


def write_global_average(b: Builder, isa: Isa, _kernel: GlobalAverage, call: Call) -> None:
    batch, *sides, channels = call.input.shape
    cells = math.prod(sides)
    for sample in b.parts(batch):
        image = b.input().window(sample * (cells * channels), cells * channels)
        for offset, width in b.vectors(channels, 2 * isa.lanes):
            sums = [Variable(b.full(0, np.float32, width)) for _ in range(LANES)]
            for step in b.loop(cells // LANES):
                for lane, each in enumerate(sums):
                    each.value += image.load((step * LANES + lane) * channels + offset, width)
            acc = Variable(traced(fold_lanes, [each.value for each in sums]))
            for cell in b.loop(cells, cells - cells % LANES):
                acc.value += image.load(cell * channels + offset, width)
            count = b.as_vector(cells).astype(np.float32)
            b.output.store(sample * channels + offset, acc.value / count)


LOWERINGS = (Lowering(GlobalAverage, write_global_average),)
