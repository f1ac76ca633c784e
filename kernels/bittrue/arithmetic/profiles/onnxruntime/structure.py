"""Operators on volumes, and those that select or scatter."""

from bittrue.arithmetic.reduction.float32_sums import Float64Sum
from bittrue.arithmetic.rules import Table, binary

RULES: Table = {
    "Conv3D": binary(Float64Sum(tolerance=2.0**-18), ("float32",)),
}
