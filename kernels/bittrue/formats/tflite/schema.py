"""How TFLite's types, operators and options map to ours. The reader and the writer share it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import tflite

from bittrue.tensor import DType

FILE_IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3


def names_of(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


TYPE_NAMES = names_of(tflite.TensorType)
BUILTIN_NAMES = names_of(tflite.BuiltinOperator)

DTYPES: dict[int, DType] = {
    code: np.dtype(name.lower())
    for code, name in TYPE_NAMES.items()
    if name == "BOOL" or (name.startswith(("INT", "UINT", "FLOAT")) and not name.endswith("T4"))
}


@dataclass(frozen=True)
class Option:
    """An attribute and the fields that hold it: one, or a height and a width."""

    attribute: str
    fields: tuple[str, ...]
    # The attribute's value for each code of an enumerated field.
    names: Mapping[int, str] | None = None
    is_vector: bool = False


@dataclass(frozen=True)
class Builtin:
    name: str
    op: str
    table: str | None = None
    options: tuple[Option, ...] = ()


_ACTIVATION = Option(
    "activation",
    ("FusedActivationFunction",),
    {
        tflite.ActivationFunctionType.NONE: "NONE",
        tflite.ActivationFunctionType.RELU: "RELU",
        tflite.ActivationFunctionType.RELU_N1_TO_1: "RELU1",
        tflite.ActivationFunctionType.RELU6: "RELU6",
    },
)
_WINDOW = (
    _ACTIVATION,
    Option("padding", ("Padding",), names_of(tflite.Padding)),
    Option("strides", ("StrideH", "StrideW")),
)
_CONVOLUTION = (*_WINDOW, Option("dilations", ("DilationHFactor", "DilationWFactor")))
_POOL = (*_WINDOW, Option("filter_size", ("FilterHeight", "FilterWidth")))

BUILTINS = (
    Builtin("ADD", "Add", "AddOptions", (_ACTIVATION,)),
    Builtin("AVERAGE_POOL_2D", "AveragePool2D", "Pool2DOptions", _POOL),
    Builtin("CONCATENATION", "Concatenation", "ConcatenationOptions", (Option("axis", ("Axis",)),)),
    Builtin("CONV_2D", "Conv2D", "Conv2DOptions", _CONVOLUTION),
    # LiteRT takes the depth multiplier from the shapes, and files hold wrong ones.
    Builtin("DEPTHWISE_CONV_2D", "DepthwiseConv2D", "DepthwiseConv2DOptions", _CONVOLUTION),
    Builtin("DEQUANTIZE", "Dequantize"),
    Builtin(
        "FULLY_CONNECTED",
        "FullyConnected",
        "FullyConnectedOptions",
        (_ACTIVATION, Option("keep_num_dims", ("KeepNumDims",))),
    ),
    Builtin("LOGISTIC", "Logistic"),
    Builtin("MAX_POOL_2D", "MaxPool2D", "Pool2DOptions", _POOL),
    Builtin("MEAN", "Mean", "ReducerOptions", (Option("keep_dims", ("KeepDims",)),)),
    Builtin("MUL", "Mul", "MulOptions", (_ACTIVATION,)),
    Builtin("PAD", "Pad"),
    Builtin("QUANTIZE", "Quantize"),
    Builtin(
        "RESHAPE",
        "Reshape",
        "ReshapeOptions",
        (Option("new_shape", ("NewShape",), is_vector=True),),
    ),
    Builtin("SOFTMAX", "Softmax", "SoftmaxOptions", (Option("beta", ("Beta",)),)),
    Builtin("SUB", "Sub", "SubOptions", (_ACTIVATION,)),
    Builtin("TANH", "Tanh"),
    Builtin("TRANSPOSE", "Transpose"),
)

# Options that no attribute expresses. A file may only leave them at their default, zero.
UNEXPRESSED_OPTIONS = {
    "ConcatenationOptions": ("FusedActivationFunction",),
    "FullyConnectedOptions": ("WeightsFormat",),
}
