"""The integers that a fixed-point kernel is called with, as TFLite Micro and CMSIS-NN name them."""

from typing import Any

import numpy as np

from bittrue.arithmetic.rescale import split_flushing
from bittrue.backend import Step
from bittrue.call import Call
from bittrue.errors import Error
from bittrue.ops.attributes import IntegerLimits, TakesIntegers
from bittrue.ops.products.transposed_convolution import input_first, transposed_window
from bittrue.ops.reduction.pooling import pool_window
from bittrue.ops.window import convolution_window
from bittrue.runtime.catalog import default_catalog

_CONVOLUTIONS = {
    "Conv2D": convolution_window,
    "DepthwiseConv2D": convolution_window,
    "TransposeConv": transposed_window,
}
_WINDOWS = {**_CONVOLUTIONS, "AveragePool2D": pool_window, "MaxPool2D": pool_window}
_WEIGHTED_SUMS = (*_CONVOLUTIONS, "FullyConnected", "BatchMatMul")


def integer_parameters(step: Step) -> dict[str, Any] | None:
    """None if the step's rule has no such form."""
    # Control flow is in no registry.
    if not isinstance(step.call.attributes, TakesIntegers):
        return None
    if (derive := getattr(default_catalog().registry[step.key].rule, "integers", None)) is None:
        return None
    call = input_first(step.call) if step.call.op == "TransposeConv" else step.call
    try:
        ratios, limits, others = derive(call)
        pairs = [split_flushing(each) for each in ratios]
        offsets = _offsets(call) if ratios else {}
    except Error:
        # Its integers are not quantized, or the scales have no fixed-point form.
        return None
    found: dict[str, Any] = {}
    for name, parts in zip(("multiplier", "shift"), zip(*pairs, strict=True), strict=False):
        values = np.concatenate([np.ravel(each) for each in parts])
        if call.op in _CONVOLUTIONS:
            values = np.broadcast_to(values, call.output.shape[-1:])
        found[name] = values.tolist()
    found |= {**others, **offsets}
    if isinstance(call.attributes, IntegerLimits):
        found["activation_min"], found["activation_max"] = limits
    return found | _geometry(step.call)


def _offsets(call: Call) -> dict[str, Any]:
    """What is added to each stored value: an input's zero point is negated, the output's not."""
    offsets: dict[str, Any] = {"input_offset": -call.input.zero_point}
    if call.op in _WEIGHTED_SUMS:
        offsets["weights_offset"] = -int(call.inputs[1].zero_points.flat[0])
    elif call.op in ("Add", "Sub", "Mul"):
        offsets["input_offset"] = [-each.zero_point for each in call.inputs]
    return offsets | {"output_offset": call.output.zero_point}


def _geometry(call: Call) -> dict[str, Any]:
    if call.op not in _WINDOWS:
        return {}
    window = _WINDOWS[call.op](call)
    axes = window.rows, window.columns
    geometry: dict[str, Any] = {
        "padding": [
            [int(x.before), int(max(x.span(x.outputs) - x.size - x.before, 0))] for x in axes
        ]
    }
    if call.op == "DepthwiseConv2D":
        geometry["depth_multiplier"] = int(call.output.shape[3] // call.input.shape[3])
    return geometry
