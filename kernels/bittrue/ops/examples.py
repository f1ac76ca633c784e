"""A small call of each operator, for the registry's routes to show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bittrue.tensor import Quantization, Tensor, TensorSpec


@dataclass(frozen=True)
class Example:
    inputs: Sequence[Tensor]
    output: TensorSpec
    attributes: Mapping[str, Any] = field(default_factory=dict)


def codes(values: ArrayLike, scale: float = 0.5, dtype: str = "int8") -> Tensor:
    return Tensor(np.array(values, dtype), Quantization(scale))


def plain(values: ArrayLike, dtype: str = "int32") -> Tensor:
    return Tensor(np.array(values, dtype))


def int8(scale: float = 0.5, zero_point: int = 0) -> TensorSpec:
    return TensorSpec("int8", Quantization(scale, zero_point))


_MATRIX = codes([[1, 2, 5], [-1, -2, -6]])
_IMAGE = codes(np.arange(-4, 5).reshape(1, 3, 3, 1))
_FILTER = codes(np.reshape([1, 2, 3, -1], (1, 2, 2, 1)))
_BIAS = codes([3], 0.25, "int32")
_REALS = plain([[-1.25, 0.25, 0.75]], "float32")
_FLOAT32 = TensorSpec("float32")

EXAMPLES: dict[str, Example] = {
    **dict.fromkeys(
        ("Conv2D", "DepthwiseConv2D"),
        Example([_IMAGE, _FILTER, _BIAS], int8(1), {"padding": "SAME", "activation": "RELU"}),
    ),
    "FullyConnected": Example([_MATRIX, codes([[3, -1, 2]]), _BIAS], int8(1)),
    **dict.fromkeys(("Add", "Sub", "Mul"), Example([_MATRIX, codes([2, 1, -3])], int8(1))),
    "Quantize": Example([_REALS], int8()),
    "Dequantize": Example([_MATRIX], _FLOAT32),
    "FakeQuantize": Example([_REALS], _FLOAT32, {"min": -1.0, "max": 1.0}),
    "Tanh": Example([_MATRIX], int8(1 / 128)),
    "Logistic": Example([_MATRIX], int8(1 / 256, -128)),
    **dict.fromkeys(
        ("AveragePool2D", "MaxPool2D"), Example([_IMAGE], int8(), {"filter_size": [2, 2]})
    ),
    "Mean": Example([_MATRIX, plain([1])], int8()),
    "Softmax": Example([_MATRIX], int8(1 / 256, -128)),
    "Reshape": Example([_MATRIX, plain([3, -1])], int8()),
    "Transpose": Example([_MATRIX, plain([1, 0])], int8()),
    "Pad": Example([_MATRIX, plain([[0, 0], [1, 1]])], int8()),
    "Concatenation": Example([_MATRIX, _MATRIX], int8(), {"axis": 1}),
}
