"""Reductions over any set of axes, and Cumsum."""

import math

import numpy as np
from pydantic import Field

from bittrue.arithmetic.reduction.float32_sums import Float32Reduction
from bittrue.arithmetic.rows import IntegerSum, Rowwise
from bittrue.arithmetic.rules import BYTES, Formula, Move, Reduce
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.ops.attributes import Attributes
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, MATRIX, Example, int8, plain
from bittrue.ops.index_operands import require_one_value
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import INDEXES, NUMBERS, Operator, Slot, resolve_axis
from bittrue.ops.reduction.ranking import first_extreme, only_value
from bittrue.ops.window import TAP_OVERHEAD
from bittrue.tensor import Array, Shape, TensorSpec


class ReduceAttributes(Attributes):
    keep_dims: bool = False


class CumsumAttributes(Attributes):
    exclusive: bool = Field(False, description="Each sum leaves out its own element")
    reverse: bool = Field(False, description="Sums run from the last element to the first")


def reduced_axes(call: Call) -> tuple[int, ...]:
    listed = set(call.inputs[1].constant.reshape(-1).tolist())
    # A scalar is its own reduction. Converters give it the axis 0.
    if not call.input.shape:
        return ()
    return tuple(sorted({resolve_axis(axis, call.input) for axis in listed}))


def reduced_count(call: Call) -> int:
    return math.prod(call.input.shape[axis] for axis in reduced_axes(call))


def _as_rows(call: Call, values: Array) -> Array:
    """A row for each output element, holding what it reduces in the order of the input."""
    axes = reduced_axes(call)
    moved = np.moveaxis(values, axes, range(-len(axes), 0))
    return moved.reshape(call.output.size, reduced_count(call))


class QuantizedSum(ReferenceKernel):
    """Mean and Sum of quantized values."""

    bytes_per_input_element = 8

    def __init__(self, call: Call, rule: Reduce) -> None:
        self._rule = rule
        self.zero_point = call.input.zero_point
        rule.derive(call, reduced_count(call))

    def requantize(self, call: Call) -> Formula:
        """For generated code, which applies one formula to every output."""
        formula = self._rule.derive(call, reduced_count(call))
        if any(each.size > 1 for each in formula.constants):
            raise Unsupported("there is no native kernel for channels that round differently")
        return formula

    def compute(self, call: Call, *inputs: Array) -> Array:
        centered = inputs[0].astype(np.int32) - self.zero_point
        acc = centered.sum(reduced_axes(call), np.int32, keepdims=call.attributes.keep_dims)
        return self._rule.derive(call, reduced_count(call))(np.asarray(acc))


