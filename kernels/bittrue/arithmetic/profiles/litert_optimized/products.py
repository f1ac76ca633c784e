"""Weighted sums: ruy's matrix product, and the NEON loops that x86-64 builds emulate with SSE."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.fixed_point import Rescale
from bittrue.arithmetic.places import by_place, in_vectors
from bittrue.arithmetic.products.hybrid import HybridSteps, HybridSum, asymmetric, scaled_twice
from bittrue.arithmetic.products.weighted_sum import (
    asks_for_64_bits,
    int16_sum,
    short_rounded,
    sums_in_64_bits,
)
from bittrue.arithmetic.profiles.litert import LITERT
from bittrue.arithmetic.profiles.litert.core import unless_sparse
from bittrue.arithmetic.rescale import double_rounded, single_rounded, upward_rounded
from bittrue.arithmetic.rules import (
    INT8_BINARY,
    UINT8_BINARY,
    Accumulate,
    Datatypes,
    Formula,
    Rule,
    Table,
    binary,
    merged,
)
from bittrue.call import Call

_INT16X8 = ("int16", "int8", "int16")
_HYBRID_TOLERANCE = 1e-5


def _rescaled(rescale: Rescale, call: Call) -> Formula:
    return fixed_point.weighted_sum(fixed_point.float64_ratio, rescale).derive(call)


def _rule(derive: Callable[[Call], Formula]) -> Accumulate:
    return replace(
        fixed_point.weighted_sum(fixed_point.float64_ratio, double_rounded), derive=derive
    )


def _is_grouped(call: Call) -> bool:
    return call.op == "Conv2D" and call.input.shape[3] != call.inputs[1].shape[3]


def _matrix_product(is_arm: bool, call: Call) -> Formula:
    """Grouped convolutions run the reference kernel, and one row runs a kernel of its own."""
    weights = call.inputs[1]
    channels = weights.shape[0]
    if _is_grouped(call):
        return _rescaled(double_rounded, call)
    is_one_row = call.output.size == channels >= 4 and weights.size // channels >= 8
    return _rescaled(single_rounded if is_arm and not is_one_row else upward_rounded, call)


def _int16_product(is_arm: bool, call: Call) -> Formula:
    """Only 32-bit sums go to ruy. FullyConnected has them unless the model asks for 64 bits."""
    is_wide = asks_for_64_bits if call.op == "FullyConnected" else sums_in_64_bits
    if is_wide(call) or _is_grouped(call) or call.inputs[1].zero_points.any():
        reference = LITERT.rules[call.op][_INT16X8]
        assert isinstance(reference, Accumulate)
        return reference.derive(call)
    rescale = single_rounded if is_arm else upward_rounded
    return int16_sum(fixed_point.float64_ratio, rescale, rescale).derive(call)


def _by_channels(call: Call) -> Formula:
    """Eight channels at a time, and the rest as the reference kernel does."""
    channels = call.output.shape[-1]
    vector, scalar = (_rescaled(each, call) for each in (upward_rounded, double_rounded))
    return by_place(in_vectors((channels,), channels, 8), vector, scalar)


def _int16_by_channels(call: Call) -> Formula:
    reference = int16_sum(fixed_point.float64_ratio, double_rounded, short_rounded).derive(call)
    return reference if sums_in_64_bits(call) else _by_channels(call)


def _by_elements(call: Call) -> Formula:
    vector, scalar = (_rescaled(each, call) for each in (upward_rounded, double_rounded))
    marks = in_vectors(call.output.shape, max(call.output.size, 1), 16)
    return replace(by_place(marks, vector, scalar), follows_shape=True)


def _uint8_depthwise_on_arm(call: Call) -> Formula:
    """The assembly kernel for 3x3 filters takes ties upward."""
    (_, height, width, depth), weights, options = call.input.shape, call.inputs[1], call.attributes
    upward, stride = _rescaled(upward_rounded, call), options.strides[0]
    # The padding before and after the image, for its height and its width.
    totals = [
        (n - 1) * stride + 3 - size
        for n, size in zip(call.output.shape[1:3], (height, width), strict=True)
    ]
    before = {max(each, 0) // 2 for each in totals}
    is_fast = (
        weights.shape[1:] == (3, 3, depth)
        and depth % 8 == 0
        and (options.strides, options.dilations) in (((1, 1), (1, 1)), ((2, 2), (1, 1)))
        and not upward.constants[1].any()
        and (max(totals) <= 0 or (before == {1} and (height == 1) == (width == 1)))
    )
    return upward if is_fast else _rescaled(double_rounded, call)


def rules(is_arm: bool) -> Table:
    on_bytes = _rule(partial(_matrix_product, is_arm))
    on_int16 = replace(_rule(partial(_int16_product, is_arm)), is_wide=sums_in_64_bits)
    depthwise: dict[Datatypes, Rule] = {INT8_BINARY: _rule(_by_channels)}
    if is_arm:
        depthwise[UINT8_BINARY] = _rule(_uint8_depthwise_on_arm)
    table: Table = {
        "Conv2D": {
            **binary(replace(on_bytes, takes_groups=True)),
            _INT16X8: replace(on_int16, takes_groups=True),
        },
        "DepthwiseConv2D": depthwise,
        "FullyConnected": {
            **binary(unless_sparse(on_bytes)),
            ("uint8", "uint8", "int16"): on_bytes,
            _INT16X8: replace(on_int16, is_wide=asks_for_64_bits),
        },
        "TransposeConv": {
            ("int32", *INT8_BINARY): _rule(_by_channels),
            ("int32", *UINT8_BINARY): _rule(_by_elements),
            ("int32", "int8", "int16", "int16"): replace(on_int16, derive=_int16_by_channels),
        },
    }
    hybrid = {
        op: {
            datatypes: replace(rule, tolerance=_HYBRID_TOLERANCE)
            for datatypes, rule in LITERT.rules[op].items()
            if isinstance(rule, HybridSum)
        }
        for op in (*table, "BatchMatMul")
    }
    steps = HybridSteps(asymmetric, scaled_twice)
    hybrid["DepthwiseConv2D"] = {
        datatypes: replace(rule, derive=lambda _call: steps)
        for datatypes, rule in hybrid["DepthwiseConv2D"].items()
    }
    return merged(table, hybrid)
