"""Operators whose every output element follows from the inputs' elements at that place."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from bittrue.arithmetic.elementwise.float32_fma import FmaFunction
from bittrue.arithmetic.rules import Check, Elementwise
from bittrue.arithmetic.unquantized import refuse_any
from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput, Unsupported
from bittrue.ops.attributes import Activated, Attributes, Count, IntegerLimits, Multipliers, Real
from bittrue.ops.examples import (
    FLOAT32,
    FLOAT_MATRIX,
    MATRIX,
    Example,
    codes,
    int8,
)
from bittrue.ops.operator import NUMBERS, Operator, Slot, same_shape
from bittrue.ops.slicing import BYTES_PER_ELEMENT, Box, Boxes, Sliced
from bittrue.registry import Task
from bittrue.sizes import is_fixed, provably
from bittrue.tensor import Array, Shape

# A part's temporaries stay in the cache, and it is still long enough to hand to a worker.
_PARTS_PER_SLICE = 4
# For each element that is checked: its value in float32, and a few masks.
_CHECK_BYTES = 12


class ElementwiseKernel:
    def __init__(self, call: Call, rule: Elementwise) -> None:
        self.formula = rule.derive(call)
        self.check = rule.check
        self._rule, self._shapes = rule, [each.shape for each in call.inputs]
        # A formula may look at its operands' quantization only when it runs: refuse that now.
        with np.errstate(all="ignore"):
            self.formula(*(np.zeros((), each.dtype) for each in call.inputs))

    def resize(self, call: Call) -> Task:
        if self._is_for_other_shapes(call):
            return ElementwiseKernel(call, self._rule).resize(call)
        task = self._sliced(call)
        return _Guarded(self.check, call, task) if self.check and call.output.size else task

    def input_shapes(self, call: Call) -> list[Shape]:
        """The shapes in which the inputs broadcast against the output."""
        if self._is_for_other_shapes(call):
            raise Unsupported("there is no native kernel for a rounding that follows the shape")
        return [each.shape for each in call.inputs]

    def _is_for_other_shapes(self, call: Call) -> bool:
        if not self.formula.follows_shape:
            return False
        shapes = [each.shape for each in call.inputs]
        return (
            not all(is_fixed(size) for shape in shapes for size in shape) or shapes != self._shapes
        )

    def _sliced(self, call: Call) -> Sliced:
        shape, shapes = call.output.shape, self.input_shapes(call)
        constants, function = self.formula.constants, self.formula.function
        boxes = Boxes(shape, _PARTS_PER_SLICE)

        def compute(box: Box, inputs: Sequence[Array]) -> Array:
            operands = [*map(np.reshape, inputs, shapes), *constants]
            if boxes.count == 1:
                return function(*operands)
            return function(*(np.broadcast_to(x, shape)[box] for x in operands))

        return Sliced(boxes, compute, BYTES_PER_ELEMENT * (len(shapes) + 1) * boxes.largest)


class FmaFunctionKernel(ElementwiseKernel):
    """Its formula takes float32 values, and optionally the FMA to use."""


@dataclass(frozen=True)
class _Guarded:
    check: Check
    call: Call
    task: Sliced

    @property
    def parts(self) -> int:
        return self.task.parts

    @property
    def working_bytes(self) -> int:
        checked = self.call.inputs[self.check.position]
        return self.task.working_bytes + 2 * checked.nbytes + _CHECK_BYTES * checked.size

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        # One check covers all parts: its error discards what the others have written.
        if 0 in parts:
            operand, values = self.call.inputs[self.check.position], inputs[self.check.position]
            refuse_any(operand, values, self.check.is_wrong(operand, values), self.check.why)
        self.task.run(inputs, outputs, parts)


def broadcast_sizes(*shapes: Shape) -> Shape | None:
    """None if they do not broadcast. Free sizes that meet are assumed to be equal."""
    result = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        # The simplest expression stands for them all.
        first, *others = sorted((x for x in sizes if not provably(x == 1)), key=_complexity) or [1]
        if any(size != first for size in others):
            return None
        result.append(first)
    return tuple(result[::-1])


def _complexity(size: int) -> int:
    return 0 if is_fixed(size) else len(str(size))


def broadcast_shape(call: Call) -> Shape:
    if (shape := broadcast_sizes(*(each.shape for each in call.inputs))) is None:
        shapes = " and ".join(f"{x.label} has shape {list(x.shape)}" for x in call.inputs)
        raise InvalidInput(f"{shapes}, which do not broadcast: trailing sizes must be equal or 1")
    return shape


def common_shape(operands: Sequence[Operand]) -> Shape:
    first, *others = operands
    for other in others:
        if other.shape != first.shape:
            raise other.invalid(
                f"has shape {list(other.shape)}; it must be {list(first.shape)}, like {first.label}"
            )
    return first.shape


class ProductAttributes(Multipliers, IntegerLimits, Activated):
    pass


class SumAttributes(ProductAttributes):
    left_shift: Count | None = Field(
        None, le=23, description="Goes with multiplier. By default 20, and 15 for int16"
    )
    pot_scale_int16: bool = Field(
        False, description="For int16 whose three scales are powers of two: shift, do not rescale"
    )


class TanhAttributes(Attributes):
    fused_multiply_add: bool = Field(
        True, description="Under mindspore: follow a build that fuses multiply-adds"
    )


class FakeQuantizeAttributes(Attributes):
    min: Real = Field(description="The float value of the quantized 0")
    max: Real = Field(description="The float value of the quantized 255")


def unary_operator(
    name: str,
    takes: tuple[str, ...],
    gives: tuple[str, ...] | None = None,
    attributes: type[Attributes] = Attributes,
    aliases: Mapping[str, str | None] | None = None,
) -> Operator:
    return Operator(
        name,
        (Slot("input", takes),),
        Slot("output", gives or takes, like_input=gives is None),
        same_shape,
        {Elementwise: ElementwiseKernel, FmaFunction: FmaFunctionKernel},
        attributes,
        aliases=aliases or {},
    )


def binary_operator(
    name: str,
    takes: tuple[str, ...] = NUMBERS,
    gives: tuple[str, ...] | None = None,
    attributes: type[Attributes] = Attributes,
    aliases: Mapping[str, str | None] | None = None,
) -> Operator:
    return Operator(
        name,
        (Slot("a", takes), Slot("b", takes, like_input=True)),
        Slot("output", gives or takes, like_input=gives is None),
        broadcast_shape,
        {Elementwise: ElementwiseKernel},
        attributes,
        keyed_inputs=2,
        aliases=aliases or {},
    )


def _arithmetic(
    name: str, attributes: type[Attributes], aliases: Mapping[str, str | None]
) -> Operator:
    return binary_operator(name, attributes=attributes, aliases=aliases)


_QUANTIZED = ("int8", "uint8", "int16", "int32")

_CURVE_TYPES = ("int8", "uint8", "int16", "float32")

OPERATORS = (
    _arithmetic("Add", SumAttributes, {"AddFusion": "mindspore", "Addition": "armnn"}),
    _arithmetic("Sub", SumAttributes, {"SubFusion": "mindspore", "Subtraction": "armnn"}),
    _arithmetic("Mul", ProductAttributes, {"MulFusion": "mindspore", "Multiplication": "armnn"}),
    unary_operator("Quantize", (*_QUANTIZED, "float32"), _QUANTIZED, Multipliers),
    unary_operator(
        "Dequantize", (*_QUANTIZED, "float16"), ("float32",), aliases={"Int8ToFloat": "mnn"}
    ),
    unary_operator(
        "FakeQuantize",
        ("float32",),
        attributes=FakeQuantizeAttributes,
        aliases={"FakeQuantization": "armnn"},
    ),
    unary_operator("Tanh", _CURVE_TYPES, attributes=TanhAttributes),
    unary_operator("Logistic", _CURVE_TYPES, aliases={"Sigmoid": None}),
)

EXAMPLES = {
    **dict.fromkeys(("Add", "Sub", "Mul"), Example([MATRIX, codes([2, 1, -3])], int8(1))),
    "Quantize": Example([FLOAT_MATRIX], int8()),
    "Dequantize": Example([MATRIX], FLOAT32),
    "FakeQuantize": Example([FLOAT_MATRIX], FLOAT32, {"min": -1.0, "max": 1.0}),
    "Tanh": Example([MATRIX], int8(1 / 128)),
    "Logistic": Example([MATRIX], int8(1 / 256, -128)),
}
