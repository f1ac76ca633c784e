"""One of a file's operators, as its converter sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.formats.fixed_graph import FixedGraph
from bittrue.formats.flatbuffer import Access, Fields
from bittrue.formats.mnn.schema import NHWC
from bittrue.formats.onnx.values import Order, Value, channels_last, plain_order
from bittrue.tensor import Quantization


@dataclass(frozen=True, eq=False)
class QuantInfo:
    """Compared by identity, as in the runtime: a tensor that inherits one shares the object."""

    scale: float
    zero: int
    low: int
    high: int

    @property
    def quantization(self) -> Quantization:
        # A tensor that was always zero in calibration has the scale 0, and holds its zero point.
        return Quantization(self.scale or 1, self.zero)

    @property
    def reciprocal(self) -> np.float32:
        return np.float32(1) / np.float32(self.scale) if self.scale else np.float32(0)


@dataclass(frozen=True)
class Op:
    kind: str
    inputs: list[int]
    outputs: list[int]
    parameters: Any
    table: Any


@dataclass
class Operation:
    builder: FixedGraph
    access: Access
    op: Op
    inputs: list[Value]
    # That of the inputs. A converter sets it where the outputs have another.
    layout: int
    # The first output's, if the runtime chose to run the operator in int8.
    info: QuantInfo | None
    input_infos: list[QuantInfo | None]

    @property
    def parameters(self) -> Any:
        return self.op.parameters

    @property
    def input(self) -> Value:
        return self.inputs[0]

    @property
    def channel_axis(self) -> int:
        return -1 if self.layout == NHWC else 1

    def image(self) -> Value:
        """The first input as NHWC. An NCHW tensor may lack its width, or its height too."""
        value = self.input
        if value.rank != 4 and (self.layout == NHWC or value.rank not in (2, 3)):
            raise InvalidInput(f"its input has the shape {list(value.shape)}, which is no image")
        while value.rank < 4:
            value = self.builder.emit("ExpandDims", value, -1)
        return self.builder.arranged(value, self._image_order)

    def like_input(self, image: Value) -> Value:
        """The inverse of `image`."""
        value = image.standing_for(self._image_order)
        if missing := list(range(self.input.rank, 4)):
            return self.builder.emit("Squeeze", value, squeeze_dims=missing)
        return value

    @property
    def _image_order(self) -> Order:
        return plain_order(4) if self.layout == NHWC else channels_last(4)


@dataclass(frozen=True)
class Converter:
    convert: Callable[[Operation], Value | Sequence[Value]]
    fields: Fields = field(default_factory=dict)
    # For an operator that the runtime turns into a copy: which of its inputs are copied.
    copies: slice | None = None
    # Whether the runtime has an int8 kernel for it, given quantInfo on every operand.
    has_int8_kernel: Callable[[Op, Sequence[QuantInfo], QuantInfo], bool] = lambda *_: False


Converters: TypeAlias = Mapping[str, Converter]


def always(*_: object) -> bool:
    return True


def keeps_scale(_op: Op, inputs: Sequence[QuantInfo], output: QuantInfo) -> bool:
    return all((each.scale, each.zero) == (output.scale, output.zero) for each in inputs)
