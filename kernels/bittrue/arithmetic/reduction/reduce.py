"""LiteRT's sums and products of quantized values, and its float32 pooling."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.elementwise.int16_tables import require_symmetric
from bittrue.arithmetic.rescale import double_rounded, requantize, split_flushing
from bittrue.arithmetic.rounding import clamp, shift_right_upward, wrap_int32
from bittrue.arithmetic.rows import RowFunction, ordered_product
from bittrue.arithmetic.rules import Formula, Rule
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array


@dataclass(frozen=True)
class Float32Pool(Rule):
    """`fold(so far, cell)` runs over a window row by row. `finish` also gets the count of cells."""

    initial: float
    fold: Callable[[Array, Array], Array]
    finish: Callable[[Array, Array], Array]
    keeps_infinities: bool = False


FLOAT32_AVERAGE = Float32Pool(0, np.add, np.divide)
FLOAT32_MAX = Float32Pool(
    -np.inf, lambda held, cell: np.where(cell > held, cell, held), lambda held, _count: held
)
ROOT_MEAN_SQUARE = Float32Pool(
    0, lambda total, cell: total + cell * cell, lambda total, count: np.sqrt(total / count)
)


def symmetric_mean(call: Call, count: int) -> Formula:
    require_symmetric(call.input, call.output)
    return fixed_point.mean(call, count)


def rescaled_sum(call: Call, _count: int) -> Formula:
    require_symmetric(call.input, call.output)
    rescale = double_rounded(np.float64(call.input.scale) / call.output.scale)
    return requantize(rescale, call.output.zero_point, call.output.type_range)


def quantized_product(call: Call) -> RowFunction:
    """Each of the n factors brings the n-th root of the output's scale, to stay within 32 bits."""
    source, output = call.input, call.output
    if source.quantization is None:
        return ordered_product
    require_symmetric(source, output)
    count = max(source.size // max(output.size, 1), 1)
    ratio = float(source.scale) / float(output.scale) ** (1 / count)
    if ratio >= 2**13:
        raise Unsupported(
            f"the scales give each factor a ratio of {ratio:g}; it must be below 2^13"
        )
    multiplier, exponent = split_flushing(ratio)
    short = min(int(shift_right_upward(multiplier, 16)), 2**15 - 1)

    def rescale(value: Array) -> Array:
        return wrap_int32(shift_right_upward(value * short, 15 - int(exponent)))

    def multiply(rows: Array) -> Array:
        product, *factors = rows.T.astype(np.int64) - source.zero_point
        for factor in factors:
            product = rescale(product * factor)
        return clamp(wrap_int32(rescale(product) + output.zero_point), *output.type_range)

    return multiply
