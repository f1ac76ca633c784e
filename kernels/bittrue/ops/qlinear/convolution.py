"""ONNX's quantized convolutions and pools, over one or two axes."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from bittrue.arithmetic.products.saturating_pairs import SaturatingPairs
from bittrue.arithmetic.qlinear import DecodedAverage
from bittrue.arithmetic.rules import BYTES, Accumulate, Reduce
from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput, Unsupported
from bittrue.ops.attributes import AnyCase, Attributes, Count, Positive
from bittrue.ops.examples import Example, plain
from bittrue.ops.operator import Slot
from bittrue.ops.products import convolution
from bittrue.ops.qlinear.adapter import (
    Adapter,
    Translation,
    adapted,
    coded,
    coded_slots,
    named,
    parameter_slots,
    viewed,
    zero_point_slot,
)
from bittrue.ops.qlinear.elementwise import INT8, UNARY, as_operands, parameters, result_slot
from bittrue.ops.reduction import pooling, reduce
from bittrue.sizes import at_least, maximum
from bittrue.tensor import Array, Shape, TensorSpec


class LayoutAttributes(Attributes):
    channels_last: bool = Field(False, description="x and y have their channels on the last axis")


class _Sliding(LayoutAttributes):
    auto_pad: Annotated[Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"], AnyCase] = "NOTSET"
    pads: tuple[Count, ...] = Field((), description="Before each axis, then after each")
    strides: tuple[Positive, ...] = ()


class QLinearConvAttributes(_Sliding):
    kernel_shape: tuple[Positive, ...] = Field((), description="Follows from the weights")
    dilations: tuple[Positive, ...] = ()
    group: Positive = 1


class QLinearAveragePoolAttributes(_Sliding):
    kernel_shape: tuple[Positive, ...]
    ceil_mode: bool = Field(False, description="Keep a last window that overhangs the image")
    count_include_pad: bool = Field(False, description="Padding counts in the divisor")


class _PoolingWithPadding(pooling.DecodedPooling):
    def _divisor(self, call: Call, cells: Array) -> Array:
        return np.asarray(math.prod(call.attributes.filter_size))


_AVERAGE = named(pooling.OPERATORS, "AveragePool2D")
_AVERAGE_WITH_PADDING = replace(_AVERAGE, kernels={DecodedAverage: _PoolingWithPadding})


def _spatial_rank(call: Call) -> int:
    shape = list(call.input.shape)
    if len(shape) < 3:
        raise call.input.invalid(f"has shape {shape}; it needs a batch, channels and one more axis")
    return len(shape) - 2


def _as_image(operand: Operand, channels_last: bool = False) -> Operand:
    """NHWC. One axis becomes the width."""
    moved = viewed(operand, lambda x: x if channels_last else np.moveaxis(x, 1, -1))
    return viewed(moved, lambda x: x[:, None] if x.ndim == 3 else x)


def _image(call: Call) -> Operand:
    if (rank := _spatial_rank(call)) > 2:
        raise Unsupported(f"{call.input.label} has {rank} spatial axes; one or two are supported")
    return _as_image(coded(call, "x"), call.attributes.channels_last)


def _in_own_layout(call: Call, translation: Translation) -> Translation:
    channels_last = call.attributes.channels_last
    translation = replace(translation, order=None if channels_last else (0, 3, 1, 2))
    if _spatial_rank(call) == 2:
        return translation
    height = 1 if channels_last else 2
    return replace(translation, reshape=lambda shape: shape[:height] + shape[height + 1 :])


def _listed(call: Call, name: str, default: int, per_axis: int = 1) -> Shape:
    rank = _spatial_rank(call)
    values: Shape = getattr(call.attributes, name, ()) or (default,) * (rank * per_axis)
    if len(values) != rank * per_axis:
        raise InvalidInput(
            f"attribute {name!r} has {len(values)} values; it must have {rank * per_axis}"
        )
    return values if rank == 2 else tuple(x for value in values for x in (default, value))


def _window(call: Call, image: Operand, taps: Shape) -> dict[str, Any]:
    """The neutral strides and padding."""
    strides, dilations = _listed(call, "strides", 1), _listed(call, "dilations", 1)
    pads, auto_pad, padding = _listed(call, "pads", 0, 2), call.attributes.auto_pad, []
    for axis, (size, stride) in enumerate(zip(image.shape[1:3], strides, strict=True)):
        reach = (taps[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis::2] if auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            total = maximum((size - 1) // stride * stride + reach - size, 0)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        elif getattr(call.attributes, "ceil_mode", False):
            overhang = -(before + size + after - reach) % stride
            # The added window must begin inside the image.
            after += overhang * at_least(reach - 1, after + overhang)
        padding.append((before, after))
    return {"strides": strides, "padding": tuple(padding)}


def _convolve(call: Call) -> Translation:
    image, weights, groups = _image(call), coded(call, "w", 0), call.attributes.group
    weights.require_rank(len(call.input.shape), "output channels, input channels, kernel")
    if call.attributes.kernel_shape not in ((), weights.shape[2:]):
        raise weights.invalid(
            f"has shape {list(weights.shape)}, but kernel_shape is "
            f"{list(call.attributes.kernel_shape)!r:.80}"
        )
    if weights.shape[1] * groups != image.shape[3]:
        raise image.invalid(
            f"has {image.shape[3]} channels, but the weights take {groups} groups of "
            f"{weights.shape[1]}"
        )
    filters = _as_image(weights)
    attributes = _window(call, image, filters.shape[1:3])
    attributes["dilations"] = _listed(call, "dilations", 1)
    inputs = [image, filters, *filter(None, [call.find("b")])]
    operator = named(convolution.OPERATORS, "Conv2D")
    return _in_own_layout(call, Translation(operator, inputs, coded(call, "y"), attributes))


class IntegerConvolution(Adapter):
    def __init__(self, call: Call, rule: Accumulate) -> None:
        super().__init__(_convolve, call, rule)


def _without_margins(call: Call, image: Operand, taps: Shape) -> Operand:
    """Where a pool's windows fall short of the image, SAME takes the spare cells off both ends."""
    auto_pad, kept = call.attributes.auto_pad, [slice(None)]
    for size, stride, reach in zip(
        image.shape[1:3], _listed(call, "strides", 1), taps, strict=True
    ):
        spare = (size - 1) % stride + 1 - reach if auto_pad.startswith("SAME") else 0
        kept.append(slice(maximum(spare - (auto_pad == "SAME_LOWER"), 0) // 2, None))
    return viewed(image, lambda x: x[tuple(kept)])


def _average(call: Call) -> Translation:
    taps = _listed(call, "kernel_shape", 1)
    image = _without_margins(call, _image(call), taps)
    attributes = _window(call, image, taps) | {"filter_size": taps}
    operator = _AVERAGE_WITH_PADDING if call.attributes.count_include_pad else _AVERAGE
    return _in_own_layout(call, Translation(operator, [image], coded(call, "y"), attributes))


def _global_average(call: Call) -> Translation:
    axes = np.arange(_spatial_rank(call)) + (1 if call.attributes.channels_last else 2)
    inputs = [coded(call, "x"), Operand("axes", axes.dtype, axes.shape, data=axes)]
    operator = named(reduce.OPERATORS, "Mean")
    return Translation(operator, inputs, coded(call, "y"), {"keep_dims": True})


OPERATORS = (
    adapted(
        "QLinearConv",
        (
            *coded_slots("x"),
            *coded_slots("w"),
            *parameter_slots("y"),
            Slot("b", ("int32",), optional=True),
        ),
        result_slot("y"),
        _convolve,
        Accumulate,
        QLinearConvAttributes,
    ),
    replace(
        adapted(
            "ConvInteger",
            (Slot("x", BYTES), Slot("w", BYTES), zero_point_slot("x"), zero_point_slot("w")),
            Slot("y", ("int32",)),
            _convolve,
            Accumulate,
            QLinearConvAttributes,
        ),
        kernels={Accumulate: IntegerConvolution, SaturatingPairs: partial(Adapter, _convolve)},
    ),
    adapted("QLinearAveragePool", *UNARY, _average, DecodedAverage, QLinearAveragePoolAttributes),
    adapted("QLinearGlobalAveragePool", *UNARY, _global_average, Reduce, LayoutAttributes),
)

_IMAGE = plain(np.arange(-3, 6).reshape(1, 1, 3, 3), "int8")
_FILTER = plain(np.reshape([1, 2, 3, -1], (1, 1, 2, 2)), "int8")
_POOLED = [*as_operands(_IMAGE), *parameters(0.25)]

EXAMPLES = {
    "QLinearConv": Example(
        [*as_operands(_IMAGE), *as_operands(_FILTER), *parameters(1), plain([3])],
        INT8,
        {"pads": [0, 0, 1, 1]},
    ),
    "ConvInteger": Example([_IMAGE, _FILTER, plain(1, "int8")], TensorSpec("int32")),
    "QLinearAveragePool": Example(_POOLED, INT8, {"kernel_shape": [2, 2]}),
    "QLinearGlobalAveragePool": Example(_POOLED, INT8),
}
