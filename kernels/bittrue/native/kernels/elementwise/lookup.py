"""Cheap forms of an operator on bytes.

One or two byte inputs have at most 65,536 cases, so the formula's whole table is at hand. A cheap
form is used only if it gives that table, entry for entry. Otherwise the table itself is used.
A formula of one int16 is tabulated too, if it has no vector form.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bittrue.arithmetic.elementwise.lookup import every_value
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Builder, Vec, traced
from bittrue.native.builder.code import Code
from bittrue.native.isa import Isa
from bittrue.native.kernels.common.byte_vectors import byte_function, is_offset, saturated
from bittrue.native.kernels.elementwise.lookup_fits import linear_fits, product_fits
from bittrue.tensor import Array

# A formula of this many instructions, such as a maximum, is as cheap as any other form.
_SHORT_FORMULA = 6
# Each entry that a fitted formula misses costs four instructions on a vector of bytes.
_MAX_CORRECTIONS = 6


@dataclass(frozen=True)
class Form:
    """`function` maps vectors of inputs to one of outputs. A large table takes a lane at a time."""

    function: Callable[..., Vec]
    is_vector: bool = True


def byte_form(b: Builder, isa: Isa, formula: Formula, call: Call) -> Form | None:
    """None where the formula is to be traced as it stands. Refuses one that cannot be."""
    operands, lines = (*call.inputs, call.output), _traced_lines(formula, call)
    is_wide, fits = any(x.dtype.itemsize > 1 for x in operands), _fits(formula, call)
    if lines is not None and (len(lines) <= _SHORT_FORMULA or is_wide or not fits):
        return None
    if not fits:
        raise Unsupported(
            f"the native backend has no vector form of {call.op} for {call.input.dtype}"
        )
    # Indexed by the inputs' raw bits.
    inputs = np.ix_(*(every_value(operand.dtype) for operand in call.inputs))
    with np.errstate(all="ignore"):
        table = formula(*inputs).astype(call.output.dtype)
    if is_wide or call.output.dtype == bool:
        return _look_up(b, table)
    if table.ndim == 1 and is_offset(table):
        return Form(byte_function(b, isa, table))
    if all(x.quantization and x.quantization.axis is None for x in operands):
        fit = product_fits if call.op == "Mul" else linear_fits
        for candidate in fit(table, inputs, call):
            if form := _proved(isa, candidate, table, inputs):
                return form
    if table.ndim == 1:
        return Form(byte_function(b, isa, table))
    # In 32 bits a formula beats the table. In 64 it does not.
    return _look_up(b, table) if lines is None or any("i64" in x for x in lines) else None


def _fits(formula: Formula, call: Call) -> bool:
    """Whether 16 bits of input decide the result."""
    return (
        sum(x.dtype.itemsize for x in call.inputs) <= 2
        and all(x.dtype != bool for x in call.inputs)
        and all(constant.size == 1 for constant in formula.constants)
    )


def _traced_lines(formula: Formula, call: Call) -> list[str] | None:
    """The instructions, or None if the formula has no vector form."""
    code = Code()
    dtypes = [x.dtype for x in call.inputs] + [x.dtype for x in formula.constants]
    operands = (Vec.full(code, 0, dtype, 1) for dtype in dtypes)
    try:
        traced(formula.function, *operands)
    except (Unsupported, AttributeError, LookupError, TypeError, ValueError):
        # The others are how numpy code fails on a value that is not an array.
        return None
    return code.body.splitlines()


def _proved(
    isa: Isa, candidate: Callable[..., Any], table: Array, inputs: Sequence[Array]
) -> Form | None:
    """The candidate, clamped and corrected so that it gives the whole table."""
    low, high, limits = table.min(), table.max(), np.iinfo(table.dtype)
    misses = np.flatnonzero(np.clip(candidate(*inputs), low, high) != table)
    if len(misses) > _MAX_CORRECTIONS * (table.ndim - 1):
        return None

    def function(*quantized: Vec) -> Vec:
        result = saturated(isa, candidate(*quantized), table.dtype)
        if low > limits.min:
            result = traced(np.maximum, result, low)
        if high < limits.max:
            result = traced(np.minimum, result, high)
        for row, column in (divmod(int(miss), 256) for miss in misses):
            is_missed = (quantized[0].astype(np.uint8) == row) & (
                quantized[1].astype(np.uint8) == column
            )
            result = traced(np.where, is_missed, table[row, column], result)
        return result

    return Form(function)


def _look_up(b: Builder, table: Array) -> Form:
    entries = b.constant(table)

    def look_up(first: Vec, second: Vec | None = None) -> Vec:
        key = first.view(f"u{first.dtype.itemsize}")
        if second is not None:
            key = key.astype(np.uint16) << 8 | second.astype(np.uint8)
        return entries.look_up(key)

    return Form(look_up, is_vector=False)
