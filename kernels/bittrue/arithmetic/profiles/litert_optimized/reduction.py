"""Reductions, softmaxes and resizing."""

from functools import partial

import numpy as np

from bittrue.arithmetic import exponential, fixed_point
from bittrue.arithmetic.elementwise.int16_tables import require_symmetric
from bittrue.arithmetic.places import by_place, in_vectors
from bittrue.arithmetic.reduction import normalization, resize
from bittrue.arithmetic.reduction.log_softmax import fixed_point_log_softmax
from bittrue.arithmetic.reduction.reduce import quantized_product
from bittrue.arithmetic.reduction.softmax import below_largest, float32_softmax
from bittrue.arithmetic.rescale import double_rounded, requantize, upward_rounded
from bittrue.arithmetic.rounding import (
    clamp,
    fused_multiply_add,
    round_away,
    round_even,
    to_integer,
)
from bittrue.arithmetic.rows import RowFunction, Rowwise, ordered_sum
from bittrue.arithmetic.rules import BYTES, Formula, Reduce, Table, TabulatedSoftmax, unary
from bittrue.call import Call
from bittrue.tensor import Array


def _multiply_add(is_arm: bool, first: Array, second: np.float32, addend: Array) -> Array:
    if is_arm:
        return fused_multiply_add(first, np.asarray(second), addend)
    unfused: Array = first * second + addend
    return unfused


def mean(call: Call, count: int) -> Formula:
    """A mean over an image's height and width, with keep_dims, has a kernel of its own."""
    source, output = call.input, call.output
    axes = sorted(call.inputs[1].constant.reshape(-1).tolist())
    if len(source.shape) != 4 or axes != [1, 2] or not call.attributes.keep_dims:
        return fixed_point.mean(call, count)
    with np.errstate(all="ignore"):
        zero = np.float32(source.zero_point) * source.scale / output.scale
        ratio = source.scale / (np.float32(count) * output.scale)
    bias = output.zero_point - int(to_integer(np.trunc(zero + np.copysign(np.float32(0.5), zero))))
    vector, scalar = (
        requantize(rescale(ratio), bias, output.type_range)
        for rescale in (upward_rounded, double_rounded)
    )
    depth = source.shape[3]
    formula = by_place(in_vectors((depth,), depth, 16), vector, scalar)
    raw_offset = np.int64(count * source.zero_point).astype(np.int32)
    return Formula(lambda acc, *rest: formula.function(acc + raw_offset, *rest), formula.constants)


def _sum(is_arm: bool, call: Call, count: int) -> Formula:
    """In float32, from the sum of the stored integers."""
    source, output = call.input, call.output
    require_symmetric(source, output)
    raw_offset = np.int64(count * source.zero_point).astype(np.int32)
    with np.errstate(all="ignore"):
        ratio = source.scale / output.scale
        bias = np.asarray(np.float32(-source.zero_point) * ratio * np.float32(count))

    def scaled(acc: Array) -> Array:
        return round_away(_multiply_add(is_arm, (acc + raw_offset).astype(np.float32), ratio, bias))

    return requantize(Formula(scaled), output.zero_point, output.type_range)


def _product(call: Call) -> RowFunction:
    """A product of one factor is a copy, whatever the output's scale."""
    product = quantized_product(call)
    return (lambda rows: rows) if call.input.size == call.output.size else product


def _log_softmax(is_arm: bool, call: Call) -> RowFunction:
    # It demands the same quantization as the reference kernel.
    fixed_point_log_softmax(call)
    step, output = call.input.scale, call.output
    terms = exponential.in_float32(-step * np.arange(256, dtype=np.float32))

    def log_softmax(rows: Array) -> Array:
        values = rows.astype(np.float32)
        acc = ordered_sum(terms[-below_largest(rows.astype(np.int32))])
        logarithm = np.log(acc.astype(np.float64)).astype(np.float32)
        top = _multiply_add(is_arm, values.max(-1, keepdims=True), step, logarithm) / output.scale
        steps = round_even(_multiply_add(is_arm, values, step / output.scale, -top))
        return clamp(to_integer(steps) + output.zero_point, *output.type_range)

    return log_softmax


def _columns(top: Array, bottom: Array, weight: Array) -> tuple[Array, ...]:
    upper = top.astype(np.float32)
    return upper, bottom.astype(np.float32), upper * 0 + weight


def _blend(is_arm: bool, left: tuple[Array, ...], right: tuple[Array, ...], across: Array) -> Array:
    """Each corner's two weights are multiplied first."""
    down = left[2]
    corners = left[0], right[0], left[1], right[1]
    weights = [y * x for y in (1 - down, down) for x in (1 - across, across)]
    if is_arm:
        acc = corners[1] * weights[1]
        for n in (0, 2, 3):
            acc = fused_multiply_add(corners[n], weights[n], acc)
    else:
        acc = corners[0] * weights[0]
        for n in (1, 2, 3):
            acc = acc + corners[n] * weights[n]
    blended: Array = (acc + np.float32(0.5)).astype(np.int32)
    return blended


def rules(is_arm: bool) -> Table:
    softmax = TabulatedSoftmax(float32_softmax)
    window = partial(normalization.local_response, is_centered=True)
    return {
        "Mean": unary(Reduce(mean)),
        "Sum": unary(Reduce(partial(_sum, is_arm)), (*BYTES, "int16")),
        "ReduceProd": unary(Rowwise(_product), ("int8", "int16")),
        "Softmax": {**unary(softmax), **{(of, "int16"): softmax for of in BYTES}},
        "LogSoftmax": unary(Rowwise(partial(_log_softmax, is_arm))),
        "ResizeBilinear": {
            ("uint8", "uint8"): resize.Bilinear(
                partial(resize.float32_taps, uses_fma=is_arm), _columns, partial(_blend, is_arm)
            )
        },
        "LocalResponseNormalization": {("float32", "float32"): Rowwise(window, tolerance=1e-5)},
    }
