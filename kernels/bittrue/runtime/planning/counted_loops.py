"""While loops that only count, as those over a sequence do.

Their work is known before they run, so a backend may run one without the checks between iterations.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from bittrue.backend import Repeat, Step
from bittrue.call import Call, Operand
from bittrue.graph import Node
from bittrue.ops.operator import Operator
from bittrue.runtime import budget
from bittrue.runtime.planning.control_flow import control_operator
from bittrue.runtime.planning.inferred import Inferred
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.reference_backend import REFERENCE
from bittrue.sizes import maximum, minimum

# A subgraph's nodes that were not folded, by index.
Calls: TypeAlias = Mapping[int, tuple[Operator, Call]]


def iteration_count(node: Node, call: Call, parts: Sequence[Calls]) -> int | None:
    """For a condition `i < n`, or several joined by LogicalAnd, where the body adds 1 to each i."""
    if node.op != "While" or len(node.subgraphs[0].outputs) != 1:
        return None
    condition, body = node.subgraphs
    tests, updates = (
        {graph.nodes[n].outputs[0]: (graph.nodes[n], x) for n, (_, x) in calls.items() if x.outputs}
        for graph, calls in zip(node.subgraphs, parts, strict=True)
    )
    count, waiting, seen = None, [condition.outputs[0]], set[int | None]()
    while waiting:
        if waiting[-1] not in tests:
            return None
        test, asked = tests[waiting.pop()]
        if test.op == "LogicalAnd":
            waiting += [x for x in set(test.inputs) - seen if x is not None]
            seen.update(test.inputs)
            continue
        if test.op != "Less" or test.inputs[0] not in condition.inputs:
            return None
        position = condition.inputs.index(test.inputs[0])
        first, end, update = (
            call.inputs[position],
            asked.inputs[1],
            updates.get(body.outputs[position]),
        )
        if not (
            all(map(_is_one_integer, (first, end)))
            and update
            and _adds_one(*update, body.inputs[position])
        ):
            return None
        own = maximum(end.constant.item() - first.constant.item(), 0)
        count = own if count is None else minimum(count, own)
    return count


def _is_one_integer(operand: Operand) -> bool:
    is_integer = operand.dtype in (np.int32, np.int64)
    return is_integer and operand.is_known and operand.constant.size == 1


def _adds_one(node: Node, call: Call, counter: int) -> bool:
    if node.op != "Add" or call.activation != "NONE":
        return False
    others = [x.data for i, x in zip(node.inputs, call.inputs, strict=True) if i != counter]
    return len(others) == 1 and others[0] is not None and others[0].ravel().tolist() == [1]


def work_of_iteration(parts: Sequence[Calls]) -> int:
    return sum(operator.work(call) for each in parts for operator, call in each.values())


def ends_in_time(count: int, work: int, parts: Sequence[Calls]) -> bool:
    return budget.allows(count, work, sum(len(each) + 1 for each in parts))


def repeating(
    step: Step, node: Node, count: int, work: int, body: Inferred, selection: Selection
) -> Step:
    """The While's step, for every backend that has all the kernels of its body."""
    graph, steps = node.subgraphs[1], list(body.steps.values())
    constants = {index: body.constants[index] for index in graph.outputs if index in body.constants}
    able = [each for each in selection.backends if all(each in x.backends for x in steps)]
    return replace(
        step,
        operator=control_operator(node.op, lambda _call: count * work),
        backends=tuple(dict.fromkeys((*able, REFERENCE))),
        repeat=Repeat(count, steps, graph.inputs, graph.outputs, constants),
    )
