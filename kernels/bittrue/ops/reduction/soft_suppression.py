"""NonMaxSuppressionV4 and V5: the best boxes of one class, with zeros after the last."""

import numpy as np

from bittrue.arithmetic.reduction.soft_suppression import SoftSuppress, selected_boxes
from bittrue.call import Call
from bittrue.ops.examples import FLOAT32, Example, plain
from bittrue.ops.index_operands import always, one_integer, require_one_value, require_shape
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.window import TAP_OVERHEAD
from bittrue.sizes import minimum
from bittrue.tensor import Array, Shape, TensorSpec

# In multiply-adds: a box's way through the queue, and its overlap with another.
_WORK_PER_TURN, _WORK_PER_PAIR = 2**12, 32


class SoftSuppression(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> list[Array]:
        boxes, scores, limit = inputs[:3]
        overlap, floor, sigma, *_ = (each.reshape(()) for each in (*inputs[3:], np.zeros(1)))
        if sigma < 0:
            raise call.inputs[5].invalid(f"is {sigma}; it must not be negative")
        selected = selected_boxes(boxes, scores, limit.item(), overlap, floor, sigma)
        indexes, kept_scores = (np.zeros(call.output.shape, x) for x in (np.int32, np.float32))
        for place, (index, score) in enumerate(selected):
            indexes[place], kept_scores[place] = index, score
        return [indexes, *[kept_scores] * len(inputs[5:]), np.array(len(selected))]

    def working_bytes(self, call: Call) -> int:
        return 4 * super().working_bytes(call) + 4 * _pairs(call) * _may_be_soft(call)


def _shapes(call: Call) -> list[Shape]:
    boxes, scores, limit = call.inputs[:3]
    boxes.require_rank(2, "boxes, 4")
    require_shape(boxes, (boxes.shape[0], 4))
    require_shape(scores, boxes.shape[:1])
    for operand in call.inputs[3:]:
        require_one_value(operand)
    if (size := one_integer(limit)) < 0:
        raise limit.invalid(f"is {size}; it must not be negative")
    return [*[(size,)] * len(call.inputs[4:]), ()]


def _may_be_soft(call: Call) -> bool:
    return any(sigma.data is None or sigma.data.any() for sigma in call.inputs[5:])


def _pairs(call: Call) -> int:
    return call.input.shape[0] * minimum(call.input.shape[0], call.output.size)


def _work(call: Call) -> int:
    """A soft score may return to the queue after each selection."""
    boxes, pairs = call.input.shape[0], _pairs(call)
    turns = boxes + (pairs if _may_be_soft(call) else boxes)
    selections = 8 * TAP_OVERHEAD * minimum(boxes, call.output.size)
    return _WORK_PER_TURN * turns + _WORK_PER_PAIR * pairs + selections + call.output.size


_FLOAT32, _INT32 = ("float32",), ("int32",)


def _operator(
    version: str, more_inputs: tuple[str, ...], more_outputs: tuple[str, ...]
) -> Operator:
    return Operator(
        f"NonMaxSuppression{version}",
        (
            Slot("boxes", _FLOAT32),
            Slot("scores", _FLOAT32),
            Slot("max_output_size", _INT32),
            *(Slot(name, _FLOAT32) for name in ("iou_threshold", "score_threshold", *more_inputs)),
        ),
        Slot("selected_indices", _INT32),
        _shapes,
        {SoftSuppress: SoftSuppression},
        work=_work,
        more_outputs=(*(Slot(name, _FLOAT32) for name in more_outputs), Slot("count", _INT32)),
        mixes_samples=always,
    )


OPERATORS = _operator("V4", (), ()), _operator("V5", ("soft_nms_sigma",), ("selected_scores",))

_INPUTS = [
    plain([[0, 0, 2, 2], [0, 1, 2, 3], [0, 0, 2, 3], [4, 4, 5, 5]], "float32"),
    plain([0.875, 0.75, 0.625, 0.5], "float32"),
    plain(4),
    plain(0.5, "float32"),
    plain(0.25, "float32"),
]
_INDEXES = TensorSpec("int32")

EXAMPLES = {
    "NonMaxSuppressionV4": Example(_INPUTS, [_INDEXES, _INDEXES]),
    "NonMaxSuppressionV5": Example(
        [*_INPUTS, plain(0.5, "float32")], [_INDEXES, FLOAT32, _INDEXES]
    ),
}
