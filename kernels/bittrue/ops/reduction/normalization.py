"""L2Normalization and LocalResponseNormalization, over the last axis."""

from bittrue.arithmetic.rows import Rowwise, SummedRows
from bittrue.call import Call
from bittrue.ops.attributes import Attributes, Count, Real
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, MATRIX, Example, int8
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.rows import AlongRows, AlongSummedRows, is_one_row, shape_of_rows
from bittrue.ops.window import TAP_OVERHEAD


class LocalResponseAttributes(Attributes):
    radius: Count = 5
    bias: Real = 1.0
    alpha: Real = 1.0
    beta: Real = 0.5


def _local_response_work(call: Call) -> int:
    taps = 2 * min(int(call.attributes.radius), call.input.shape[-1])
    return (taps + 16) * call.input.size + taps * TAP_OVERHEAD


OPERATORS = (
    Operator(
        "L2Normalization",
        (Slot("input"),),
        Slot("output", like_input=True),
        shape_of_rows,
        {Rowwise: AlongRows, SummedRows: AlongSummedRows},
        mixes_samples=is_one_row,
    ),
    Operator(
        "LocalResponseNormalization",
        (Slot("input"),),
        Slot("output", like_input=True),
        shape_of_rows,
        {Rowwise: AlongRows},
        LocalResponseAttributes,
        work=_local_response_work,
        mixes_samples=is_one_row,
    ),
)

EXAMPLES = {
    "L2Normalization": Example([MATRIX], int8(1 / 128)),
    "LocalResponseNormalization": Example([FLOAT_MATRIX], FLOAT32, {"radius": 1}),
}
