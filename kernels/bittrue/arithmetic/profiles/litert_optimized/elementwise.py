"""Add, Mul, the conversions, and the curves on int16."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bittrue.arithmetic import fixed_point, places, quantize
from bittrue.arithmetic.activation import quantized_limits
from bittrue.arithmetic.elementwise import int16, int16_tanh_logistic
from bittrue.arithmetic.elementwise.lookup import tabulated
from bittrue.arithmetic.profiles.litert import LITERT
from bittrue.arithmetic.rescale import double_rounded, split_flushing, upward_rounded
from bittrue.arithmetic.rounding import (
    clamp,
    fused_multiply_add,
    multiply_high,
    round_even,
    saturate_int16,
    to_integer,
)
from bittrue.arithmetic.rules import BYTES, Datatypes, Elementwise, Formula, Rule, Table, merged
from bittrue.call import Call
from bittrue.tensor import Array

_QUANTIZED = (*BYTES, "int16")


def _reference(op: str, datatypes: Datatypes) -> Elementwise:
    rule = LITERT.rules[op][datatypes]
    assert isinstance(rule, Elementwise)
    return rule


def _inner_loop(call: Call) -> tuple[int, bool] | None:
    """Its length, and whether it adds one value to all. None: the reference kernel broadcasts."""
    pairs = itertools.zip_longest(*(x.shape[::-1] for x in call.inputs), fillvalue=1)
    # From the last axis on: which input is stretched, if any, and the size.
    axes = [(0 if a == b else 1 if a == 1 else 2, max(a, b)) for a, b in pairs if max(a, b) > 1]
    runs = [
        (kind, math.prod(size for _, size in group))
        for kind, group in itertools.groupby(axes, lambda each: each[0])
    ]
    stretched = [kind for kind, _ in runs if kind]
    if stretched[2:] or len(set(stretched)) < len(stretched):
        return None
    return (runs[0][1], runs[0][0] > 0) if runs else (1, False)


def _narrowed(call: Call, steps: Array) -> Array:
    """Vectors of bytes add the zero point in 16 bits, where a huge result wraps."""
    wrapped = (steps + call.output.zero_point).astype(np.int16).astype(np.int32)
    return clamp(wrapped, *quantized_limits(call))


def _multiply(call: Call) -> Formula:
    """It equals the reference kernel unless a product can pass 16 bits."""
    reference = _reference("Mul", (call.output.dtype.name,) * 3)
    scalar, loop = reference.derive(call), _inner_loop(call)
    assert reference.integers
    (ratio,), (first, second) = reference.integers(call).ratios, call.inputs
    if loop is None or not 0.49 < ratio < 2**15:
        return scalar
    rescale, is_signed = double_rounded(ratio), call.output.dtype == np.int8

    def vector(a: Array, b: Array) -> Array:
        steps = rescale(fixed_point.centered(a, first) * fixed_point.centered(b, second))
        return _narrowed(call, saturate_int16(steps) if is_signed or not loop[1] else steps)

    return places.elementwise(call, loop[0], 16 if is_signed else 8, Formula(vector), scalar)


def add(call: Call) -> Formula:
    """The vector loops align the inputs with a plain shift, before or after the product."""
    dtype = call.output.dtype.name
    scalar = _reference("Add", (dtype,) * 3).derive(call)
    loop = _inner_loop(call)
    if dtype == "int16":
        is_general = call.output.quantization and not int16.is_shifted_sum(call)
        if not is_general or call.inputs[0].shape != call.inputs[1].shape:
            return scalar
    if loop is None:
        return scalar
    run, adds_one_value = loop
    shifts_first = dtype != "uint8" and not adds_one_value
    *aligning, from_grid = fixed_point.sum_ratios(call)
    parts, bits = [split_flushing(each) for each in aligning], fixed_point.headroom(call)
    rescale = double_rounded(from_grid)

    def to_output(acc: Array) -> Array:
        if dtype == "int16":
            return clamp(rescale(acc), *quantized_limits(call))
        return _narrowed(call, rescale(acc))

    def aligned(position: int, quantized: Array) -> Array:
        multiplier, exponent = parts[position]
        left, right = max(int(exponent), 0), max(-int(exponent), 0)
        steps = fixed_point.centered(quantized, call.inputs[position]).astype(np.int64)
        if shifts_first:
            return multiply_high(steps << (bits + left) >> right, int(multiplier))
        return multiply_high(steps << (bits + left), int(multiplier)) >> right

    vector = Formula(lambda a, b: to_output(aligned(0, a) + aligned(1, b)))
    return places.elementwise(call, run, 16 if shifts_first else 8, vector, scalar)


def requantized(call: Call) -> Formula:
    forms = (fixed_point.rescaled(each).derive(call) for each in (upward_rounded, double_rounded))
    return places.elementwise(call, call.output.size, 16, *forms)


def _quantize(call: Call) -> Formula:
    """The vector loop multiplies by the reciprocal, and takes ties to even."""
    scalar = quantize.quantize_away(call)
    if call.output.scales.size > 1:
        return scalar
    with np.errstate(over="ignore"):
        inverse = np.float32(1 / np.float64(call.output.scale))
    low, high = call.output.type_range

    def encode(value: Array, _scale: Array, zero_point: Array) -> Array:
        return clamp(to_integer(round_even(value * inverse)) + zero_point, low, high)

    return places.elementwise(call, call.output.size, 8, Formula(encode, scalar.constants), scalar)


def _dequantize(is_arm: bool, call: Call) -> Formula:
    """The vector loop scales the value and the zero point apart."""
    scalar = quantize.dequantize(call)
    if call.input.scales.size > 1:
        return scalar
    with np.errstate(all="ignore"):
        offset = np.asarray(-call.input.zero_point * np.float64(call.input.scale), np.float32)

    def decode(quantized: Array, scale: Array, _zero_point: Array) -> Array:
        value = quantized.astype(np.float32)
        return fused_multiply_add(value, scale, offset) if is_arm else value * scale + offset

    return places.elementwise(call, call.output.size, 8, Formula(decode, scalar.constants), scalar)


def _tanh(call: Call, quantized: Array) -> Array:
    """At the input scales that are powers of two, gemmlowp's series replaces the table."""
    reference, exponent = int16.tanh(call, quantized), int16.power_of_two(call.input)
    if exponent not in (-12, -11):
        return reference
    return int16_tanh_logistic.tanh(saturate_int16(quantized.astype(np.int32) << (exponent + 12)))


