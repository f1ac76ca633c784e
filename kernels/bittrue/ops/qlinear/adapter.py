"""Runs one of ONNX's quantized operators as a neutral one.

ONNX passes scales and zero points as operands, which may be computed. So a call is translated once
with what is known, for its shape and its checks, and again with the values of each run.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from bittrue.arithmetic.products.saturating_pairs import SaturatingPairs
from bittrue.arithmetic.rules import BYTES, Accumulate, Rule
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.limits import MODEL_LIMITS
from bittrue.ops.attributes import Attributes
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.movement.strided_view import StridedView
from bittrue.ops.operator import Operator, Slot, resolve_axis
from bittrue.registry import Kernel
from bittrue.tensor import Array, Quantization, Shape


@dataclass(frozen=True)
class Translation:
    """A neutral call. Its result is transposed by `order`, then reshaped."""

    operator: Operator
    inputs: Sequence[Operand]
    output: Operand
    attributes: Mapping[str, Any] = field(default_factory=dict)
    order: Sequence[int] | None = None
    reshape: Callable[[Shape], Shape] = lambda shape: shape

    def call(self) -> Call:
        operator = self.operator
        slots = operator.slots([True] * len(self.inputs))
        inputs = tuple(replace(x, role=s.name) for x, s in zip(self.inputs, slots, strict=True))
        attributes = operator.parse_attributes(self.attributes)
        return operator.infer(Call(operator.name, inputs, (self.output,), attributes), MODEL_LIMITS)

    def shape(self) -> Shape:
        shape = self.call().output.shape
        return self.reshape(tuple(shape[axis] for axis in self.order or range(len(shape))))

    def work(self) -> int:
        return self.operator.work(self.call())

    def mixes_samples(self) -> bool:
        return self.operator.mixes_samples(self.call())


Translate: TypeAlias = Callable[[Call], Translation]


class Adapter(ReferenceKernel):
    """Its rule is that of the neutral operator."""

    def __init__(self, translate: Translate, call: Call, rule: Rule) -> None:
        self.translate, self.rule = translate, rule
        self.prepare(translate(call))

    def prepare(self, translation: Translation) -> Kernel:
        return translation.operator.kernels[type(self.rule)](translation.call(), self.rule)

    def compute(self, call: Call, *inputs: Array) -> Array:
        known = tuple(replace(x, data=data) for x, data in zip(call.inputs, inputs, strict=True))
        translation = self.translate(replace(call, inputs=known))
        neutral = translation.call()
        task = self.prepare(translation).resize(neutral)
        result = np.empty(neutral.output.shape, neutral.output.dtype)
        task.run([each.constant for each in neutral.inputs], [result], range(task.parts))
        return result.transpose(translation.order or range(result.ndim)).reshape(call.output.shape)


def adapted(
    name: str,
    inputs: tuple[Slot, ...],
    output: Slot,
    translate: Translate,
    kind: type[Rule],
    attributes: type[Attributes] = Attributes,
) -> Operator:
    return Operator(
        name,
        inputs,
        output,
        lambda call: translate(call).shape(),
        dict.fromkeys(
            (kind, SaturatingPairs) if kind is Accumulate else (kind,), partial(Adapter, translate)
        ),
        attributes,
        work=lambda call: translate(call).work(),
        mixes_samples=lambda call: translate(call).mixes_samples(),
    )


def named(operators: Sequence[Operator], name: str) -> Operator:
    return next(each for each in operators if each.name == name)


def parameter_slots(name: str, datatypes: tuple[str, ...] = BYTES) -> tuple[Slot, Slot]:
    return Slot(f"{name}_scale", ("float32",)), zero_point_slot(name, datatypes)


def zero_point_slot(name: str, datatypes: tuple[str, ...] = BYTES) -> Slot:
    return Slot(f"{name}_zero_point", datatypes, optional=True)


def coded_slots(name: str, like_input: bool = False) -> tuple[Slot, ...]:
    return Slot(name, BYTES, like_input=like_input), *parameter_slots(name)


def coded(call: Call, role: str, axis: int | None = None) -> Operand:
    """The input of that role, or else the output, with the parameters that are named after it."""
    operand = call.find(role) or call.output
    return quantized(operand, call.find(f"{role}_scale"), call.find(f"{role}_zero_point"), axis)


def quantized(
    operand: Operand, scale: Operand | None, zero_point: Operand | None, axis: int | None = None
) -> Operand:
    """A parameter that is omitted, or not known yet, counts as 1 or 0."""
    if zero_point and zero_point.dtype != operand.dtype:
        raise zero_point.invalid(
            f"is {zero_point.dtype}; it must be {operand.dtype}, like {operand.label}"
        )
    for parameter in (scale, zero_point):
        if parameter and parameter.size != 1:
            _check_per_axis(parameter, operand, axis)
    scales, zero_points = np.broadcast_arrays(_values(scale, 1), _values(zero_point, 0))
    return replace(operand, quantization=Quantization(scales, zero_points, axis))


def viewed(operand: Operand, view: Callable[[Any], Any]) -> Operand:
    """Transposes or reshapes an operand, whether or not its values are known."""
    if operand.data is not None:
        data = view(operand.data)
        return replace(operand, shape=data.shape, data=data)
    return replace(operand, shape=view(StridedView.whole(None, operand.shape, operand.dtype)).shape)


def _values(parameter: Operand | None, default: int) -> Array:
    if parameter is None or parameter.data is None:
        return np.array([default])
    return parameter.data.reshape(-1)


def _check_per_axis(parameter: Operand, operand: Operand, axis: int | None) -> None:
    shape = list(parameter.shape)
    if parameter.size == 0:
        raise parameter.invalid(f"has shape {shape}; it must not be empty")
    if axis is None:
        raise Unsupported(f"{parameter.label} has shape {shape}; this operator takes one value")
    if parameter.size != shape[-1]:
        raise Unsupported(f"{parameter.label} has shape {shape}; only its last axis may be long")
    channels = operand.shape[resolve_axis(axis, operand)]
    if parameter.size != channels:
        raise parameter.invalid(
            f"has {parameter.size} values for the {channels} channels of {operand.label}; "
            "give one, or one per channel"
        )
