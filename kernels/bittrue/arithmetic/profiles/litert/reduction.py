"""Operators that combine many elements: reductions, pooling, resizing and normalizations."""

from bittrue.arithmetic import fixed_point, rows
from bittrue.arithmetic.reduction import normalization, reduce, resize, softmax
from bittrue.arithmetic.reduction.detection import Detect
from bittrue.arithmetic.reduction.float32_sums import Float32Reduction
from bittrue.arithmetic.reduction.log_softmax import FLOAT32_LOG_SOFTMAX, fixed_point_log_softmax
from bittrue.arithmetic.reduction.soft_suppression import SoftSuppress
from bittrue.arithmetic.rescale import double_rounded
from bittrue.arithmetic.rows import RowFunction, Rowwise
from bittrue.arithmetic.rules import BYTES, Reduce, Table, unary

_FLOAT32, _INT16 = ("float32", "float32"), ("int16", "int16")
_INTEGERS = ("int32", "int64")
_PLAIN = ("float32", *_INTEGERS)
# The runtime calls the C library's expf, logf or powf, whose last bit varies between systems.
_LIBRARY_TOLERANCE = 2.0**-22


def _always(function: RowFunction, tolerance: float = 0.0) -> Rowwise:
    return Rowwise(lambda _call: function, tolerance=tolerance)


RULES: Table = {
    "Mean": {
        _INT16: Reduce(reduce.symmetric_mean),
        _FLOAT32: Float32Reduction(in_lanes=False, divides=True),
        **unary(_always(rows.ordered_mean), _INTEGERS),
    },
    "Sum": {
        **unary(Reduce(reduce.rescaled_sum), (*BYTES, "int16")),
        _FLOAT32: Float32Reduction(in_lanes=False, divides=False),
        **unary(rows.IntegerSum(lambda _call: rows.ordered_sum), _INTEGERS),
    },
    "ReduceProd": {
        **unary(Rowwise(reduce.quantized_product), ("int8", "int16")),
        **unary(_always(rows.ordered_product), _PLAIN),
    },
    "Cumsum": unary(_always(rows.running_sum), _PLAIN),
    "AveragePool2D": {
        _INT16: fixed_point.AVERAGE_POOL,
        _FLOAT32: reduce.FLOAT32_AVERAGE,
    },
    "MaxPool2D": {_INT16: fixed_point.MAX_POOL, _FLOAT32: reduce.FLOAT32_MAX},
    "L2Pool2D": {_FLOAT32: reduce.ROOT_MEAN_SQUARE},
    "ResizeBilinear": {
        **unary(resize.REQUANTIZE_IN_FIXED_POINT, ("int8", "int16")),
        ("uint8", "uint8"): resize.REQUANTIZE_IN_FLOAT32,
        _FLOAT32: resize.IN_FLOAT32,
    },
    "Softmax": {
        **{(of, "int16"): softmax.FIXED_POINT_SOFTMAX for of in BYTES},
        _INT16: softmax.int16_softmax(double_rounded),
        _FLOAT32: rows.SummedRows(softmax.softmax_of_floats, tolerance=_LIBRARY_TOLERANCE),
    },
    "LogSoftmax": {
        **unary(Rowwise(fixed_point_log_softmax)),
        _FLOAT32: rows.SummedRows(lambda _call: FLOAT32_LOG_SOFTMAX, tolerance=_LIBRARY_TOLERANCE),
    },
    "L2Normalization": {
        **unary(Rowwise(normalization.fixed_point_unit_length)),
        _FLOAT32: rows.SummedRows(lambda _call: normalization.FLOAT32_UNIT_LENGTH),
    },
    "LocalResponseNormalization": {
        _FLOAT32: Rowwise(normalization.local_response, tolerance=_LIBRARY_TOLERANCE)
    },
    **{f"NonMaxSuppressionV{n}": {("float32", "int32"): SoftSuppress()} for n in (4, 5)},
    "DetectionPostProcess": {
        (boxes, scores, "float32"): Detect()
        for boxes in ("uint8", "float32")
        for scores in ("uint8", "float32")
    },
}
