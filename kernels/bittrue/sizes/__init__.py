"""Sizes that a model leaves free, as symbolic integers."""

from bittrue.sizes.assumptions import Assumptions
from bittrue.sizes.dim import (
    Dim,
    Undecided,
    at_least,
    ceil_div,
    clamped_slice,
    estimate,
    is_fixed,
    maximum,
    minimum,
    provably,
    same_shape,
)

__all__ = [
    "Assumptions",
    "Dim",
    "Undecided",
    "at_least",
    "ceil_div",
    "clamped_slice",
    "estimate",
    "is_fixed",
    "maximum",
    "minimum",
    "provably",
    "same_shape",
]
