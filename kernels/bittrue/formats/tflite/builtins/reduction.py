"""Operators that combine many elements: reductions, pooling, resizing and normalizations."""

import tflite

from bittrue.formats.tflite.schema import POOL, Builtin, Option, named_options

_INDEX_TYPE = Option(
    "output_type",
    ("OutputType",),
    {tflite.TensorType.INT32: "int32", tflite.TensorType.INT64: "int64"},
)
_REDUCER = "ReducerOptions", named_options("keep_dims")
_RESIZE = named_options("align_corners", "half_pixel_centers")
_DETECTION = (
    *("max_detections", "max_classes_per_detection", "detections_per_class", "use_regular_nms"),
    *("nms_score_threshold", "nms_iou_threshold", "num_classes"),
    *("y_scale", "x_scale", "h_scale", "w_scale"),
)

BUILTINS = (
    Builtin("ARG_MAX", "ArgMax", "ArgMaxOptions", (_INDEX_TYPE,)),
    Builtin("ARG_MIN", "ArgMin", "ArgMinOptions", (_INDEX_TYPE,)),
    Builtin("CUMSUM", "Cumsum", "CumsumOptions", named_options("exclusive", "reverse")),
    Builtin("L2_NORMALIZATION", "L2Normalization", "L2NormOptions"),
    Builtin("L2_POOL_2D", "L2Pool2D", "Pool2DOptions", POOL),
    Builtin(
        "LOCAL_RESPONSE_NORMALIZATION",
        "LocalResponseNormalization",
        "LocalResponseNormalizationOptions",
        named_options("radius", "bias", "alpha", "beta"),
    ),
    Builtin("LOG_SOFTMAX", "LogSoftmax"),
    Builtin("NON_MAX_SUPPRESSION_V4", "NonMaxSuppressionV4"),
    Builtin("NON_MAX_SUPPRESSION_V5", "NonMaxSuppressionV5"),
    Builtin("REDUCE_ALL", "ReduceAll", *_REDUCER),
    Builtin("REDUCE_ANY", "ReduceAny", *_REDUCER),
    Builtin("REDUCE_MAX", "ReduceMax", *_REDUCER),
    Builtin("REDUCE_MIN", "ReduceMin", *_REDUCER),
    Builtin("REDUCE_PROD", "ReduceProd", *_REDUCER),
    Builtin("RESIZE_BILINEAR", "ResizeBilinear", "ResizeBilinearOptions", _RESIZE),
    Builtin(
        "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor", "ResizeNearestNeighborOptions", _RESIZE
    ),
    Builtin("SUM", "Sum", *_REDUCER),
    Builtin("TOPK_V2", "TopKV2"),
    Builtin(
        "TFLite_Detection_PostProcess",
        "DetectionPostProcess",
        options=tuple(Option(name, (name,)) for name in _DETECTION),
        custom=True,
    ),
)
