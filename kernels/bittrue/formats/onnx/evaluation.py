"""Follows shapes, and the values that decide them, through the nodes as they are emitted."""

from functools import cache

import numpy as np

from bittrue.arithmetic.profiles import built_in_profiles
from bittrue.arithmetic.rules import Move, Table
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.ops.operator import Operator
from bittrue.registry import spell_datatypes
from bittrue.tensor import Array

PROFILE = "onnxruntime"
# A result is worked out if it is cheap, and not much larger than what it replaces.
_SPARE_ELEMENTS = 2**16
_WORK_PER_ELEMENT = 64


@cache
def _rules() -> Table:
    return next(each.rules for each in built_in_profiles() if each.name == PROFILE)


def known_results(operator: Operator, call: Call) -> list[Array] | None:
    """None unless they follow from constants and shapes. Raises if no kernel covers the call."""
    datatypes = operator.datatypes(call)
    rule = _rules().get(call.op, {}).get(datatypes, Move())
    if type(rule) not in operator.kernels:
        raise Unsupported(f"there is no kernel for {spell_datatypes(datatypes)}")
    kernel = operator.kernels[type(rule)](call, rule)
    if not operator.reads_only_shapes and any(each.data is None for each in call.inputs):
        return None
    room = _SPARE_ELEMENTS + sum(each.size for each in call.inputs)
    if (
        sum(each.size for each in call.outputs) > room
        or operator.work(call) > _WORK_PER_ELEMENT * room
    ):
        return None
    task = kernel.resize(call)
    inputs = [np.empty(0) if each.data is None else each.data for each in call.inputs]
    outputs = [np.empty(each.shape, each.dtype) for each in call.outputs]
    task.run(inputs, outputs, range(task.parts))
    return outputs
