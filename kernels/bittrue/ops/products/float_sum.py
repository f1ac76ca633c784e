"""Weighted sums of float32, taken a term at a time in the order that the rule gives."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from bittrue.arithmetic.products.float_sum import FloatSum, Order, activated
from bittrue.arithmetic.products.matmul_fma import chain_step
from bittrue.call import Call
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.products.slicing import slicing_of
from bittrue.ops.products.weighted_sum import check_bias
from bittrue.ops.slicing import Slicing
from bittrue.ops.window import Window, convolution_window
from bittrue.registry import Task
from bittrue.sizes import maximum
from bittrue.tensor import Array, Shape

# The outputs that a term belongs to, and its two factors. None lies wholly in the padding.
Term: TypeAlias = tuple[tuple[slice, ...], Array, Array] | None

# What each term costs in Python however small the output, in multiply-adds.
_TERM_OVERHEAD = 2**12


class Terms(NamedTuple):
    """`at(tap, channel)` gives one. The sums have that `shape`, which may split the output's."""

    taps: int
    depth: int
    shape: Shape
    at: Callable[[int, int], Term]


def overhead_of_terms(call: Call) -> int:
    weights = call.inputs[1]
    terms = weights.size // maximum(call.output.shape[-1], 1)
    return terms * _TERM_OVERHEAD if weights.dtype == np.float32 else 0


class FloatWeightedSum(ReferenceKernel):
    # Where the input stands among the operands of the operator.
    input_position = 0
    _order: Order

    def __init__(self, call: Call, rule: FloatSum) -> None:
        check_bias(call, "float32")
        self.rule = rule

    def resize(self, call: Call) -> Task:
        # The order follows the whole call's sizes, not a slice's.
        sized = copy.copy(self)
        sized._order = self.rule.order(call)
        return ReferenceKernel.resize(sized, call)

    def slicing(self, call: Call) -> Slicing | None:
        return slicing_of(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        order = self._order
        factors = (x.astype(np.float64 if order.is_fused else np.float32) for x in inputs[:2])
        taps, depth, shape, term_at = self.terms(call, *factors)
        total, chain = np.full(shape, -0.0 if depth else 0, np.float32), np.zeros(shape, np.float32)
        bias = [each.reshape(-1) for each in inputs[2:]]
        if order.starts_at_bias and bias:
            chain.reshape(call.output.shape)[...] = bias.pop()
        for position, number in enumerate(order.sequence(taps, depth).tolist()):
            if term := term_at(*divmod(number, depth)):
                written, values, weights = term
                if order.is_fused:
                    chain[written] = chain_step(values, weights, chain[written])
                else:
                    chain[written] += values * weights
            if order.ends_chain(position, taps * depth):
                total += chain
                chain[...] = 0
        return self.finish(call, total.reshape(call.output.shape), *bias)

    def finish(self, call: Call, acc: Array, *bias: Array) -> Array:
        return activated(call, acc + bias[0] if bias else acc, self.rule.keeps_infinities)

    @abstractmethod
    def terms(self, call: Call, values: Array, weights: Array) -> Terms: ...


def windowed_terms(
    call: Call, window: Window, values: Array, weights: Array, is_transposed: bool = False
) -> Terms:
    """The weights are [row][column][input channel][group][output channel]."""
    rows, columns, depth, groups, _ = weights.shape
    planes = values.reshape(*values.shape[:3], groups, depth, 1).transpose(4, 0, 1, 2, 3, 5)
    planes, weights = np.ascontiguousarray(planes), np.ascontiguousarray(weights)
    overlaps = {(row, column): places for row, column, *places in window.overlaps()}

    def at(tap: int, channel: int) -> Term:
        # A transposed convolution's later input pixels meet earlier taps.
        row, column = divmod(rows * columns - 1 - tap if is_transposed else tap, columns)
        if (row, column) not in overlaps:
            return None
        written, read = overlaps[row, column][:: -1 if is_transposed else 1]
        return written, planes[channel][read], weights[row, column, channel]

    return Terms(rows * columns, depth, (*call.output.shape[:3], *weights.shape[3:]), at)


def matrix_terms(shape: Shape, left: Array, right: Array) -> Terms:
    right = np.ascontiguousarray(right)
    return Terms(
        1, left.shape[-1], shape, lambda _, k: ((), left[..., k, None], right[..., k, None, :])
    )


class FloatConvolution(FloatWeightedSum):
    def terms(self, call: Call, values: Array, weights: Array) -> Terms:
        by_group = weights.reshape(values.shape[3] // weights.shape[3], -1, *weights.shape[1:])
        filters = by_group.transpose(2, 3, 4, 0, 1)
        return windowed_terms(call, convolution_window(call), values, filters)


class FloatDepthwise(FloatWeightedSum):
    def terms(self, call: Call, values: Array, weights: Array) -> Terms:
        filters = weights.reshape(*weights.shape[1:3], 1, values.shape[3], -1)
        terms = windowed_terms(call, convolution_window(call), values, filters)
        if not self._order.by_columns:
            return terms
        taps = np.arange(terms.taps).reshape(weights.shape[1:3]).T.ravel().tolist()
        return terms._replace(at=lambda tap, channel: terms.at(taps[tap], channel))


class FloatFullyConnected(FloatWeightedSum):
    def terms(self, call: Call, values: Array, weights: Array) -> Terms:
        rows = values.reshape(-1, weights.shape[1])
        return matrix_terms((len(rows), len(weights)), rows, weights.T)
