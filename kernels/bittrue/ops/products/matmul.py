"""BatchMatMul: products of matrices, whose leading axes broadcast."""

from functools import partial

import numpy as np
from pydantic import Field

from bittrue.arithmetic.elementwise.float32_fma import Fma
from bittrue.arithmetic.products.float_sum import FloatSum
from bittrue.arithmetic.products.hybrid import HybridSum
from bittrue.arithmetic.products.saturating_pairs import SaturatingPairs
from bittrue.arithmetic.rounding import fused_multiply_add
from bittrue.arithmetic.rules import Accumulate
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.ops.attributes import IntegerLimits, Multipliers
from bittrue.ops.elementwise.base import broadcast_sizes
from bittrue.ops.examples import MATRIX, Example, int8
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.products.float_sum import FloatWeightedSum, Terms, matrix_terms, overhead_of_terms
from bittrue.ops.products.saturating import SaturatingSum
from bittrue.ops.products.weighted_sum import (
    HybridWeightedSum,
    WeightedSum,
    check_scale_axis,
)
from bittrue.registry import Task
from bittrue.tensor import Array, Shape


class BatchMatMulAttributes(Multipliers, IntegerLimits):
    adj_x: bool = Field(False, description="Swap the last two axes of x first")
    adj_y: bool = Field(False, description="Swap the last two axes of y first")
    asymmetric_quantize_inputs: bool = Field(
        False, description="With float32 x and int8 y, give each row of x a zero point"
    )


def depth_of(call: Call) -> int:
    """How many products make one output."""
    return call.input.shape[-2 if call.attributes.adj_x else -1]


def _swapped_if(condition: bool, matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2) if condition else matrices


def _multiply(call: Call, x: Array, y: Array) -> Array:
    product: Array = _swapped_if(call.attributes.adj_x, x) @ _swapped_if(call.attributes.adj_y, y)
    return product


class MatrixProduct(WeightedSum):
    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        return _multiply(call, values, weights)


class FloatMatrixProduct(FloatWeightedSum):
    def terms(self, call: Call, values: Array, weights: Array) -> Terms:
        x, y = map(_swapped_if, (call.attributes.adj_x, call.attributes.adj_y), (values, weights))
        return matrix_terms(call.output.shape, x, y)


class HybridMatrixProduct(HybridWeightedSum):
    def row_length(self, call: Call) -> int:
        return depth_of(call)

    def resize(self, call: Call) -> Task:
        self.check_batches(call)
        return super().resize(call)

    def check_batches(self, call: Call) -> None:
        for operand in call.inputs[: 1 + call.attributes.asymmetric_quantize_inputs]:
            if sum(bool(size > 1) for size in operand.shape[:-2] if operand.shape[3:]) > 1:
                raise Unsupported(
                    f"{operand.label} has shape {list(operand.shape)}; with float32 x and int8 y "
                    "the runtime mixes up the matrices unless only one leading axis is above 1"
                )

    def compute(self, call: Call, *inputs: Array) -> Array:
        x, y = map(_swapped_if, (call.attributes.adj_x, call.attributes.adj_y), inputs)
        quantized, scales, zero_points = self.steps.quantize(x)
        raw = self.sum_products(call, quantized.astype(np.float64), y.astype(np.float64))
        wrapped, sums = raw.astype(np.int64).astype(np.int32), y.sum(-2, np.int32, keepdims=True)
        return self.finish(call, wrapped, scales, zero_points, sums, self.weight_scales)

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
        # The zero point's share comes off in float32.
        share = sums.astype(np.float32) * zero_point.astype(np.float32)
        return self.rescale(call, raw.astype(np.float32) - share, scale, *others)

    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        product: Array = values @ weights
        return product


def _shape(call: Call) -> Shape:
    x, y = call.inputs
    for operand in call.inputs:
        if len(operand.shape) < 2:
            raise operand.invalid(f"has shape {list(operand.shape)}; it must have rank 2 or more")
    rows, depth = x.shape[:-3:-1] if call.attributes.adj_x else x.shape[-2:]
    y_depth, columns = y.shape[:-3:-1] if call.attributes.adj_y else y.shape[-2:]
    if depth != y_depth:
        raise y.invalid(f"has columns of {y_depth} values, but {x.label} has rows of {depth}")
    check_scale_axis(call, len(y.shape) - 1 - call.attributes.adj_y)
    if (batch := broadcast_sizes(x.shape[:-2], y.shape[:-2])) is None:
        raise y.invalid(
            f"has shape {list(y.shape)}, whose leading axes do not broadcast with those of "
            f"{list(x.shape)}"
        )
    return *batch, rows, columns


def _mixes_samples(call: Call) -> bool:
    x, y = call.inputs
    both_vary = x.data is None and y.data is None
    return both_vary and not len(x.shape) == len(y.shape) > 2


OPERATORS = (
    Operator(
        "BatchMatMul",
        (Slot("x"), Slot("y", allows_zero_scale=True)),
        Slot("output"),
        _shape,
        {
            Accumulate: MatrixProduct,
            SaturatingPairs: partial(SaturatingSum, _multiply),
            FloatSum: FloatMatrixProduct,
            HybridSum: HybridMatrixProduct,
        },
        BatchMatMulAttributes,
        keyed_inputs=2,
        work=lambda call: call.output.size * max(depth_of(call), 1) + overhead_of_terms(call),
        mixes_samples=_mixes_samples,
    ),
)

EXAMPLES = {"BatchMatMul": Example([MATRIX, MATRIX], int8(1), {"adj_y": True})}
