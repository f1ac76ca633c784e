"""LayerNormalization. The order of the additions is the reference kernel's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bittrue.arithmetic.reduction import layer_norm
from bittrue.arithmetic.reduction.layer_norm import LANES, MEAN_LANES
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Builder, Position, Variable, Vec, concatenate, least, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import one_by_one
from bittrue.ops.reduction.layer_norm import LayerNormalization
from bittrue.sizes import is_fixed

# The sequential kernel waits for a quotient at each value, so it takes this many rows together.
_ROWS_TOGETHER = 8


def write_layer_norm(b: Builder, isa: Isa, _kernel: LayerNormalization, call: Call) -> None:
    length = call.input.shape[-1]
    if not is_fixed(length):
        raise Unsupported("the native kernel needs rows of a fixed length")
    write = _sequential if layer_norm.is_sequential(call.attributes, length) else _in_lanes
    write(b, isa, call, call.input.size // length, length)


def _in_lanes(b: Builder, isa: Isa, call: Call, rows: int, length: int) -> None:
    fma: Any = isa.fused_multiply_add
    for number in b.parts(rows):
        row, mean = b.input().window(number * length, length), b.full(0, np.float32)
        if call.attributes.centered:
            sums = Variable(b.full(0, np.float64, MEAN_LANES))
            for step in b.unrolled(length // MEAN_LANES, 4):
                sums.value += row.load(step * MEAN_LANES, MEAN_LANES).astype(np.float64)
            rest = [row.load(at) for at in range(length - length % MEAN_LANES, length)]
            mean = traced(layer_norm.mean_of, one_by_one(sums.value), rest, length)
        lanes = Variable(b.full(0, np.float32, LANES))
        for step in b.unrolled(length // LANES, 2):
            centered = row.load(step * LANES, LANES) - mean
            lanes.value = fma(centered, centered, lanes.value)
        rest = [row.load(at) - mean for at in range(length - length % LANES, length)]
        squares = traced(layer_norm.sum_of_squares, one_by_one(lanes.value), rest, fma)
        inverse = 1 / traced(layer_norm.deviation, squares, length, call.attributes.epsilon)
        _store(b, isa, call, number, mean, inverse, partial(layer_norm.result_in_lanes, fma=fma))


def _sequential(b: Builder, isa: Isa, call: Call, rows: int, length: int) -> None:
    options, found = call.attributes, b.scratch(np.float32, 2 * _ROWS_TOGETHER)
    for part in b.parts(-(-rows // _ROWS_TOGETHER)):
        first = part * _ROWS_TOGETHER
        starts = [least(first + lane, rows - 1) * length for lane in range(_ROWS_TOGETHER)]
        mean, squares = (Variable(b.full(0, np.float32, _ROWS_TOGETHER)) for _ in range(2))
        if layer_norm.takes_mean_first(options):
            for at in b.loop(length):
                mean.value += concatenate([b.input().load(start + at) for start in starts])
            mean.value /= np.float32(length)
        for at in b.loop(length):
            values = concatenate([b.input().load(start + at) for start in starts])
            count = b.as_vector(at + 1).astype(np.float32)
            mean.value, squares.value = traced(
                layer_norm.sequential_step,
                mean.value,
                squares.value,
                values,
                count,
                options,
            )
        found.store(0, mean.value)
        found.store(
            _ROWS_TOGETHER, traced(layer_norm.deviation, squares.value, length, options.epsilon)
        )
        for lane in b.loop(_ROWS_TOGETHER):
            statistics = found.load(lane), found.load(_ROWS_TOGETHER + lane)
            number = least(first + lane, rows - 1)
            _store(b, isa, call, number, *statistics, layer_norm.sequential_result)


def _store(
    b: Builder,
    isa: Isa,
    call: Call,
    row: Position,
    mean: Vec,
    size: Vec,
    result: Callable[..., object],
) -> None:
    length = call.input.shape[-1]
    for offset, lanes in b.vectors(length, 2 * isa.lanes):
        centered = b.input().load(row * length + offset, lanes) - mean
        scale = b.input(1).load(offset, lanes)
        bias = b.input(2).load(offset, lanes) if call.inputs[2:] else None
        b.output.store(row * length + offset, traced(result, centered, size, scale, bias))


LOWERINGS = (Lowering(LayerNormalization, write_layer_norm),)
