"""Operators whose every output element follows from the inputs' elements at that place."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from bittrue.arithmetic.elementwise.float32_fma import FmaFunction
from bittrue.arithmetic.rules import Check, Elementwise, Formula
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
from bittrue.registry import Task
from bittrue.sizes import is_fixed, provably
from bittrue.tensor import Array, Shape

# A part's temporaries stay in the cache, and it is still long enough to hand to a worker.
_PART_ELEMENTS = 2**16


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

    def _sliced(self, call: Call) -> Task:
        shape, shapes = call.output.shape, self.input_shapes(call)
        if call.output.size <= _PART_ELEMENTS:
            return _Slices(self.formula, shapes, axis=0, step=None, parts=1)
        wanted = -(-call.output.size // _PART_ELEMENTS)
        long_axes = [axis for axis, size in enumerate(shape) if size >= wanted]
        axis = long_axes[0] if long_axes else shape.index(max(shape))
        step = -(-shape[axis] // wanted)
        return _Slices(self.formula, shapes, axis, step, parts=-(-shape[axis] // step))


class FmaFunctionKernel(ElementwiseKernel):
    """Its formula takes float32 values, and optionally the FMA to use."""


@dataclass(frozen=True)
class _Guarded:
    check: Check
    call: Call
    task: Task

    @property
    def parts(self) -> int:
        return self.task.parts

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        # One check covers all parts: its error discards what the others have written.
        if 0 in parts:
            operand, values = self.call.inputs[self.check.position], inputs[self.check.position]
            refuse_any(operand, values, self.check.is_wrong(operand, values), self.check.why)
        self.task.run(inputs, outputs, parts)


@dataclass(frozen=True)
class _Slices:
    """Each part is `step` positions along `axis`, or with no step the whole output."""

    formula: Formula
    shapes: Sequence[Shape]
    axis: int
    step: int | None
    parts: int

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        (output,) = outputs
        inputs = [x.reshape(shape) for x, shape in zip(inputs, self.shapes, strict=True)]
        with np.errstate(all="ignore"):
            if self.step is None:
                output[...] = self.formula(*inputs)
                return
            operands = [
                np.broadcast_to(x, output.shape) for x in (*inputs, *self.formula.constants)
            ]
            for part in parts:
                share = (slice(None),) * self.axis
                share += (slice(part * self.step, (part + 1) * self.step),)
                output[share] = self.formula.function(*(each[share] for each in operands))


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
