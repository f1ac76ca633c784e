"""The little arithmetic that some runtimes do while they move data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.rounding import clamp, round_away, to_integer
from bittrue.arithmetic.rules import Formula, Rule
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.tensor import Array


@dataclass(frozen=True)
class Join(Rule):
    """`derive(input, output)` recodes an input that is quantized unlike the output.

    With no `derive`, such an input is copied as it is.
    """

    derive: Callable[[Operand, Operand], Formula] | None = None


@dataclass(frozen=True)
class DecodeRows(Rule):
    """`derive` gives the formula from a table's quantized values to floats.

    Its constants are vectors, with one entry for each row, or one for all.
    """

    derive: Callable[[Call], Formula]


@dataclass(frozen=True)
class AddInTurn(Rule):
    """Terms are added first to last in the output's type: floats round, and integers wrap."""


@dataclass(frozen=True)
class Draw(Rule):
    """Pseudo-random values, which follow no runtime's."""


def float32_recoding(source: Operand, target: Operand) -> Formula:
    with np.errstate(all="ignore"):
        gain = source.scale * (np.float32(1) / target.scale)
        bias = np.float32(-source.zero_point) * gain
        # Beyond int32, the runtime's conversion from float is undefined.
        if not gain < 2**22:
            raise Unsupported(f"{source.label} has {gain:g} times the scale of {target.label}")
    zero_point, (low, high) = target.zero_point, target.type_range

    def recode(quantized: Array) -> Array:
        whole = round_away(quantized.astype(np.float32) * gain + bias)
        return clamp(to_integer(whole) + zero_point, low, high)

    return Formula(recode)


def symmetric_rows(call: Call) -> Formula:
    """`code * scale`. Old converters stored signed values as uint8, so those count as int8."""
    table = call.inputs[1]
    if table.zero_points.any():
        raise Unsupported(f"{table.label} has a zero point other than 0")
    if table.scales.ndim not in (0, len(table.shape)):
        raise Unsupported(f"{table.label} must have one scale, or one per row on axis 0")

    def decode(quantized: Array, scale: Array) -> Array:
        value: Array = quantized.astype(np.int8).astype(np.float32) * scale
        return value

    return Formula(decode, (table.scales.reshape(-1),))
