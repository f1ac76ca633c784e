"""Seeded cases for reductions, ranking, pooling, resizing, normalizations and detection."""

import math

import numpy as np

from bittrue import Quantization, Tensor, TensorSpec
from support.case import Case, indexes
from support.cases.random_cases import ACTIVATIONS, CHANNELS, Draw

_QUANTIZED = ("int8", "uint8", "int16")
_PLAIN = ("float32", "int32", "int64")

# The input types that each maker takes.
DATATYPES = {
    **dict.fromkeys(("Mean", "Sum", "ReduceMax", "ReduceMin", "TopKV2"), (*_QUANTIZED, *_PLAIN)),
    "ReduceProd": ("int8", "int16", *_PLAIN),
    **dict.fromkeys(("ReduceAny", "ReduceAll"), ("bool",)),
    "Cumsum": _PLAIN,
    **dict.fromkeys(("ArgMax", "ArgMin"), ("int8", "uint8", "int32", "float32", "bool")),
    **dict.fromkeys(
        ("ResizeBilinear", "ResizeNearestNeighbor", "Softmax"), (*_QUANTIZED, "float32")
    ),
    **dict.fromkeys(("AveragePool2D", "MaxPool2D"), ("int16", "float32")),
    **dict.fromkeys(("LogSoftmax", "L2Normalization"), ("int8", "uint8", "float32")),
    **dict.fromkeys(("L2Pool2D", "LocalResponseNormalization"), ("float32",)),
    "DetectionPostProcess": ("uint8", "float32"),
}


def _quantization(draw, scale):
    """`scale` is that of a byte; int16 covers the same range more finely."""
    if draw.dtype.name not in _QUANTIZED:
        return None
    if draw.dtype == np.int16:
        return Quantization(draw.scale(scale / 256), 0)
    return Quantization(draw.scale(scale), draw.middle + draw.between(-20, 20))


def _values(draw, shape, scale=0.05, few=False):
    """With `few`, they take so few values that many are equal."""
    if draw.dtype == bool:
        return Tensor(draw.rng.random(shape) < draw.pick((0.1, 0.5, 0.9)))
    if draw.dtype.kind == "f":
        values = draw.rng.normal(0, 50 * scale, shape).astype(np.float32)
    else:
        limits = np.iinfo(draw.dtype)
        values = draw.rng.integers(limits.min, limits.max, shape, draw.dtype, endpoint=True)
    if few:
        values = draw.rng.choice(values.reshape(-1)[:5], shape)
    return Tensor(values, _quantization(draw, scale))


def _like(values):
    return TensorSpec(values.data.dtype, values.quantization)


def _reduction(draw):
    shape = draw.shape()
    if draw.op == "ReduceProd":
        shape = (*shape[:-1], draw.between(1, 4))
    rank = len(shape)
    axes = draw.rng.integers(-rank, rank, draw.between(1, max(rank - 1, 2)))
    count = math.prod(shape[axis] for axis in set(axes % rank))
    values = _values(draw, shape, 0.02)
    scale = {"Mean": 0.03 / count**0.5, "Sum": 0.03 * count**0.5, "ReduceProd": 0.02}.get(draw.op)
    output = TensorSpec(draw.dtype, _quantization(draw, scale)) if scale else _like(values)
    return Case(draw.op, [values, indexes(axes)], output, {"keep_dims": draw.pick((False, True))})


def _axis(draw, values):
    axis = draw.between(-values.data.ndim, values.data.ndim - 1)
    return draw.pick((axis, [axis]))


def _cumsum(draw):
    values = _values(draw, draw.shape())
    attributes = {name: draw.pick((False, True)) for name in ("exclusive", "reverse")}
    varying = draw.pick(((0,), (0, 1)))
    return Case(
        "Cumsum", [values, indexes(_axis(draw, values))], _like(values), attributes, varying
    )


def _arg_extreme(draw):
    values = _values(draw, draw.shape(), few=draw.ties)
    axis = Tensor(np.array(_axis(draw, values), draw.pick(("int32", "int64"))))
    index_type = draw.pick(("int32", "int64"))
    return Case(draw.op, [values, axis], TensorSpec(index_type), {"output_type": index_type})


def _top(draw):
    values = _values(draw, draw.shape(), few=draw.ties)
    k = Tensor(np.array(draw.between(1, values.data.shape[-1]), draw.pick(("int16", "int32"))))
    return Case("TopKV2", [values, k], [_like(values), TensorSpec(draw.pick(("int16", "int32")))])