class OrderedReduction(ReferenceKernel):
    def __init__(self, call: Call, rule: Rowwise) -> None:
        self._rule = rule
        rule.derive(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        return self._rule.derive(call)(_as_rows(call, inputs[0])).reshape(call.output.shape)


class PlainSum(OrderedReduction):
    """Sum of integers that are not quantized."""


class Float32Sum(ReferenceKernel):
    """Mean and Sum of float32."""

    bytes_per_input_element = 16

    def __init__(self, call: Call, rule: Float32Reduction) -> None:
        self.rule = rule

    def compute(self, call: Call, *inputs: Array) -> Array:
        acc = self.rule.total(_as_rows(call, inputs[0]))
        return self.rule.finish(acc, reduced_count(call)).reshape(call.output.shape)


class Extreme(ReferenceKernel):
    """Starts from `initial`, and takes each value that is strictly beyond the one it holds."""

    bytes_per_input_element = 20

    def __init__(self, call: Call, rule: Move) -> None:
        source, output = call.input, call.output
        is_quantized_operand = source.dtype.name in (*BYTES, "int16")
        if is_quantized_operand and source.quantization != output.quantization:
            raise output.invalid(f"must have the scale and zero point of {source.label}")
        self.largest = call.op in ("ReduceMax", "ReduceAny")
        if source.dtype.kind == "f":
            limits = np.array([-1, 1], source.dtype) * np.finfo(source.dtype).max
        else:
            limits = np.array((0, 1) if source.dtype == bool else source.type_range, source.dtype)
        self.initial = limits[0 if self.largest else 1]

    def compute(self, call: Call, *inputs: Array) -> Array:
        rows = _as_rows(call, inputs[0])
        # Over all axes the runtime starts from the first value, and nothing is beyond a NaN.
        if len(reduced_axes(call)) < len(call.input.shape) or rows.size == 0:
            rows = np.insert(rows, 0, self.initial, axis=1)
        chosen = np.where(np.isnan(rows[:, 0]), 0, first_extreme(rows, 1, self.largest))
        return np.take_along_axis(rows, chosen[:, None], 1).reshape(call.output.shape)


def _reduced_shape(call: Call) -> Shape:
    axes, shape = reduced_axes(call), call.input.shape
    if call.op == "Mean" and reduced_count(call) == 0:
        raise call.input.invalid(f"has shape {list(shape)}; an empty axis has no mean")
    if _multiplies_quantized(call) and reduced_count(call) == 0:
        raise call.input.invalid(f"has shape {list(shape)}; an empty axis has no quantized product")
    if call.attributes.keep_dims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _multiplies_quantized(call: Call) -> bool:
    return call.op == "ReduceProd" and call.input.dtype.itemsize <= 2


def _reduction_work(call: Call) -> int:
    # A product of quantized values is rounded after every factor, so it takes them one at a time.
    passes = reduced_count(call) if _multiplies_quantized(call) else 0
    return call.input.size + call.output.size + passes * TAP_OVERHEAD


class Cumsum(ReferenceKernel):
    def __init__(self, call: Call, rule: Rowwise) -> None:
        self._running_sum = rule.derive(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        axis = resolve_axis(only_value(call.inputs[1], inputs[1]), call.input)
        order = slice(None, None, -1 if call.attributes.reverse else 1)
        rows = np.moveaxis(inputs[0], axis, -1)[..., order]
        if call.attributes.exclusive:
            zero = call.input.zero_point if rows.dtype == np.int8 else 0
            rows = np.insert(rows, 0, zero, axis=-1)[..., :-1]
        return np.moveaxis(self._running_sum(rows)[..., order], -1, axis)


def _cumsum_shape(call: Call) -> Shape:
    require_one_value(call.inputs[1])
    _summed_axis(call)
    return call.input.shape


def _summed_axis(call: Call) -> int | None:
    """None if it is computed at run time."""
    axis = call.inputs[1]
    return None if axis.data is None else resolve_axis(only_value(axis, axis.data), call.input)


def _reduction(name: str, datatypes: tuple[str, ...] = NUMBERS, selects: bool = False) -> Operator:
    return Operator(
        name,
        (Slot("input", datatypes), Slot("axes", INDEXES)),
        Slot("output", datatypes, like_input=True),
        _reduced_shape,
        {Move: Extreme}
        if selects
        else {
            Reduce: QuantizedSum,
            Float32Reduction: Float32Sum,
            Rowwise: OrderedReduction,
            IntegerSum: PlainSum,
        },
        ReduceAttributes,
        work=_reduction_work,
        keeps_quantization=selects,
    )


OPERATORS = (
    *(_reduction(name) for name in ("Mean", "Sum", "ReduceProd")),
    # ONNX Runtime has this order for leading axes, and another for the last.
    _reduction("SumInTurn", ("float32",)),
    *(_reduction(name, selects=True) for name in ("ReduceMax", "ReduceMin")),
    *(_reduction(name, ("bool",), selects=True) for name in ("ReduceAny", "ReduceAll")),
    Operator(
        "Cumsum",
        (Slot("input"), Slot("axis", INDEXES)),
        Slot("output", like_input=True),
        _cumsum_shape,
        {Rowwise: Cumsum},
        CumsumAttributes,
        mixes_samples=lambda call: _summed_axis(call) in (0, None),
    ),
)

_TRUTHS = plain([[True, False], [True, True], [False, False]], "bool")

EXAMPLES = {
    **{op: Example([MATRIX, plain([1])], int8()) for op in ("Mean", "ReduceMax", "ReduceMin")},
    **{
        op: Example([FLOAT_MATRIX, plain([1])], FLOAT32)
        for op in ("Sum", "SumInTurn", "ReduceProd")
    },
    **{op: Example([_TRUTHS, plain([1])], TensorSpec("bool")) for op in ("ReduceAny", "ReduceAll")},
    "Cumsum": Example([FLOAT_MATRIX, plain(1)], FLOAT32),
}
