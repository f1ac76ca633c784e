"""Convolutions and matrix products."""

import tflite

from bittrue.formats.tflite.schema import ACTIVATION, CONVOLUTION, PADDING, WINDOW, Builtin, Option

# The field's default, which is the code of float32, means that it is not set.
_BIAS_TYPE = Option(
    "quantized_bias_type",
    ("QuantizedBiasType",),
    {0: "AUTO", tflite.TensorType.INT32: "INT32", tflite.TensorType.INT64: "INT64"},
)
_ASYMMETRIC = Option("asymmetric_quantize_inputs", ("AsymmetricQuantizeInputs",))
_VOLUME = (
    ACTIVATION,
    PADDING,
    Option("strides", ("StrideD", "StrideH", "StrideW")),
    Option("dilations", ("DilationDFactor", "DilationHFactor", "DilationWFactor")),
)

BUILTINS = (
    Builtin(
        "BATCH_MATMUL",
        "BatchMatMul",
        "BatchMatMulOptions",
        (Option("adj_x", ("AdjX",)), Option("adj_y", ("AdjY",)), _ASYMMETRIC),
    ),
    Builtin("CONV_2D", "Conv2D", "Conv2DOptions", (*CONVOLUTION, _BIAS_TYPE)),
    Builtin("CONV_3D", "Conv3D", "Conv3DOptions", _VOLUME),
    Builtin(
        "FULLY_CONNECTED",
        "FullyConnected",
        "FullyConnectedOptions",
        (ACTIVATION, Option("keep_num_dims", ("KeepNumDims",)), _ASYMMETRIC, _BIAS_TYPE),
    ),
    Builtin("TRANSPOSE_CONV", "TransposeConv", "TransposeConvOptions", (*WINDOW, _BIAS_TYPE)),
)