def _logistic(call: Call, quantized: Array) -> Array:
    reference = int16.logistic(call, quantized)
    is_series = int16.power_of_two(call.input) == -12
    return int16_tanh_logistic.logistic(quantized) if is_series else reference


def rules(is_arm: bool) -> Table:
    def changed(
        op: str, *datatypes: str, derive: Callable[[Call], Formula]
    ) -> dict[Datatypes, Rule]:
        return {datatypes: replace(_reference(op, datatypes), derive=derive)}

    return merged(
        *({"Mul": changed("Mul", of, of, of, derive=_multiply)} for of in BYTES),
        *({"Add": changed("Add", of, of, of, derive=add)} for of in _QUANTIZED),
        *({"Quantize": changed("Quantize", "float32", to, derive=_quantize)} for to in _QUANTIZED),
        *(
            {"Quantize": changed("Quantize", of, to, derive=requantized)}
            for of, to in itertools.product(BYTES, BYTES)
        ),
        {
            "Dequantize": {
                (of, "float32"): Elementwise(partial(_dequantize, is_arm)) for of in BYTES
            },
            "Tanh": {("int16", "int16"): int16.symmetric(tabulated(_tanh))},
            "Logistic": {("int16", "int16"): int16.symmetric(tabulated(_logistic))},
        },
    )
