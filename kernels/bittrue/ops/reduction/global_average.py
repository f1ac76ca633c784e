"""GlobalAveragePool of float32, in the order of ONNX Runtime's pooling kernel."""

import numpy as np

from bittrue.arithmetic.reduction.global_average import PlaneAverage, plane_average
from bittrue.call import Call
from bittrue.ops.examples import FLOAT32, Example, plain
from bittrue.ops.index_operands import require_least_rank
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import Operator, Slot
from bittrue.tensor import Array, Shape


class GlobalAverage(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        batch, *_, channels = call.input.shape
        cells = inputs[0].reshape(batch, -1, channels).swapaxes(0, 1)
        return plane_average(cells).reshape(call.output.shape)


def _shape(call: Call) -> Shape:
    require_least_rank(call.input, 3)
    batch, *sides, channels = call.input.shape
    if any(side == 0 for side in sides):
        raise call.input.invalid(f"has shape {list(call.input.shape)}; it has no cell to average")
    return batch, *[1] * len(sides), channels


OPERATORS = (
    Operator(
        "GlobalAveragePool",
        (Slot("input", ("float32",)),),
        Slot("output", ("float32",)),
        _shape,
        {PlaneAverage: GlobalAverage},
    ),
)

EXAMPLES = {
    "GlobalAveragePool": Example([plain(np.arange(12).reshape(1, 2, 3, 2), "float32")], FLOAT32)
}
