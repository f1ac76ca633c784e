"""ONNX's Loop, and the scans that recurrent operators come to."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np

from bittrue.errors import InvalidInput
from bittrue.limits import MODEL_LIMITS
from bittrue.memory import reserved
from bittrue.runtime import budget
from bittrue.tensor import Array, TensorSpec

_ARRAY_BYTES, _RESERVED_AT_ONCE = 256, 2**20


def run_loop(
    body: Callable[[Sequence[Array]], Sequence[Array]],
    operands: Sequence[Array],
    outputs: Sequence[TensorSpec],
    carried: int,
    is_scan: bool = False,
) -> list[Array]:
    """Arrays have a leading axis for one sample.

    The operands are the most iterations, a condition, the carried values, and what the body only
    reads. The body takes the iteration in place of the first. It gives the next condition and
    carried values, and then one row of each of the other outputs.

    A scan takes a step for each row of a tensor, so it has the limit of any other node.
    """
    most, state, fixed = operands[0].item(), operands[1 : 2 + carried], operands[2 + carried :]
    stacks: list[list[Array]] = [[] for _ in outputs[carried:]]
    unreserved, limit = 0, budget.of_scan() if is_scan else budget.of_loop(MODEL_LIMITS.work)
    with limit, ExitStack() as memory:
        for iteration in range(most):
            if not state[0].item():
                break
            budget.spend(nodes=1, iterations=not is_scan)
            results = body([np.array([iteration], np.int64), *state, *fixed])
            state = results[: 1 + carried]
            for spec, rows, row in zip(
                outputs[carried:], stacks, results[len(state) :], strict=True
            ):
                rows.append(row)
                if row.shape != rows[0].shape or len(rows) * row.size > MODEL_LIMITS.elements:
                    _refuse_row(spec, rows)
                # The row as an object, and its copy in the stack.
                unreserved += _ARRAY_BYTES + 2 * row.nbytes
            if unreserved > _RESERVED_AT_ONCE:
                memory.enter_context(reserved(unreserved))
                unreserved = 0
        return [*state[1:], *map(_stacked, outputs[carried:], stacks)]


def _refuse_row(spec: TensorSpec, rows: Sequence[Array]) -> None:
    first, last, label = rows[0].shape[1:], rows[-1].shape[1:], f"output {spec.name!r:.200}"
    MODEL_LIMITS.check_shape(label, (len(rows), *last))
    raise InvalidInput(f"the rows of {label} have the shapes {list(first)} and {list(last)}")


def _stacked(spec: TensorSpec, rows: Sequence[Array]) -> Array:
    if rows:
        return np.concatenate(rows)[None]
    return np.empty((1, *(max(size, 0) for size in spec.shape_signature or ())), spec.dtype)
