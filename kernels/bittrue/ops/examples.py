"""Builds the example call that the registry's routes show for each operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bittrue.tensor import Quantization, Tensor, TensorSpec


@dataclass(frozen=True)
class Example:
    inputs: Sequence[Tensor | None]
    output: TensorSpec | Sequence[TensorSpec]
    attributes: Mapping[str, Any] = field(default_factory=dict)


def codes(values: ArrayLike, scale: float = 0.5, dtype: str = "int8") -> Tensor:
    return Tensor(np.array(values, dtype), Quantization(scale))


def plain(values: ArrayLike, dtype: str = "int32") -> Tensor:
    return Tensor(np.array(values, dtype))


def int8(scale: float = 0.5, zero_point: int = 0) -> TensorSpec:
    return TensorSpec("int8", Quantization(scale, zero_point))


MATRIX = codes([[1, 2, 5], [-1, -2, -6]])
IMAGE = codes(np.arange(-4, 5).reshape(1, 3, 3, 1))
FILTER = codes(np.reshape([1, 2, 3, -1], (1, 2, 2, 1)))
BIAS = codes([3], 0.25, "int32")
FLOAT_MATRIX = plain([[-1.25, 0.25, 0.75]], "float32")
FLOAT32 = TensorSpec("float32")
