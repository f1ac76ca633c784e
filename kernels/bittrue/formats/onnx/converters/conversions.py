"""QuantizeLinear and DequantizeLinear."""

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.quantized import neutral_if_possible, scales_at
from bittrue.formats.onnx.converters.shapes import unsqueezed
from bittrue.formats.onnx.halves import narrowed
from bittrue.formats.onnx.narrow import NARROW
from bittrue.formats.onnx.source import SourceNode, datatype
from bittrue.formats.onnx.values import Value
from bittrue.tensor import DType, Quantization


def _quantized_type(node: SourceNode, inputs: Inputs) -> DType:
    stated, zero_point = node.integer("output_dtype", 0), inputs.get(2)
    if stated in NARROW:
        dtype = NARROW[stated].holder
    else:
        dtype = (
            zero_point.dtype if zero_point and not stated else datatype(stated or 2, "its output")
        )
    if zero_point and zero_point.dtype != dtype:
        raise InvalidInput(
            f"attribute 'output_dtype' is {dtype}, but the zero point is {zero_point.dtype}"
        )
    return dtype


def _float_type(node: SourceNode, attribute: str, scale: Value) -> DType:
    stated = node.integer(attribute, 0)
    dtype = datatype(stated, f"attribute {attribute!r}") if stated else scale.dtype
    if dtype not in (np.float16, np.float32):
        raise Unsupported(f"it computes in {dtype}; only float16 and float32 are supported")
    return dtype


def _quantize_linear(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """Values of 2 or 4 bits are held in bytes."""
    result = _quantize_unclamped(builder, node, inputs)
    if not (narrow := NARROW.get(node.integer("output_dtype", 0))):
        return result
    values = builder.cast(builder.quantized(result, None), np.int32)
    values = builder.elementwise("Maximum", values, narrow.lowest)
    return builder.cast(builder.elementwise("Minimum", values, narrow.highest), narrow.holder)


def _quantize_unclamped(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """From opset 23, the division is in the type that `precision` names, or else in the scale's."""
    precision = _float_type(node, "precision", inputs[1])
    if node.opset < 23 and "precision" not in node.attributes:
        precision = np.dtype(np.float32)

    def rounded(value: Value) -> Value:
        return builder.cast(builder.cast(value, precision), np.float32)

    value, scale = rounded(inputs[0]), rounded(inputs[1])
    if precision == np.float32 and _is_plain(node, scale):
        return _plain_quantize(builder, node, Inputs([value, scale, inputs.get(2)]))
    dtype = _quantized_type(node, inputs)
    steps = rounded(builder.elementwise("Div", value, _spread(builder, node, value, scale)))
    steps = builder.elementwise("Round", steps)
    if zero_point := inputs.get(2):
        offset = _spread(builder, node, value, builder.cast(zero_point, np.float32))
        steps = builder.elementwise("Add", steps, offset)
    return builder.emit("QuantizeLinear", steps, np.float32(1), dtype=dtype)


def _dequantize_linear(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """The product is in float32, whatever the types of the scale and the result."""
    dtype, scale = _float_type(node, "output_dtype", inputs[1]), builder.cast(inputs[1], np.float32)
    # Elementwise nodes take one scale that comes at run time, and they are native.
    if _is_plain(node, scale) and (scale.is_constant or scale.rank > 0):
        real = _plain_dequantize(builder, node, Inputs([inputs[0], scale, inputs.get(2)]))
    else:
        real = _scaled_steps(builder, node, inputs, scale)
    if dtype == np.float32:
        return real
    is_alone = node.feeds_only_float32 and not inputs[0].is_constant
    return narrowed(builder, real, remembers=is_alone and inputs[1].dtype == dtype)


def _scaled_steps(builder: Builder, node: SourceNode, inputs: Inputs, scale: Value) -> Value:
    steps = builder.cast(inputs[0], np.int32)
    if zero_point := inputs.get(2):
        offset = _spread(builder, node, steps, builder.cast(zero_point, np.int32))
        steps = builder.elementwise("Sub", steps, offset)
    steps = builder.cast(steps, np.float32)
    return builder.elementwise("Mul", steps, _spread(builder, node, steps, scale))


def _is_plain(node: SourceNode, scale: Value) -> bool:
    """The neutral operators take no blocks and no negative scales."""
    is_negative = scale.is_constant and (scale.constant < 0).any()
    return not node.integer("block_size", 0) and not is_negative


def _spread(builder: Builder, node: SourceNode, value: Value, parameter: Value) -> Value:
    """A scale or zero point per tensor, axis or block, in a shape that broadcasts to the value."""
    block = node.integer("block_size", 0)
    if not block and parameter.shape in ((), (1,)):
        return builder.emit("Reshape", parameter, builder.integers([]))
    axis = value.axis(node.integer("axis", 1))
    wanted = (
        [-(-n // block) if x == axis else n for x, n in enumerate(value.shape)]
        if block
        else [value.shape[axis]]
    )
    if block < 0 or list(parameter.shape) != wanted:
        raise InvalidInput(
            f"{parameter.stored.label!r:.200} has shape {list(parameter.shape)}, not {wanted}"
        )
    if not block:
        return unsqueezed(builder, parameter, range(1, value.rank - axis))
    positions = builder.emit("Range", np.int64(0), builder.sizes(value, axis), np.int64(1))
    return builder.emit(
        "Gather", parameter, builder.elementwise("FloorDiv", positions, block), axis=axis
    )


def _scales_as_stored(node: SourceNode, inputs: Inputs) -> Quantization:
    has_axis = inputs[1].constant.size > 1
    return scales_at(inputs, 1, inputs[0].place(node.integer("axis", 1)) if has_axis else None)


def _quantize(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, dtype, scales = inputs[0], _quantized_type(node, inputs), _scales_as_stored(node, inputs)
    if value.dtype != np.float32 or dtype == np.uint16:
        raise Unsupported("the neutral operator does not take these datatypes")
    result = builder.emit("Quantize", value.as_stored, dtype=dtype, quantization=scales)
    # Scales along an axis would not survive a later move.
    result = result if scales.axis is None else builder.quantized(result, None)
    return result.standing_for(value.order)


def _dequantize(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    quantized = builder.quantized(inputs[0].as_stored, _scales_as_stored(node, inputs))
    return builder.emit("Dequantize", quantized, dtype=np.float32).standing_for(inputs[0].order)


_plain_quantize = neutral_if_possible(_quantize, _quantized_type)
_plain_dequantize = neutral_if_possible(_dequantize, lambda _node, x: x[1].dtype)

CONVERTERS: Converters = {
    f"{domain}{op}": converter
    for op, converter in {
        "QuantizeLinear": _quantize_linear,
        "DequantizeLinear": _dequantize_linear,
    }.items()
    for domain in ("", "com.microsoft.")
}
