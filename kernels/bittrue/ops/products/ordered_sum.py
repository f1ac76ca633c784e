"""Weighted sums in float32 whose additions have a fixed order."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from bittrue.arithmetic.rules import OrderedSum
from bittrue.call import Call
from bittrue.errors import LimitExceeded
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.products.slicing import slicing_of
from bittrue.ops.products.weighted_sum import check_bias, refuse_groups, weight_zero_point
from bittrue.ops.slicing import Slicing
from bittrue.ops.window import convolution_window
from bittrue.registry import Task
from bittrue.tensor import Array

# An ordered sum cannot use a matrix product, so it has a limit of its own, in multiply-adds.
_MAX_ORDERED_WORK = 2**31
# What each of its terms costs in Python, however small the output.
_TERM_OVERHEAD = 2**11

# Each term is the outputs that it belongs to, and its products for them.
_Terms: TypeAlias = Iterator[tuple[tuple[slice, ...], Array]]


def check_ordered_work(call: Call, products_per_term: int) -> None:
    terms = call.inputs[1].size // call.output.shape[-1]
    work = terms * (products_per_term + _TERM_OVERHEAD)
    if work > _MAX_ORDERED_WORK:
        raise LimitExceeded(
            f"{call.output.label} would take {work:,} operations; the limit for float32 sums "
            f"in a fixed order is {_MAX_ORDERED_WORK:,}"
        )


class OrderedWeightedSum(ReferenceKernel):
    """Adds one float32 product at a time to each output."""

    def __init__(self, call: Call, rule: OrderedSum) -> None:
        check_bias(call, "int32")
        weight_zero_point(call, may_have_one=True)
        self.codec = rule.derive(call)

    def resize(self, call: Call) -> Task:
        check_ordered_work(call, call.output.size)
        return super().resize(call)

    def slicing(self, call: Call) -> Slicing | None:
        return slicing_of(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        decoders = zip(self.codec.decoders, inputs, strict=True)
        values, weights, *bias = (decode(quantized) for decode, quantized in decoders)
        acc = np.zeros(call.output.shape, np.float32)
        for written, products in self.terms(call, values, weights):
            acc[written] += products
        if bias:
            acc += bias[0].reshape(-1)
        return self.codec.encode(acc)

    @abstractmethod
    def terms(self, call: Call, values: Array, weights: Array) -> _Terms: ...


class OrderedConvolution(OrderedWeightedSum):
    def __init__(self, call: Call, rule: OrderedSum) -> None:
        refuse_groups(call)
        super().__init__(call, rule)

    def terms(self, call: Call, values: Array, weights: Array) -> _Terms:
        overlaps = list(convolution_window(call).overlaps())
        for channel in range(values.shape[3]):
            plane = np.ascontiguousarray(values[..., channel, None])
            for row, column, written, read in overlaps:
                yield written, plane[read] * weights[:, row, column, channel]


class OrderedDepthwiseConvolution(OrderedWeightedSum):
    def terms(self, call: Call, values: Array, weights: Array) -> _Terms:
        return depthwise_terms(call, values, weights)


class OrderedFullyConnected(OrderedWeightedSum):
    def terms(self, call: Call, values: Array, weights: Array) -> _Terms:
        rows = values.reshape(*call.output.shape[:-1], weights.shape[1])
        for position in range(weights.shape[1]):
            yield (slice(None),), rows[..., position, None] * weights[:, position]


def depthwise_terms(call: Call, values: Array, weights: Array) -> _Terms:
    multiplier = weights.shape[3] // values.shape[3]
    for row, column, written, read in convolution_window(call).overlaps():
        yield written, np.repeat(values[read], multiplier, 3) * weights[0, row, column]
