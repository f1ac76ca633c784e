"""Conv2D, DepthwiseConv2D and FullyConnected: weighted sums with one channel per filter."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from bittrue.arithmetic.products.float_sum import FloatSum
from bittrue.arithmetic.products.hybrid import HybridSum
from bittrue.arithmetic.products.saturating_pairs import SaturatingPairs
from bittrue.arithmetic.rules import Accumulate, OrderedSum, Rule
from bittrue.call import Call
from bittrue.ops.attributes import Activated, IntegerLimits, Multipliers, Positive
from bittrue.ops.examples import BIAS, FILTER, IMAGE, MATRIX, Example, codes, int8
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.products.float_sum import (
    FloatConvolution,
    FloatDepthwise,
    FloatFullyConnected,
    FloatWeightedSum,
    overhead_of_terms,
)
from bittrue.ops.products.ordered_sum import (
    OrderedConvolution,
    OrderedDepthwiseConvolution,
    OrderedFullyConnected,
    OrderedWeightedSum,
    depthwise_terms,
)
from bittrue.ops.products.saturating import SaturatingSum
from bittrue.ops.products.weighted_sum import (
    BIAS_SLOT,
    WEIGHTS,
    BiasTyped,
    HybridWeightedSum,
    SumProducts,
    WeightedSum,
    output_channels,
    refuse_groups,
)
from bittrue.ops.window import TAP_OVERHEAD, WindowAttributes, convolution_window
from bittrue.registry import Kernel
from bittrue.tensor import Array, Shape


class _Dilated(WindowAttributes):
    dilations: tuple[Positive, Positive] = Field((1, 1), description="[height, width]")
    unfolded: bool = Field(
        False, description="Float32 sums take ONNX Runtime's order for filters that are no constant"
    )


class ConvolutionAttributes(BiasTyped, _Dilated):
    pass


class DepthwiseAttributes(Multipliers, IntegerLimits, _Dilated):
    depth_multiplier: Positive | None = Field(None, description="Follows from the shapes")


class FullyConnectedAttributes(BiasTyped, Activated):
    keep_num_dims: bool = Field(False, description="Keep the input's leading axes")
    asymmetric_quantize_inputs: bool = Field(
        False, description="With float32 inputs and int8 weights, give each row a zero point"
    )
    sparse_weights: bool = Field(
        False, description="The file stores them sparsely, so LiteRT rounds int8 sums twice"
    )


def _convolve(call: Call, values: Array, weights: Array) -> Array:
    depth = weights.shape[3]
    groups = values.shape[3] // depth
    acc = np.zeros(call.output.shape, np.float64)
    for row, column, written, read in convolution_window(call).overlaps():
        # One matrix product for each group, of [pixel][depth] and [depth][channel].
        pixels = values[read].reshape(-1, groups, depth).swapaxes(0, 1)
        filters = np.ascontiguousarray(weights[:, row, column]).reshape(groups, -1, depth)
        products = pixels @ filters.swapaxes(1, 2)
        acc[written] += products.swapaxes(0, 1).reshape(acc[written].shape)
    return acc


def _convolve_depthwise(call: Call, values: Array, weights: Array) -> Array:
    acc = np.zeros(call.output.shape, np.float64)
    for written, products in depthwise_terms(call, values, weights):
        acc[written] += products
    return acc


def _connect(call: Call, values: Array, weights: Array) -> Array:
    acc: Array = values.reshape(-1, weights.shape[1]) @ weights.T
    return acc.reshape(call.output.shape)


class Convolution(WeightedSum):
    def __init__(self, call: Call, rule: Accumulate) -> None:
        if not rule.takes_groups:
            refuse_groups(call)
        super().__init__(call, rule)

    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        return _convolve(call, values, weights)


class DepthwiseConvolution(WeightedSum):
    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        return _convolve_depthwise(call, values, weights)


class FullyConnected(WeightedSum):
    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        return _connect(call, values, weights)


class HybridConvolution(HybridWeightedSum):
    def is_by_row(self, call: Call) -> bool:
        is_ungrouped = call.input.shape[3] == call.inputs[1].shape[3]
        return (
            self.steps.splits_pointwise and is_ungrouped and convolution_window(call).is_pointwise
        )

    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        return _convolve(call, values, weights)


class HybridDepthwise(HybridWeightedSum):
    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        return _convolve_depthwise(call, values, weights)


class HybridFullyConnected(HybridWeightedSum):
    def row_length(self, call: Call) -> int:
        return call.inputs[1].shape[1]

    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        return _connect(call, values, weights)


def _convolution_shape(call: Call) -> Shape:
    channels = output_channels(call, 0, ("output channels", "height", "width", "input channels"))
    window = convolution_window(call)
    depth, filter_depth = call.input.shape[3], call.inputs[1].shape[3]
    if depth % filter_depth or channels % (depth // filter_depth):
        raise call.input.invalid(
            f"has {depth} channels, but the weights take {filter_depth}; for groups, it must be "
            f"that times a divisor of the {channels} output channels"
        )
    return call.input.shape[0], window.rows.outputs, window.columns.outputs, channels


def _depthwise_shape(call: Call) -> Shape:
    channels = output_channels(call, 3, ("1", "height", "width", "output channels"))
    window = convolution_window(call)
    weights, depth = call.inputs[1], call.input.shape[3]
    if weights.shape[0] != 1 or channels % depth:
        raise weights.invalid(
            f"has shape {list(weights.shape)}; it must be [1, height, width, a multiple of the "
            f"input's {depth} channels]"
        )
    if call.attributes.depth_multiplier not in (None, channels // depth):
        raise weights.invalid(
            f"has {channels} channels, not depth_multiplier {call.attributes.depth_multiplier} "
            f"times the input's {depth}"
        )
    return call.input.shape[0], window.rows.outputs, window.columns.outputs, channels


def _fully_connected_shape(call: Call) -> Shape:
    channels = output_channels(call, 0, ("output channels", "input channels"))
    values, depth = call.input, call.inputs[1].shape[1]
    if call.attributes.keep_num_dims and values.shape[-1:] == (depth,):
        return *values.shape[:-1], channels
    if call.attributes.keep_num_dims or values.size % depth:
        raise values.invalid(
            f"has shape {list(values.shape)}, which does not form rows of the {depth} values "
            "that the weights take"
        )
    return values.size // depth, channels


def _convolution_work(call: Call) -> int:
    depth = call.inputs[1].shape[3] if call.op == "Conv2D" else 1
    # A pass over the output costs as much as a matrix product of about this depth.
    per_tap = call.output.size * max(depth, 16)
    return convolution_window(call).useful_taps * (per_tap + TAP_OVERHEAD) + overhead_of_terms(call)


def _kernels(
    sum_products: SumProducts,
    integer: type[WeightedSum],
    ordered: type[OrderedWeightedSum],
    float32: type[FloatWeightedSum],
    hybrid: type[HybridWeightedSum],
) -> dict[type[Rule], Callable[[Call, Any], Kernel]]:
    return {
        Accumulate: integer,
        SaturatingPairs: partial(SaturatingSum, sum_products),
        OrderedSum: ordered,
        FloatSum: float32,
        HybridSum: hybrid,
    }


_INPUTS = (Slot("input"), WEIGHTS, BIAS_SLOT)

OPERATORS = (
    Operator(
        "Conv2D",
        _INPUTS,
        Slot("output", like_input=True),
        _convolution_shape,
        _kernels(_convolve, Convolution, OrderedConvolution, FloatConvolution, HybridConvolution),
        ConvolutionAttributes,
        keyed_inputs=2,
        work=_convolution_work,
    ),
    Operator(
        "DepthwiseConv2D",
        _INPUTS,
        Slot("output", like_input=True),
        _depthwise_shape,
        _kernels(
            _convolve_depthwise,
            DepthwiseConvolution,
            OrderedDepthwiseConvolution,
            FloatDepthwise,
            HybridDepthwise,
        ),
        DepthwiseAttributes,
        keyed_inputs=2,
        work=_convolution_work,
    ),
    Operator(
        "FullyConnected",
        _INPUTS,
        Slot("output"),
        _fully_connected_shape,
        _kernels(
            _connect,
            FullyConnected,
            OrderedFullyConnected,
            FloatFullyConnected,
            HybridFullyConnected,
        ),
        FullyConnectedAttributes,
        keyed_inputs=2,
        work=lambda call: call.output.size * call.inputs[1].shape[1] + overhead_of_terms(call),
    ),
)

_FILTERED = Example([IMAGE, FILTER, BIAS], int8(1), {"padding": "SAME", "activation": "RELU"})
EXAMPLES = {
    "Conv2D": _FILTERED,
    "DepthwiseConv2D": _FILTERED,
    "FullyConnected": Example([MATRIX, codes([[3, -1, 2]]), BIAS], int8(1)),
}
