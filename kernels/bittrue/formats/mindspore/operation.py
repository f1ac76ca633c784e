"""One of a file's nodes, as its converter sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from bittrue.errors import InvalidInput
from bittrue.formats.fixed_graph import FixedGraph, chosen
from bittrue.formats.flatbuffer import Fields
from bittrue.formats.onnx.values import Value, plain_order
from bittrue.tensor import Quantization

ACTIVATIONS = (
    "NO_ACTIVATION RELU SIGMOID RELU6 ELU LEAKY_RELU ABS RELU1 SOFTSIGN SOFTPLUS TANH SELU HSWISH "
    "HSIGMOID THRESHOLDRELU LINEAR HARD_TANH SIGN SWISH GELU FAST_GELU"
)


@dataclass(frozen=True)
class Operation:
    builder: FixedGraph
    kind: str
    parameters: Any
    inputs: list[Value]
    # The file's tables of its first input and of its outputs.
    source: Any
    results: list[Any]

    @property
    def input(self) -> Value:
        return self.inputs[0]

    @property
    def is_int8(self) -> bool:
        return bool(self.input.dtype == "int8")

    @property
    def quantization(self) -> Quantization | None:
        """The output's, for an int8 kernel."""
        return quantization_of(self.results[0]) if self.is_int8 else None

    @property
    def activation(self) -> str:
        fused = {0: "NONE", 1: "RELU", 3: "RELU6"}
        return chosen(fused, self.parameters.activation_type, "the fused activation", ACTIVATIONS)

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def image(self) -> Value:
        return self.builder.arranged(self.input, plain_order(4))


@dataclass(frozen=True)
class Converter:
    convert: Callable[[Operation], Value | Sequence[Value]]
    fields: Fields = field(default_factory=dict)
    # Whether it has an int8 form. That of a data move needs one quantization on both sides.
    takes_int8: bool = False
    # From the parameters and an input's position: the axis of that constant's scales.
    scale_axis: Callable[[Any, int], int] = lambda _parameters, _position: 0


Converters: TypeAlias = Mapping[str, Converter]


def quantization_of(tensor: Any) -> Quantization:
    """The file names no axis. Its int8 kernels have the channels first."""
    if not tensor.quantParams:
        raise InvalidInput(f"tensor {tensor.name!r:.200} is quantized, but has no quantParams")
    scales, zero_points = zip(*((x.scale, x.zeroPoint) for x in tensor.quantParams), strict=True)
    return Quantization(scales, zero_points, axis=0)
