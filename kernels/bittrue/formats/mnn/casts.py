"""Conversions between float32 and int8, as the runtime inserts them or makes them in a kernel."""

import numpy as np

from bittrue.formats.mnn.operation import QuantInfo
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.values import Value


def quantized(
    builder: Builder,
    value: Value,
    info: QuantInfo,
    multiplier: Value | float | None = None,
    rounds_first: bool = False,
) -> Value:
    """The multiplier defaults to the reciprocal of the scale."""
    return builder.elementwise(
        "FloatToInt8",
        value,
        float(info.reciprocal) if multiplier is None else multiplier,
        dtype=np.int8,
        quantization=info.quantization,
        min=info.low,
        max=info.high,
        rounds_first=rounds_first,
    )


def dequantized(builder: Builder, value: Value) -> Value:
    return builder.elementwise("Dequantize", value, dtype=np.float32)


def centered(builder: Builder, value: Value) -> Value:
    """Quantized values less their zero point, as float32."""
    floats, quantization = builder.cast(value, np.float32), value.stored.quantization
    if quantization and (zero_point := quantization.zero_points[0]):
        return builder.elementwise("Sub", floats, zero_point)
    return floats


def decoded(builder: Builder, value: Value) -> Value:
    """As `dequantized`, but inside a kernel, where a profile for Int8ToFloat must not apply."""
    quantization = value.stored.quantization
    scale = quantization.scales[0] if quantization else 1
    return builder.elementwise("Mul", centered(builder, value), scale)
