"""ONNX Runtime's linear interpolation of bytes in fixed point."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bittrue.arithmetic.reduction.interpolate import taps
from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array

FRACTION_BITS = 10


@dataclass(frozen=True)
class FixedPointResample(Rule):
    """Each axis's weights have ten bits. The sum is exact, and is then cut toward zero."""


def fixed_taps(
    options: Any, source: int, result: int, scale: np.float32
) -> list[tuple[Array, Array]]:
    (low, _), (high, share) = taps(options, source, result, scale)
    weight = (share * 2**FRACTION_BITS).astype(np.int64)
    return [(low, 2**FRACTION_BITS - weight), (high, weight)]