def _resize(draw):
    sides = [draw.between(1, 12), draw.between(1, 12)]
    image = _values(draw, (draw.between(1, 2), *sides, draw.pick(CHANNELS[:9])))
    # Doubling puts many results exactly between two codes.
    size = [2 * side - draw.between(0, 1) if draw.ties else draw.between(1, 30) for side in sides]
    modes = [(False, False), (True, False), (False, True)]
    if draw.op == "ResizeNearestNeighbor":
        modes.append((True, True))
    attributes = dict(zip(("align_corners", "half_pixel_centers"), draw.pick(modes), strict=True))
    return Case(draw.op, [image, indexes(size)], _like(image), attributes)


def _pool(draw):
    taps = draw.between(1, 4), draw.between(1, 4)
    shape, attributes = draw.window(taps, depth=draw.pick(CHANNELS))
    image = _values(draw, shape)
    attributes |= {"filter_size": taps, "activation": draw.pick(ACTIVATIONS)}
    return Case(draw.op, [image], _like(image), attributes)


def _softmax(draw):
    """Bytes give int16 here."""
    logits = _values(draw, draw.shape(), draw.pick((0.005, 0.02, 0.1)))
    output = TensorSpec("int16", Quantization(1 / 65536, -32768))
    if draw.dtype == np.int16:
        output = TensorSpec("int16", Quantization(1 / 32768, 0))
    attributes = {"beta": draw.pick((1.0, 1.0, 0.5, 1.7))}
    return Case("Softmax", [logits], output if logits.quantization else _like(logits), attributes)


def _normalization(draw):
    values = _values(draw, draw.shape(), draw.pick((0.005, 0.03, 0.1, 0.3)))
    scale, zero_point = (1 / 16, 127) if draw.op == "LogSoftmax" else (1 / 128, 0)
    quantization = values.quantization and Quantization(scale, draw.middle + zero_point)
    return Case(draw.op, [values], TensorSpec(draw.dtype, quantization))


def _local_response(draw):
    image = _values(draw, draw.shape(4))
    attributes = {
        "radius": draw.pick((0, 1, 2, 5, 100)),
        "bias": draw.pick((1.0, 2.0, 0.3)),
        "alpha": draw.pick((1.0, 1e-4, 0.2)),
        "beta": draw.pick((0.5, 0.75, 1.0)),
    }
    return Case(draw.op, [image], _like(image), attributes)


def _detection(draw):
    boxes, classes = draw.between(1, 60), draw.between(1, 20)

    def unit_interval(shape, dtype, levels=256):
        codes = draw.rng.integers(0, levels, shape)
        if dtype == np.uint8:
            return Tensor(codes.astype(np.uint8), Quantization(draw.scale(1 / levels), 0))
        return Tensor((codes / levels).astype(np.float32))

    encodings = _values(draw, (1, boxes, draw.pick((4, 4, 6))), 0.03)
    score_type = np.dtype(draw.pick((draw.dtype, draw.dtype, "uint8", "float32")))
    shape = 1, boxes, classes + draw.between(0, 1)
    scores = unit_interval(shape, score_type, 8 if draw.ties else 256)
    attributes = {
        "max_detections": draw.pick((1, 5, 20, 70)),
        "max_classes_per_detection": draw.pick((1, 1, 2, 3, 6, 25)),
        "detections_per_class": draw.pick((1, 3, 100)),
        "use_regular_nms": draw.pick((False, True)),
        "nms_score_threshold": draw.pick((0.0, 0.5, 0.8)),
        "nms_iou_threshold": draw.pick((0.1, 0.3, 0.6, 1.0)),
        "num_classes": classes,
        "y_scale": 10.0,
        "x_scale": 9.3,
        "h_scale": 5.0,
        "w_scale": 4.1,
    }
    inputs = [encodings, scores, unit_interval((boxes, 4), draw.dtype)]
    return Case(draw.op, inputs, [TensorSpec("float32")] * 4, attributes, varying=(0, 1))


_BY_OPERATOR = {
    "Cumsum": _cumsum,
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    "TopKV2": _top,
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), _resize),
    **dict.fromkeys(("AveragePool2D", "MaxPool2D", "L2Pool2D"), _pool),
    "Softmax": _softmax,
    **dict.fromkeys(("LogSoftmax", "L2Normalization"), _normalization),
    "LocalResponseNormalization": _local_response,
    "DetectionPostProcess": _detection,
}


def _maker(op):
    return lambda seed, dtype: _BY_OPERATOR.get(op, _reduction)(Draw(op, seed, dtype))


MAKERS = {op: _maker(op) for op in DATATYPES}
