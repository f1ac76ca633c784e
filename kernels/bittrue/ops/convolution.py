"""Conv2D, DepthwiseConv2D and FullyConnected: weighted sums with one channel per filter."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from pydantic import Field

from bittrue.arithmetic.rules import Accumulate, OrderedSum
from bittrue.call import Call
from bittrue.errors import LimitExceeded, Unsupported
from bittrue.ops.attributes import Activated, Positive
from bittrue.ops.examples import (
    BIAS,
    FILTER,
    IMAGE,
    MATRIX,
    Example,
    codes,
    int8,
)
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.window import TAP_OVERHEAD, Window, WindowAttributes
from bittrue.registry import Task
from bittrue.tensor import Array, Shape

# An ordered sum cannot use a matrix product, so it has a limit of its own, in multiply-adds.
_MAX_ORDERED_WORK = 2**31
# What each of its terms costs in Python, however small the output.
_TERM_OVERHEAD = 2**11

# Each term is the outputs that it belongs to, and its products for them.
_Terms: TypeAlias = Iterator[tuple[tuple[slice, ...], Array]]


class ConvolutionAttributes(WindowAttributes):
    dilations: tuple[Positive, Positive] = Field((1, 1), description="[height, width]")


class DepthwiseAttributes(ConvolutionAttributes):
    depth_multiplier: Positive | None = Field(None, description="Follows from the shapes")


class FullyConnectedAttributes(Activated):
    keep_num_dims: bool = Field(False, description="Keep the input's leading axes")


def convolution_window(call: Call) -> Window:
    taps = call.inputs[1].shape[1:3]
    return Window.over(call.input, call.attributes, taps, call.attributes.dilations)


def _check_bias_and_weights(call: Call, may_have_zero_point: bool) -> None:
    weights = call.inputs[1]
    if len(call.inputs) > 2 and call.inputs[2].dtype != np.int32:
        bias = call.inputs[2]
        raise bias.invalid(f"is {bias.dtype}; with {call.input.dtype} inputs it must be int32")
    if weights.zero_points.any() and not (may_have_zero_point and weights.scales.size == 1):
        found = weights.zero_points[weights.zero_points != 0].flat[0]
        raise weights.invalid(f"has zero point {found}; these weights must be symmetric")


class WeightedSum(ReferenceKernel):
    """Sums run in float64, where they are exact and numpy is quick, and then wrap to int32."""

    def __init__(self, call: Call, rule: Accumulate) -> None:
        weights = call.inputs[1]
        # The runtimes read a zero point of int8 weights only in a per-tensor FullyConnected.
        _check_bias_and_weights(call, weights.dtype == np.uint8 or call.op == "FullyConnected")
        self.input_zero_point = call.input.zero_point
        self.weight_zero_point = int(weights.zero_points.flat[0])
        self.input_limits = None if call.input.is_inner else rule.input_limits
        self.to_code = rule.derive(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        codes = inputs[0] if self.input_limits is None else np.clip(inputs[0], *self.input_limits)
        values = codes.astype(np.float64) - self.input_zero_point
        weights = inputs[1].astype(np.float64) - self.weight_zero_point
        total = self.sum_products(call, values, weights).astype(np.int64)
        if len(inputs) > 2:
            total += inputs[2].reshape(-1)
        return self.to_code(total.astype(np.int32))

    @abstractmethod
    def sum_products(self, call: Call, values: Array, weights: Array) -> Array: ...


class Convolution(WeightedSum):
    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        total = np.zeros(call.output.shape, np.float64)
        for row, column, written, read in convolution_window(call).overlaps():
            total[written] += np.tensordot(values[read], weights[:, row, column], (3, 1))
        return total


class DepthwiseConvolution(WeightedSum):
    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        total = np.zeros(call.output.shape, np.float64)
        for written, products in _depthwise_terms(call, values, weights):
            total[written] += products
        return total


class FullyConnected(WeightedSum):
    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        total: Array = values.reshape(-1, weights.shape[1]) @ weights.T
        return total.reshape(call.output.shape)


class OrderedWeightedSum(ReferenceKernel):
    """Adds one float32 product at a time to each output."""

    def __init__(self, call: Call, rule: OrderedSum) -> None:
        _check_bias_and_weights(call, may_have_zero_point=True)
        self.codec = rule.derive(call)

    def resize(self, call: Call) -> Task:
        terms = call.inputs[1].size // call.output.shape[-1]
        work = terms * (call.output.size + _TERM_OVERHEAD)
        if work > _MAX_ORDERED_WORK:
            raise LimitExceeded(
                f"{call.output.label} would take {work:,} operations; the limit for float32 sums "
                f"in a fixed order is {_MAX_ORDERED_WORK:,}"
            )
        return super().resize(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        decoders = zip(self.codec.decoders, inputs, strict=True)
        values, weights, *bias = (decode(codes) for decode, codes in decoders)
        total = np.zeros(call.output.shape, np.float32)
        for written, products in self.terms(call, values, weights):
            total[written] += products
        if bias:
            total += bias[0].reshape(-1)
        return self.codec.encode(total)

    @abstractmethod
    def terms(self, call: Call, values: Array, weights: Array) -> _Terms: ...


class OrderedConvolution(OrderedWeightedSum):
    def terms(self, call: Call, values: Array, weights: Array) -> _Terms:
        overlaps = list(convolution_window(call).overlaps())
        for channel in range(values.shape[3]):
            plane = np.ascontiguousarray(values[..., channel, None])
            for row, column, written, read in overlaps:
                yield written, plane[read] * weights[:, row, column, channel]


class OrderedDepthwiseConvolution(OrderedWeightedSum):
    def terms(self, call: Call, values: Array, weights: Array) -> _Terms:
        return _depthwise_terms(call, values, weights)


class OrderedFullyConnected(OrderedWeightedSum):
    def terms(self, call: Call, values: Array, weights: Array) -> _Terms:
        rows = values.reshape(*call.output.shape[:-1], weights.shape[1])
        for position in range(weights.shape[1]):
            yield (slice(None),), rows[..., position, None] * weights[:, position]


def _depthwise_terms(call: Call, values: Array, weights: Array) -> _Terms:
    multiplier = weights.shape[3] // values.shape[3]
    for row, column, written, read in convolution_window(call).overlaps():
        yield written, np.repeat(values[read], multiplier, 3) * weights[0, row, column]


def _output_channels(call: Call, axis: int, layout: tuple[str, ...]) -> int:
    """Checks the weights and the bias, where `axis` of the weights counts the output channels."""
    weights = call.inputs[1]
    weights.require_rank(len(layout), ", ".join(layout))
    if weights.size == 0:
        raise weights.invalid(f"has shape {list(weights.shape)}; it must not be empty")
    quantized_axis = weights.quantization.axis if weights.quantization else None
    if quantized_axis not in (None, axis, axis - len(layout)):
        raise weights.invalid(
            f"has its scales on axis {quantized_axis}; the output channels are axis {axis}"
        )
    channels = weights.shape[axis]
    if len(call.inputs) > 2 and call.inputs[2].size != channels:
        bias = call.inputs[2]
        raise bias.invalid(f"has {bias.size} values for {channels} output channels")
    return channels


def _convolution_shape(call: Call) -> Shape:
    channels = _output_channels(call, 0, ("output channels", "height", "width", "input channels"))
    window = convolution_window(call)
    depth, filter_depth = call.input.shape[3], call.inputs[1].shape[3]
    if depth != filter_depth:
        if depth % filter_depth == 0 and channels % (depth // filter_depth) == 0:
            raise Unsupported(
                f"{call.input.label} has {depth} channels and {call.inputs[1].label} take "
                f"{filter_depth}: grouped convolution is not supported"
            )
        raise call.input.invalid(f"has {depth} channels, but the weights take {filter_depth}")
    return call.input.shape[0], window.rows.outputs, window.columns.outputs, channels


def _depthwise_shape(call: Call) -> Shape:
    channels = _output_channels(call, 3, ("1", "height", "width", "output channels"))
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
    channels = _output_channels(call, 0, ("output channels", "input channels"))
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
    return convolution_window(call).useful_taps * (per_tap + TAP_OVERHEAD)


_INPUTS = (
    Slot("input"),
    Slot("weights", allows_zero_scale=True),
    Slot("bias", ("int32", "int64", "float32"), optional=True, allows_zero_scale=True),
)

OPERATORS = (
    Operator(
        "Conv2D",
        _INPUTS,
        Slot("output", like_input=True),
        _convolution_shape,
        {Accumulate: Convolution, OrderedSum: OrderedConvolution},
        ConvolutionAttributes,
        keyed_inputs=2,
        work=_convolution_work,
    ),
    Operator(
        "DepthwiseConv2D",
        _INPUTS,
        Slot("output", like_input=True),
        _depthwise_shape,
        {Accumulate: DepthwiseConvolution, OrderedSum: OrderedDepthwiseConvolution},
        DepthwiseAttributes,
        keyed_inputs=2,
        work=_convolution_work,
    ),
    Operator(
        "FullyConnected",
        _INPUTS,
        Slot("output"),
        _fully_connected_shape,
        {Accumulate: FullyConnected, OrderedSum: OrderedFullyConnected},
        FullyConnectedAttributes,
        keyed_inputs=2,
        work=lambda call: call.output.size * call.inputs[1].shape[1],
    ),
)

_FILTERED = Example([IMAGE, FILTER, BIAS], int8(1), {"padding": "SAME", "activation": "RELU"})
EXAMPLES = {
    "Conv2D": _FILTERED,
    "DepthwiseConv2D": _FILTERED,
    "FullyConnected": Example([MATRIX, codes([[3, -1, 2]]), BIAS], int8(1)),
}
