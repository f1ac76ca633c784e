"""DetectionPostProcess with the fast suppression, and one class for each box that is kept."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bittrue.arithmetic.elementwise.lookup import every_value
from bittrue.arithmetic.reduction.detection import box_center, half_box_size, overlaps
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, Variable, Vec, concatenate, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.common.lanes import folded
from bittrue.native.kernels.reduction.reduce import fold_row
from bittrue.ops.reduction.detection import DetectionPostProcess, box_scales
from bittrue.tensor import Array

# The score of a box that is out of the running.
_DROPPED = np.float32(-np.inf)
# The first part has so few bits that its whole multiples are exact.
_LN2_PARTS = (float.fromhex("0x1.62e42fee00000p-1"), float.fromhex("0x1.a39ef35793c76p-33"))
_LARGEST_ARGUMENT = 700.0
# Several times what `_exponential`, a library's exponential and a product can be off together.
_DOUBT = 2.0**-48


def write_detection(b: Builder, isa: Isa, kernel: DetectionPostProcess, call: Call) -> None:
    options, (_, boxes, columns) = call.attributes, call.inputs[1].shape
    if options.use_regular_nms or min(options.max_classes_per_detection, options.num_classes) > 1:
        raise Unsupported("the native kernel has the fast suppression, with one class for a box")
    with np.errstate(over="ignore"):
        floor = np.float32(options.nms_score_threshold)
        anchors = kernel.decoders[2](call.inputs[2].constant)
    if not boxes or floor == _DROPPED or (anchors[:, 2:] < 0).any():
        raise Unsupported("the native kernel needs boxes, a threshold and anchors of proper sizes")
    to_score, lanes = kernel.decoders[1], isa.lanes
    scores, *sides = (b.scratch(np.float32, -(-boxes // lanes) * lanes) for _ in range(5))
    corners = _box_decoder(b, kernel.decoders[0], anchors, call)

    def classes(box: Position) -> Buffer:
        return b.input(1).window((box + 1) * columns - options.num_classes, options.num_classes)

    for each in (scores, *sides):
        each.store(each.size - lanes, b.full(_DROPPED if each is scores else 0, np.float32, lanes))
    for box in b.loop(boxes):
        score = traced(to_score, fold_row(b, isa, _larger, classes(box)))
        scores.store(box, traced(np.where, score >= floor, score, _DROPPED))
        for side, value in zip(sides, corners(box), strict=True):
            side.store(box, value)

    for output in b.outputs:
        b.fill(output, 0)
    kept_boxes, kept_labels, kept_scores, count = b.outputs
    for place in b.loop(min(options.max_detections, boxes)):
        score, position = _first_best(b, lanes, scores)
        for _ in b.when(score > _DROPPED):
            box, row = b.index(position, 0, boxes - 1), place * options.max_classes_per_detection
            kept = [side.load(box) for side in sides]
            kept_boxes.store(4 * row, concatenate(kept))
            count.store(0, b.as_vector(place + 1).astype(np.float32))
            # Backwards, so that the first of equal classes wins.
            for step in b.loop(options.num_classes):
                label = options.num_classes - 1 - step
                candidate = traced(to_score, classes(box).load(label))
                for _ in b.when(candidate == score):
                    kept_labels.store(row, b.as_vector(label).astype(np.float32))
                    kept_scores.store(row, candidate)
            scores.store(box, b.full(_DROPPED, np.float32))
            for at, _ in b.vectors(scores.size, lanes):
                others = [side.load(at, lanes) for side in sides]
                is_over = traced(overlaps, others, kept, options.nms_iou_threshold)
                scores.store(at, traced(np.where, is_over, _DROPPED, scores.load(at, lanes)))


def _larger(held: Any, value: Any) -> Any:
    """Passes over NaN."""
    if held.dtype.kind != "f":
        return np.maximum(held, value)
    return np.where((value > held) | np.isnan(held), value, held)


def _first_best(b: Builder, lanes: int, scores: Buffer) -> tuple[Vec, Vec]:
    best, found = (
        Variable(b.full(_DROPPED, np.float32, lanes)),
        Variable(b.full(0, np.int32, lanes)),
    )
    for at, _ in b.vectors(scores.size, lanes):
        values = scores.load(at, lanes)
        wins = values > best.value
        best.value = traced(np.where, wins, values, best.value)
        found.value = traced(np.where, wins, b.as_vector(at), found.value)
    score = folded(_larger, best.value)
    positions = found.value + b.constant(np.arange(lanes, dtype=np.int32)).load(0, lanes)
    contenders = traced(np.where, best.value == score, positions, scores.size)
    return score, traced(folded, np.minimum, contenders)


def _box_decoder(
    b: Builder, to_float32: Formula, anchors: Array, call: Call
) -> Callable[[Position], Sequence[Vec]]:
    """Gives a box's `ymin, xmin, ymax, xmax`. It works on both axes at once, in two lanes."""
    encodings, scales = b.input(), box_scales(call.attributes)
    anchor_values, divisors = b.constant(anchors), b.constant(scales)
    growths = []
    if encodings.dtype.itemsize == 1:
        with np.errstate(all="ignore"):
            floats = to_float32(every_value(encodings.dtype)).astype(np.float64)
            growths = [b.constant(np.exp(floats / scale)) for scale in scales[2:]]

    def corners(box: Position) -> Sequence[Vec]:
        def relative(first: int) -> Vec:
            floats = traced(to_float32, encodings.load(box * call.input.shape[2] + first, 2))
            quotient: Vec = floats.astype(np.float64) / divisors.load(first, 2)
            return quotient

        anchor_center, anchor_size = (anchor_values.load(4 * box + n, 2) for n in (0, 2))
        center = traced(box_center, relative(0), anchor_center, anchor_size)
        if growths:
            quantized = encodings.view(np.uint8).window(box * call.input.shape[2] + 2, 2)
            growth = concatenate(
                [each.look_up(quantized.load(n)) for n, each in enumerate(growths)]
            )
            half = traced(half_box_size, growth, anchor_size)
        else:
            half = traced(half_box_size, _exponential(b, relative(2)), anchor_size)
            # The last bits of the exponential differ from the reference's. Mostly none survives.
            low, high = ((half * (1 + doubt)).astype(np.float32) for doubt in (-_DOUBT, _DOUBT))
            b.fall_back_if(low != high)
        half = half.astype(np.float32)
        return [each.take([axis]) for each in (center - half, center + half) for axis in (0, 1)]

    return corners


def _exponential(b: Builder, value: Any) -> Vec:
    """Of float64, to a few units in the last place: a power of two times a Taylor series."""
    in_range = np.abs(value) <= _LARGEST_ARGUMENT
    b.fall_back_if(~in_range)
    value = np.where(in_range, value, 0.0)
    twos = np.rint(value * (1 / math.log(2)))
    rest = value - twos * _LN2_PARTS[0] - twos * _LN2_PARTS[1]
    series: Any = 1 / math.factorial(13)
    for power in reversed(range(13)):
        series = series * rest + 1 / math.factorial(power)
    result: Vec = series * ((twos.astype(np.int32).astype(np.int64) + 1023) << 52).view(np.float64)
    return result


LOWERINGS = (Lowering(DetectionPostProcess, write_detection),)
