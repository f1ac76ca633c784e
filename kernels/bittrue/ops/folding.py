"""Constant folding, for the readers and the planner alike."""

import numpy as np

from bittrue.call import Call, Operand
from bittrue.ops.operator import Operator
from bittrue.registry import Kernel
from bittrue.tensor import Array

_WORK_PER_ELEMENT = 64


def is_foldable(operator: Operator, call: Call) -> bool:
    """Whether the results follow from constants and shapes alone."""
    return operator.reads_only_shapes or all(each.data is not None for each in call.inputs)


def fold(operator: Operator, call: Call, kernel: Kernel, max_elements: int) -> list[Array] | None:
    """The results of a foldable call, unless they are larger than that or slow to compute."""
    if sum(each.size for each in call.outputs) > max_elements:
        return None
    if operator.work(call) > _WORK_PER_ELEMENT * max_elements:
        return None
    task = kernel.resize(call)
    outputs = [np.empty(each.shape, each.dtype) for each in call.outputs]
    task.run(list(map(_values_or_blank, call.inputs)), outputs, range(task.parts))
    return outputs


def _values_or_blank(operand: Operand) -> Array:
    blank = np.broadcast_to(np.zeros((), operand.dtype), operand.shape)
    return blank if operand.data is None else operand.data
