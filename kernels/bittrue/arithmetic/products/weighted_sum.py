"""Weighted sums of int16 activations."""

from collections.abc import Callable

import numpy as np

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.rescale import split_flushing
from bittrue.arithmetic.rounding import shift_right_upward
from bittrue.arithmetic.rules import Accumulate, Formula
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array

# A 64-bit accumulator meets a multiplier of this many bits, so that their product fits 64 bits too.
_SHORT_MULTIPLIER_BITS = 15


def short_rounding(value: Array, multiplier: Array, right: Array) -> Array:
    """One rounding, toward +infinity on ties. The result wraps to int32."""
    product = value * multiplier.astype(np.int64)
    return shift_right_upward(product, right.astype(np.int64)).astype(np.int32)


def short_rounded(ratio: Array) -> Formula:
    """The rescale of a 64-bit accumulator."""
    multiplier, exponent = split_flushing(ratio)
    if np.any(exponent >= _SHORT_MULTIPLIER_BITS):
        raise Unsupported(
            f"the scales give a ratio of {np.max(ratio):g}; for 64-bit sums it must be below 2^14"
        )
    short = shift_right_upward(multiplier, 31 - _SHORT_MULTIPLIER_BITS)
    constants = np.minimum(short, 2**_SHORT_MULTIPLIER_BITS - 1), _SHORT_MULTIPLIER_BITS - exponent
    return Formula(short_rounding, tuple(np.asarray(each, np.int32) for each in constants))


def sums_in_64_bits(call: Call) -> bool:
    """The sum has the type of the bias. Without one, the attribute decides, or else it is int64."""
    if bias := call.find("bias"):
        return bool(bias.dtype == np.int64)
    return getattr(call.attributes, "quantized_bias_type", "AUTO") != "INT32"


def asks_for_64_bits(call: Call) -> bool:
    """As `sums_in_64_bits`, for the kernels whose default is int32."""
    bias = call.find("bias")
    return bool(bias.dtype == np.int64 if bias else call.attributes.quantized_bias_type == "INT64")


def int16_sum(
    ratio: fixed_point.Ratio,
    narrow: fixed_point.Rescale,
    wide: fixed_point.Rescale,
    is_wide: Callable[[Call], bool] = sums_in_64_bits,
) -> Accumulate:
    """The rule for int16 activations, with a rescale for 32-bit and one for 64-bit accumulators."""

    def derive(call: Call) -> Formula:
        weights = call.inputs[1:2] if call.op == "BatchMatMul" else ()
        for operand in (call.input, *weights, call.output):
            if zero_point := operand.zero_point:
                raise operand.invalid(f"has zero point {zero_point}; with int16 it must be 0")
        return fixed_point.weighted_sum(ratio, wide if is_wide(call) else narrow).derive(call)

    return Accumulate(
        derive, is_wide=is_wide, integers=fixed_point.weighted_sum(ratio, wide).integers
    )
