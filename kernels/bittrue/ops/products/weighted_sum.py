"""What all weighted sums share: their operands, and a kernel for each kind of number.

Each operator supplies its `sum_products`. The operands are the input, the weights and the bias.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import Field

from bittrue.arithmetic.elementwise.float32_fma import Fma
from bittrue.arithmetic.products.float_sum import activated
from bittrue.arithmetic.products.hybrid import HybridSum
from bittrue.arithmetic.rounding import fused_multiply_add
from bittrue.arithmetic.rules import Accumulate
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.ops.attributes import AnyCase, IntegerLimits, Multipliers
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Slot
from bittrue.ops.products.slicing import slicing_of
from bittrue.ops.slicing import Slicing
from bittrue.tensor import Array

SumProducts: TypeAlias = Callable[[Call, Array, Array], Array]

WEIGHTS = Slot("weights", allows_zero_scale=True)
BIAS_SLOT = Slot("bias", ("int32", "int64", "float32"), optional=True, allows_zero_scale=True)


class BiasTyped(Multipliers, IntegerLimits):
    quantized_bias_type: Annotated[Literal["AUTO", "INT32", "INT64"], AnyCase] = Field(
        "AUTO", description="The type of the sum, for int16 inputs with no bias. AUTO is INT64"
    )


def output_channels(call: Call, axis: int, layout: tuple[str, ...]) -> int:
    """Checks the weights and the bias, where `axis` of the weights counts the output channels."""
    weights = call.inputs[1]
    weights.require_rank(len(layout), ", ".join(layout))
    if weights.size == 0:
        raise weights.invalid(f"has shape {list(weights.shape)}; it must not be empty")
    check_scale_axis(call, axis)
    channels = weights.shape[axis]
    if len(call.inputs) > 2 and call.inputs[2].size != channels:
        bias = call.inputs[2]
        raise bias.invalid(f"has {bias.size} values for {channels} output channels")
    return channels


def check_scale_axis(call: Call, axis: int) -> None:
    weights = call.inputs[1]
    quantized_axis = weights.quantization.axis if weights.quantization else None
    if quantized_axis not in (None, axis, axis - len(weights.shape)):
        raise weights.invalid(
            f"has its scales on axis {quantized_axis}; the output channels are axis {axis}"
        )


def check_bias(call: Call, *dtypes: str) -> None:
    if len(call.inputs) > 2 and (bias := call.inputs[2]).dtype.name not in dtypes:
        raise bias.invalid(
            f"is {bias.dtype}; with {call.input.dtype} inputs it must be {' or '.join(dtypes)}"
        )


def refuse_groups(call: Call) -> None:
    image, weights = call.inputs[:2]
    if image.shape[3] != weights.shape[3]:
        raise Unsupported(
            f"{image.label} has {image.shape[3]} channels and {weights.label} take "
            f"{weights.shape[3]}: grouped convolution is not established for this runtime"
        )


def weight_zero_point(call: Call, may_have_one: bool) -> int:
    weights = call.inputs[1]
    if weights.zero_points.any() and not (may_have_one and weights.scales.size == 1):
        found = weights.zero_points[weights.zero_points != 0].flat[0]
        raise weights.invalid(f"has zero point {found}; these weights must be symmetric")
    return int(weights.zero_points.flat[0])


class WeightedSum(ReferenceKernel):
    """Sums run in float64, where they are exact and numpy is quick, and then wrap to their type."""

    # Where the input stands among the operands of the operator.
    input_position = 0

    def __init__(self, call: Call, rule: Accumulate) -> None:
        self.accumulator_type = np.dtype(np.int64 if rule.is_wide(call) else np.int32)
        check_bias(call, *dict.fromkeys(("int32", self.accumulator_type.name)))
        self.input_zero_point = 0
        # An array broadcasts against the weights.
        self.weight_zero_point: int | Array = 0
        if rule.takes_any_zero_points:
            zero_points = call.inputs[1].zero_points.astype(np.int16)
            differ = zero_points.min() != zero_points.max()
            self.weight_zero_point = zero_points if differ else int(zero_points.flat[0])
            self.input_zero_point = call.input.zero_point
        elif not rule.ignores_zero_points:
            # The runtimes read a zero point of int8 weights only in a per-tensor matrix product.
            is_matrix_product = call.op in ("FullyConnected", "BatchMatMul")
            is_unsigned = call.inputs[1].dtype == np.uint8
            self.weight_zero_point = weight_zero_point(call, is_unsigned or is_matrix_product)
            self.input_zero_point = call.input.zero_point
        self.input_limits = None if call.input.is_inner else rule.input_limits
        self.requantize = rule.derive(call)

    @property
    def arithmetic(self) -> Hashable:
        """All that the rule decides. Two kernels for one call that agree in it give one result."""
        arrays = map(np.asarray, (self.weight_zero_point, *self.requantize.constants))
        values = tuple((x.dtype, x.shape, x.tobytes()) for x in arrays)
        wiring = self.accumulator_type, self.input_zero_point, self.input_limits
        return type(self), wiring, self.requantize.function, values

    def slicing(self, call: Call) -> Slicing | None:
        is_by_channel = all(x.size == math.prod(x.shape[-1:]) for x in self.requantize.constants)
        return slicing_of(call) if is_by_channel else None

    def compute(self, call: Call, *inputs: Array) -> Array:
        quantized = (
            inputs[0] if self.input_limits is None else np.clip(inputs[0], *self.input_limits)
        )
        # Only millions of products of two int16 values can pass the 53 bits of a float64.
        exact = np.int64 if inputs[1].itemsize > 1 and inputs[1].size > 2**22 else np.float64
        values = quantized.astype(exact) - self.input_zero_point
        weights = inputs[1].astype(exact) - self.weight_zero_point
        acc = self.sum_products(call, values, weights).astype(np.int64)
        if len(inputs) > 2:
            acc += inputs[2].reshape(-1)
        return self.requantize(acc.astype(self.accumulator_type))

    @abstractmethod
    def sum_products(self, call: Call, values: Array, weights: Array) -> Array: ...


class HybridWeightedSum(ReferenceKernel):
    """Each image, or each row of a matrix, is quantized on its own."""

    def __init__(self, call: Call, rule: HybridSum) -> None:
        check_bias(call, "float32")
        weight_zero_point(call, may_have_one=False)
        self.steps, self.weight_scales = rule.derive(call), call.inputs[1].scales.reshape(-1)

    def is_by_row(self, call: Call) -> bool:
        return call.op in ("FullyConnected", "BatchMatMul")

    def row_length(self, call: Call) -> int:
        """How many values are quantized together."""
        return math.prod(call.input.shape[3 if self.is_by_row(call) else 1 :])

    def compute(self, call: Call, *inputs: Array) -> Array:
        values, weights = inputs[:2]
        quantized, scales, zero_points = self.steps.quantize(
            values.reshape(-1, self.row_length(call))
        )
        centered = (quantized - zero_points).astype(np.float64).reshape(values.shape)
        acc = self.sum_products(call, centered, weights.astype(np.float64))
        wrapped = acc.astype(np.int64).astype(np.int32).reshape(len(scales), -1, acc.shape[-1])
        bias = (each.reshape(-1) for each in inputs[2:])
        result = self.rescale(call, wrapped, scales[:, None], self.weight_scales, *bias)
        return result.reshape(acc.shape)

    def finish(
        self,
        call: Call,
        raw: Array,
        scale: Array,
        zero_point: Array,
        sums: Array,
        *others: Array,
        fma: Fma = fused_multiply_add,
    ) -> Array:
        """From the products of values that still have their zero point, and the weights' sums."""
        return self.rescale(call, raw - sums * zero_point, scale, *others, fma=fma)

    def rescale(
        self,
        call: Call,
        acc: Array,
        scale: Array,
        weight_scales: Array,
        *bias: Array,
        fma: Fma = fused_multiply_add,
    ) -> Array:
        if self.steps.fuses_bias and bias:
            return activated(call, fma(acc.astype(np.float32) * scale, weight_scales, bias[0]))
        value = self.steps.to_float32(acc.astype(np.float32), scale, weight_scales)
        return activated(call, value + bias[0] if bias else value)

    @abstractmethod
    def sum_products(self, call: Call, values: Array, weights: Array) -> Array: ...
