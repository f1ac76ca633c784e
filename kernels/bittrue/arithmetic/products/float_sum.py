"""Weighted sums of float32. Each runtime adds in its own order, which decides the last bits."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.activation import FLOAT_LIMITS, limited
from bittrue.arithmetic.products.matmul_fma import depth_block
from bittrue.arithmetic.rules import Rule
from bittrue.call import Call
from bittrue.sizes import provably
from bittrue.tensor import Array

# ONNX Runtime's kernels for constant filters take channels in blocks, as long as an AVX2 vector.
_BLOCK, _POINTWISE_CHAIN, _ALIGNMENT = 8, 128, 4
_VECTOR_CHAIN = 4
_MOST_DEPTHWISE_TAPS = 25


@dataclass(frozen=True)
class Order:
    """A sum's terms are cut into chains. Each starts from zero, and they are added in turn.

    By default there is one chain of rounded products, as the input lies in memory.
    """

    is_fused: bool = False
    # The whole window is taken for this many input channels, before the next ones.
    channels: int | None = None
    # Terms in a chain. It may follow the free sizes.
    chain: int | None = None
    # The window is taken from its last pixel to its first.
    is_backward: bool = False
    # A last chain of three terms is one of two and one of one.
    halves_rest: bool = False
    # A single chain starts from the bias, which is otherwise added last.
    starts_at_bias: bool = False
    # A depthwise filter is taken column by column.
    by_columns: bool = False

    def sequence(self, taps: int, depth: int) -> Array:
        """The terms in their order, each as `tap * depth + channel`."""
        terms = np.arange(taps * depth).reshape(taps, depth)[:: -1 if self.is_backward else 1]
        step = self.channels or max(depth, 1)
        return np.concatenate([x.ravel() for x in np.split(terms, range(step, depth, step), 1)])

    def has_chains(self, terms: int) -> bool:
        """Whether there may be more than one."""
        return self.halves_rest or not (self.chain is None or provably(self.chain >= terms))

    def chained(self, terms: int) -> int:
        """The terms that are cut by `chain`. One more may follow, as a chain of its own."""
        return terms - (self.halves_rest and terms % _VECTOR_CHAIN == 3)

    def ends_chain(self, position: int, terms: int) -> bool:
        return position + 1 >= self.chained(terms) or (position + 1) % (self.chain or terms) == 0


@dataclass(frozen=True)
class FloatSum(Rule):
    order: Callable[[Call], Order] = lambda _call: Order()
    keeps_infinities: bool = False


def activated(call: Call, values: Array, keeps_infinities: bool = False) -> Array:
    """A fused activation on floats. With none, TFLite's convolutions still stop at FLT_MAX."""
    low, high = np.array(FLOAT_LIMITS[call.activation], np.float32)
    if not (keeps_infinities or call.op == "BatchMatMul"):
        largest = np.finfo(np.float32).max
        low, high = max(low, -largest), min(high, largest)
    return values if low == -np.inf else limited(values, low, high)


def xnnpack_order(call: Call) -> Order:
    """Only small filters have its depthwise kernels."""
    _, *taps, channels = call.inputs[1].shape
    is_depthwise = call.op == "DepthwiseConv2D" and channels == call.input.shape[3]
    by_columns = is_depthwise and math.prod(taps) <= _MOST_DEPTHWISE_TAPS
    return Order(is_fused=True, starts_at_bias=True, by_columns=by_columns)


def onnxruntime_order(call: Call) -> Order:
    _, height, width, depth = call.inputs[1].shape
    taps, filters, channels = height * width, call.output.shape[3], call.input.shape[3]
    depth = depth if call.op == "Conv2D" else 1
    groups = channels // depth
    if groups == 1:
        has_blocks = depth < _BLOCK or depth % _ALIGNMENT == 0
    elif depth == 1 and filters == groups:
        has_blocks = filters % _ALIGNMENT == 0
    else:
        has_blocks = depth % _BLOCK == filters // groups % _BLOCK == 0
    if has_blocks and not call.attributes.unfolded:
        if depth < _BLOCK:
            return Order(True, 1, taps)
        return Order(True, _BLOCK, _POINTWISE_CHAIN if taps == 1 else _BLOCK * taps)
    if filters == groups:
        return Order(False, 1, _VECTOR_CHAIN, halves_rest=True)
    pixels = call.output.shape[1] * call.output.shape[2]
    return Order(True, 1, depth_block((1, taps * depth, pixels)))


def onnxruntime_transposed_order(call: Call) -> Order:
    """Each tap has a matrix product of its own."""
    return Order(True, chain=call.input.shape[3] // call.attributes.groups, is_backward=True)
