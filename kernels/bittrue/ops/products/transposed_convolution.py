"""TransposeConv: each input pixel adds a weighted window to the output."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from bittrue.arithmetic.products.float_sum import FloatSum, activated
from bittrue.arithmetic.products.hybrid import HybridSum
from bittrue.arithmetic.rules import Accumulate
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.ops.attributes import Positive
from bittrue.ops.examples import BIAS, FILTER, IMAGE, Example, int8, plain
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.products.float_sum import (
    FloatWeightedSum,
    Terms,
    overhead_of_terms,
    windowed_terms,
)
from bittrue.ops.products.ordered_sum import check_ordered_work
from bittrue.ops.products.weighted_sum import (
    BIAS_SLOT,
    WEIGHTS,
    BiasTyped,
    WeightedSum,
    check_bias,
    output_channels,
    weight_zero_point,
)
from bittrue.ops.window import TAP_OVERHEAD, Window, WindowAttributes
from bittrue.registry import Task
from bittrue.tensor import Array, Shape

_INPUT_POSITION = 2


class TransposedAttributes(BiasTyped, WindowAttributes):
    stored_shape: tuple[Positive, Positive, Positive, Positive] | None = Field(
        None, description="The model file's output shape, where output_shape is a model input"
    )


def input_first(call: Call) -> Call:
    """The call with the operands of other weighted sums: input, weights and bias."""
    _, weights, image, *bias = call.inputs
    return replace(call, inputs=(image, weights, *bias))


def transposed_window(call: Call) -> Window:
    """That of the convolution which leads from the output back to the input."""
    return Window.over(call.output, call.attributes, call.inputs[1].shape[1:3])


def _check_output_shape(call: Call, takes_stored_shape: bool) -> None:
    if call.attributes.stored_shape and call.inputs[0].data is None and not takes_stored_shape:
        raise Unsupported(
            f"{call.inputs[0].label} must follow from constants and shapes, not from values"
        )


def _scatter(call: Call, values: Array, weights: Array) -> Array:
    acc = np.zeros(call.output.shape, np.float64)
    for row, column, read, written in transposed_window(call).overlaps():
        acc[written] += np.tensordot(values[read], weights[:, row, column], (3, 1))
    return acc


class TransposedConvolution(WeightedSum):
    input_position = _INPUT_POSITION

    def __init__(self, call: Call, rule: Accumulate) -> None:
        _check_output_shape(call, rule.takes_stored_shape)
        super().__init__(input_first(call), rule)
        self._rule = rule

    def resize(self, call: Call) -> Task:
        kernel = TransposedConvolution(call, self._rule) if self.requantize.follows_shape else self
        return WeightedSum.resize(kernel, call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        _, weights, image, *bias = inputs
        return super().compute(input_first(call), image, weights, *bias)

    def sum_products(self, call: Call, values: Array, weights: Array) -> Array:
        return _scatter(call, values, weights)


class _HybridTransposed(ReferenceKernel):
    """Each product is scaled on its own, and added in the order of the input's elements."""

    def __init__(self, call: Call, rule: HybridSum) -> None:
        _check_output_shape(call, takes_stored_shape=False)
        check_bias(call := input_first(call), "float32")
        weight_zero_point(call, may_have_one=False)
        self._steps, self._weight_scales = rule.derive(call), call.inputs[1].scales.reshape(-1)

    def resize(self, call: Call) -> Task:
        check_ordered_work(call, _products_per_tap(call))
        return super().resize(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        _, weights, image, *bias = inputs
        quantized, scales, zero_points = self._steps.quantize(image.reshape(len(image), -1))
        values = (quantized - zero_points).astype(np.float32).reshape(image.shape)
        acc = np.zeros(call.output.shape, np.float32)
        for row, column, read, written in reversed(list(transposed_window(call).overlaps())):
            for channel in range(image.shape[3]):
                products = values[read][..., channel, None] * weights[:, row, column, channel]
                acc[written] += self._steps.to_float32(
                    products, scales[:, None, None], self._weight_scales
                )
        return activated(call, acc + bias[0].reshape(-1) if bias else acc)


class FloatTransposed(FloatWeightedSum):
    input_position = _INPUT_POSITION

    def __init__(self, call: Call, rule: FloatSum) -> None:
        _check_output_shape(call, takes_stored_shape=False)
        super().__init__(input_first(call), rule)

    def compute(self, call: Call, *inputs: Array) -> Array:
        _, weights, image, *bias = inputs
        return super().compute(input_first(call), image, weights, *bias)

    def terms(self, call: Call, values: Array, weights: Array) -> Terms:
        filters = weights.transpose(1, 2, 3, 0)[:, :, :, None]
        return windowed_terms(call, transposed_window(call), values, filters, is_transposed=True)


def _shape(call: Call) -> Shape:
    wanted, weights, image = call.inputs[:3]
    layout = ("output channels", "height", "width", "input channels")
    channels = output_channels(input_first(call), 0, layout)
    image.require_rank(4, "batch, height, width, channels")
    if image.shape[3] != weights.shape[3]:
        raise image.invalid(
            f"has {image.shape[3]} channels, but the weights take {weights.shape[3]}"
        )
    if wanted.shape != (4,):
        raise wanted.invalid(f"has shape {list(wanted.shape)}; it must hold 4 sizes")
    stored = call.attributes.stored_shape if wanted.data is None else None
    shape = stored or tuple(wanted.constant.tolist())
    if (shape[0], shape[3]) != (image.shape[0], channels) or any(size < 1 for size in shape[1:]):
        raise wanted.invalid(
            f"is {list(shape)}; it must be [{image.shape[0]}, a height, a width, {channels}]"
        )
    window = transposed_window(call.with_output_shapes([shape]))
    if (needed := (window.rows.outputs, window.columns.outputs)) != image.shape[1:3]:
        raise wanted.invalid(
            f"is {list(shape)}, which takes an input of height and width {list(needed)}, "
            f"not {list(image.shape[1:3])}"
        )
    return shape


def _products_per_tap(call: Call) -> int:
    """For one input channel."""
    weights, image = call.inputs[1:3]
    return image.size // image.shape[3] * weights.shape[0]


def _work(call: Call) -> int:
    per_tap = _products_per_tap(call) * max(call.inputs[1].shape[3], 16)
    fixed = call.output.size + overhead_of_terms(call)
    return fixed + transposed_window(call).useful_taps * (per_tap + TAP_OVERHEAD)


OPERATORS = (
    Operator(
        "TransposeConv",
        (Slot("output_shape", ("int32",)), WEIGHTS, Slot("input"), BIAS_SLOT),
        Slot("output", like_input=True),
        _shape,
        {
            Accumulate: TransposedConvolution,
            FloatSum: FloatTransposed,
            HybridSum: _HybridTransposed,
        },
        TransposedAttributes,
        keyed_inputs=3,
        work=_work,
        main_input=_INPUT_POSITION,
    ),
)

EXAMPLES = {
    "TransposeConv": Example(
        [plain([1, 6, 6, 1]), FILTER, IMAGE, BIAS], int8(1), {"strides": (2, 2)}
    )
}
