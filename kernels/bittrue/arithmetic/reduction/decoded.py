"""Kinds of rule that decode quantized values, work in float32 and encode the result."""

from collections.abc import Callable
from dataclasses import dataclass

from bittrue.arithmetic.reduction.resize import Bilinear
from bittrue.arithmetic.rules import Codec, Rule
from bittrue.call import Call


@dataclass(frozen=True)
class OrderedAverage(Rule):
    """Adds a window's decoded cells row by row, and divides by their count."""

    derive: Callable[[Call], Codec]


@dataclass(frozen=True)
class DecodedBilinear(Rule):
    """`derive` gives a blend that knows the scales of the call."""

    derive: Callable[[Call], Bilinear]
