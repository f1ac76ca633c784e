"""NonMaxSuppression, for batches and classes. Its result is padded, and comes with a count."""

import numpy as np
from pydantic import Field

from bittrue.arithmetic.reduction.detection import Suppress, suppress_among
from bittrue.call import Call
from bittrue.ops.attributes import Attributes
from bittrue.ops.examples import Example, plain
from bittrue.ops.index_operands import always, require_one_value, require_shape
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.window import TAP_OVERHEAD
from bittrue.sizes import maximum, minimum
from bittrue.tensor import Array, Shape, TensorSpec


class SuppressionAttributes(Attributes):
    center_point_box: bool = Field(False, description="A box is a center and a size, not corners")


class Suppression(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> list[Array]:
        boxes, scores, most, overlap, *floor = inputs
        if not 0 <= overlap.item() <= 1:
            raise call.inputs[3].invalid(f"is {overlap.item():g}; it must be 0 to 1")
        first, second = boxes[..., :2], boxes[..., 2:]
        if call.attributes.center_point_box:
            corners = np.concatenate([first - second / 2, first + second / 2], -1)
        else:
            corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
        is_candidate = scores > floor[0].reshape(()) if floor else np.ones(scores.shape, bool)
        selected, count = np.zeros(call.output.shape, np.int64), 0
        for batch, label in np.argwhere(is_candidate.any(-1)) if most.item() > 0 else ():
            candidates = np.flatnonzero(is_candidate[batch, label])
            kept = suppress_among(
                candidates, corners[batch], scores[batch, label], overlap.item(), most.item()
            )
            rows, count = selected[count : count + len(kept)], count + len(kept)
            rows[:, :2], rows[:, 2] = (batch, label), kept
        return [selected, np.array(count)]


def _selected(call: Call) -> list[Shape]:
    boxes, scores, most, *_ = call.inputs
    scores.require_rank(3, "batch, classes, boxes")
    batch, classes, count = scores.shape
    require_shape(boxes, (batch, count, 4))
    for operand in call.inputs[2:]:
        require_one_value(operand)
    if most.data is not None:
        count = minimum(count, maximum(most.data.item(), 0))
    return [(batch * classes * count, 3), ()]


def _work(call: Call) -> int:
    """At worst, each box that is kept is compared with half of the others."""
    boxes = call.input.shape[1]
    return call.output.shape[0] * (boxes + TAP_OVERHEAD) + call.inputs[1].size


_FLOAT32, _INT64 = ("float32",), ("int64",)

OPERATORS = (
    Operator(
        "NonMaxSuppression",
        (
            Slot("boxes", _FLOAT32),
            Slot("scores", _FLOAT32),
            Slot("max_per_class", _INT64),
            Slot("iou_threshold", _FLOAT32),
            Slot("score_threshold", _FLOAT32, optional=True),
        ),
        # Each row has a batch, a class and a box. Those after the first `count` are zero.
        Slot("selected", _INT64),
        _selected,
        {Suppress: Suppression},
        SuppressionAttributes,
        work=_work,
        more_outputs=(Slot("count", _INT64),),
        mixes_samples=always,
    ),
)

_BOXES = plain([[[0, 0, 2, 2], [0, 0, 2, 3], [4, 4, 5, 5]]], "float32")
_SCORES = plain([[[0.5, 0.75, 0.25]]], "float32")
EXAMPLES = {
    "NonMaxSuppression": Example(
        [_BOXES, _SCORES, plain(3, "int64"), plain(0.5, "float32")], [TensorSpec("int64")] * 2
    )
}
