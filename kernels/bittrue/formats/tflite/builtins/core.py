"""The operators that most networks are made of."""

from bittrue.formats.tflite.schema import ACTIVATION, CONVOLUTION, POOL, Builtin, Option

_SUM = (ACTIVATION, Option("pot_scale_int16", ("PotScaleInt16",)))

BUILTINS = (
    Builtin("ADD", "Add", "AddOptions", _SUM),
    Builtin("AVERAGE_POOL_2D", "AveragePool2D", "Pool2DOptions", POOL),
    Builtin(
        "CONCATENATION",
        "Concatenation",
        "ConcatenationOptions",
        (Option("axis", ("Axis",)),),
    ),
    # LiteRT takes the depth multiplier from the shapes, and files hold wrong ones.
    Builtin(
        "DEPTHWISE_CONV_2D",
        "DepthwiseConv2D",
        "DepthwiseConv2DOptions",
        CONVOLUTION,
        ignored=("DepthMultiplier",),
    ),
    Builtin("DEQUANTIZE", "Dequantize"),
    Builtin("LOGISTIC", "Logistic"),
    Builtin("MAX_POOL_2D", "MaxPool2D", "Pool2DOptions", POOL),
    Builtin("MEAN", "Mean", "ReducerOptions", (Option("keep_dims", ("KeepDims",)),)),
    Builtin("MUL", "Mul", "MulOptions", (ACTIVATION,)),
    Builtin("PAD", "Pad"),
    Builtin("QUANTIZE", "Quantize"),
    Builtin(
        "RESHAPE",
        "Reshape",
        "ReshapeOptions",
        (Option("new_shape", ("NewShape",), is_vector=True),),
    ),
    Builtin("SOFTMAX", "Softmax", "SoftmaxOptions", (Option("beta", ("Beta",)),)),
    Builtin("SUB", "Sub", "SubOptions", _SUM),
    Builtin("TANH", "Tanh"),
    Builtin("TRANSPOSE", "Transpose"),
)
