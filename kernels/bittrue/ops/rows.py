"""What the operators that work along the last axis share."""

from bittrue.arithmetic.rows import Rowwise, SummedRows
from bittrue.call import Call
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.slicing import Slicing, by_rows
from bittrue.tensor import Array, Shape


class AlongRows(ReferenceKernel):
    def __init__(self, call: Call, rule: Rowwise) -> None:
        self._function = rule.derive(call)

    def slicing(self, call: Call) -> Slicing:
        return by_rows(call)

    def compute(self, call: Call, *inputs: Array) -> Array:
        return self._function(inputs[0])


class AlongSummedRows(AlongRows):
    def __init__(self, call: Call, rule: SummedRows) -> None:
        self.steps = self._function = rule.derive(call)


def shape_of_rows(call: Call) -> Shape:
    if not call.input.shape:
        raise call.input.invalid(f"is a scalar; {call.op.lower()} needs at least one axis")
    return call.input.shape


def is_one_row(call: Call) -> bool:
    return len(call.input.shape) == 1
