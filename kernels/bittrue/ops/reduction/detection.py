"""DetectionPostProcess: from a single-shot detector's raw outputs to a short list of boxes."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from bittrue.arithmetic.quantize import decode
from bittrue.arithmetic.reduction.detection import Detect, best_classes, decode_boxes, suppress
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call, Operand
from bittrue.errors import Unsupported
from bittrue.ops.attributes import Attributes, Positive, Real
from bittrue.ops.examples import FLOAT32, Example, plain
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.reduction.ranking import first_extreme
from bittrue.ops.window import TAP_OVERHEAD
from bittrue.tensor import Array, Shape

# What one step of a heap in Python costs, in multiply-adds.
_HEAP_STEP = 500


class DetectionAttributes(Attributes):
    max_detections: Positive
    max_classes_per_detection: Positive = 1
    detections_per_class: Positive = Field(100, description="Read by the regular suppression only")
    use_regular_nms: bool = Field(False, description="Suppress within each class, not across them")
    nms_score_threshold: Real = Field(description="The lowest score that is kept")
    nms_iou_threshold: Real = Field(gt=0, le=1, description="The largest overlap that is kept")
    num_classes: Positive = Field(description="Not counting the background")
    y_scale: Real
    x_scale: Real
    h_scale: Real
    w_scale: Real


def box_scales(options: DetectionAttributes) -> Array:
    return np.array(
        [options.y_scale, options.x_scale, options.h_scale, options.w_scale], np.float32
    )


class _Detection(NamedTuple):
    row: int
    box: int
    label: int


class DetectionPostProcess(ReferenceKernel):
    def __init__(self, call: Call, rule: Detect) -> None:
        classes = call.attributes.max_classes_per_detection
        if classes > 1 and not call.attributes.use_regular_nms and not rule.takes_several_classes:
            raise Unsupported(
                f"max_classes_per_detection is {classes}; above 1 the runtime writes out of bounds"
            )
        self.decoders = [_decoder(each) for each in call.inputs]

    def compute(self, call: Call, *inputs: Array) -> list[Array]:
        options: DetectionAttributes = call.attributes
        pairs = zip(self.decoders, inputs, strict=True)
        encodings, scores, anchors = (to_float32(values) for to_float32, values in pairs)
        boxes = decode_boxes(encodings[0, :, :4], anchors, box_scales(options))
        if (boxes[:, :2] > boxes[:, 2:]).any():
            raise call.inputs[2].invalid("has a negative height or width")
        scores = scores[0, :, -options.num_classes :]
        select = _within_classes if options.use_regular_nms else _across_classes
        detections, count = select(boxes, scores, options)

        rows, chosen, labels = np.array(detections, np.int64).reshape(-1, 3).T
        results = [np.zeros(each.shape, np.float32) for each in call.outputs[:3]]
        columns = boxes[chosen], labels, scores[chosen, labels]
        for result, values in zip(results, columns, strict=True):
            result[0, rows] = values
        return [*results, np.array([count])]


def _decoder(operand: Operand) -> Formula:
    if operand.dtype.kind == "f":
        return Formula(lambda floats: floats)
    return Formula(decode, (np.asarray(operand.scale), np.asarray(operand.zero_point, np.int32)))


def _across_classes(
    boxes: Array, scores: Array, options: DetectionAttributes
) -> tuple[list[_Detection], int]:
    """Boxes compete with their best class. Each one that is kept fills several rows."""
    thresholds = options.nms_score_threshold, options.nms_iou_threshold
    kept = suppress(boxes, np.fmax.reduce(scores, 1), *thresholds, options.max_detections)
    rows_each = options.max_classes_per_detection
    if (count := min(rows_each, options.num_classes)) == 1:
        labels = first_extreme(scores[kept], 1, largest=True)[:, None].tolist()
    else:
        labels = [best_classes(each, count) for each in scores[kept].tolist()]
    detections = [
        _Detection(place * rows_each + rank, box, label)
        for place, box in enumerate(kept)
        for rank, label in enumerate(labels[place])
    ]
    return detections, len(kept)


def _within_classes(
    boxes: Array, scores: Array, options: DetectionAttributes
) -> tuple[list[_Detection], int]:
    """Of equal scores, the lower class comes first, and then the lower box."""
    limit, floor = options.max_detections, options.nms_score_threshold
    per_class = min(options.detections_per_class, limit)
    best = np.zeros((0, 2), np.int64)
    for label in range(options.num_classes):
        kept = suppress(boxes, scores[:, label], floor, options.nms_iou_threshold, per_class)
        if kept:
            best = np.concatenate([best, [(box, label) for box in kept]])
            best = best[np.argsort(-scores[*best.T], kind="stable")[:limit]]
        if len(best) == limit:
            # A lower score could no longer enter the list, nor suppress one that could.
            floor = float(scores[*best[-1]])
    return [_Detection(row, *pair) for row, pair in enumerate(best.tolist())], len(best)


def _detection_shapes(call: Call) -> list[Shape]:
    encodings, scores, anchors = call.inputs
    options, layout = call.attributes, "[1, boxes, 4 or more]"
    if len(encodings.shape) != 3 or encodings.shape[0] != 1 or encodings.shape[2] < 4:
        raise encodings.invalid(f"has shape {list(encodings.shape)}; it must be {layout}")
    boxes, classes = encodings.shape[1], options.num_classes
    if scores.shape not in ((1, boxes, classes), (1, boxes, classes + 1)):
        raise scores.invalid(
            f"has shape {list(scores.shape)}; it must be {[1, boxes, classes]}, or "
            f"{[1, boxes, classes + 1]} with the background first"
        )
    if anchors.shape != (boxes, 4):
        raise anchors.invalid(f"has shape {list(anchors.shape)}; it must be {[boxes, 4]}")
    rows = options.max_detections * options.max_classes_per_detection
    return [(1, rows, 4), (1, rows), (1, rows), (1,)]


def _detection_work(call: Call) -> int:
    options: DetectionAttributes = call.attributes
    boxes, classes = call.input.shape[1], options.num_classes
    kept, per_box = min(options.max_detections, boxes), TAP_OVERHEAD + 16 * boxes
    if options.use_regular_nms:
        per_class = min(options.detections_per_class, kept)
        merged = min(options.max_detections, classes * per_class)
        selection = classes * ((per_class + 2) * per_box + 64 * merged)
    else:
        levels = min(options.max_classes_per_detection, classes).bit_length() - 1
        selection = kept * (per_box + 4 * _HEAP_STEP * classes * levels)
    return selection + sum(8 * each.size for each in (*call.inputs, *call.outputs))


_INPUT_TYPES = ("uint8", "int8", "float32")

OPERATORS = (
    Operator(
        "DetectionPostProcess",
        (
            Slot("box_encodings", _INPUT_TYPES),
            Slot("class_predictions", _INPUT_TYPES),
            Slot("anchors", _INPUT_TYPES, like_input=True),
        ),
        Slot("boxes", ("float32",)),
        _detection_shapes,
        {Detect: DetectionPostProcess},
        DetectionAttributes,
        keyed_inputs=2,
        work=_detection_work,
        more_outputs=tuple(Slot(name, ("float32",)) for name in ("classes", "scores", "count")),
        aliases={"TFLite_Detection_PostProcess": None},
    ),
)

EXAMPLES = {
    "DetectionPostProcess": Example(
        [
            plain([[[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]], "float32"),
            plain([[[0.75, 0.25], [0.5, 0.25], [0.25, 0.5]]], "float32"),
            plain([[0.5, 0.5, 1, 1], [0.5, 0.5, 1, 1], [0.5, 2.5, 1, 1]], "float32"),
        ],
        [FLOAT32] * 4,
        {
            "max_detections": 3,
            "num_classes": 2,
            "nms_score_threshold": 0.25,
            "nms_iou_threshold": 0.5,
            "y_scale": 10,
            "x_scale": 10,
            "h_scale": 5,
            "w_scale": 5,
        },
    )
}
