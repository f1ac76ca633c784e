"""MNN's FloatToInt8, which multiplies where Quantize divides, and has a clamp."""

from dataclasses import replace

from pydantic import Field

from bittrue.ops.attributes import Attributes, Integer
from bittrue.ops.elementwise.base import binary_operator
from bittrue.ops.examples import FLOAT_MATRIX, Example, int8, plain
from bittrue.ops.operator import Slot

_FLOAT32 = ("float32",)


class Int8Limits(Attributes):
    min: Integer = Field(-128, ge=-128, le=127, description="The lowest quantized result")
    max: Integer = Field(127, ge=-128, le=127, description="The highest quantized result")


class FloatToInt8Attributes(Int8Limits):
    rounds_first: bool = Field(False, description="Add the zero point after rounding, not before")


OPERATORS = (
    replace(
        binary_operator("FloatToInt8", _FLOAT32, ("int8",), FloatToInt8Attributes),
        inputs=(Slot("input", _FLOAT32), Slot("multiplier", _FLOAT32)),
    ),
)

EXAMPLES = {"FloatToInt8": Example([FLOAT_MATRIX, plain(2, "float32")], int8())}
