"""Names the nodes that have no native code, which is where a slow model loses its time."""

from collections import defaultdict
from collections.abc import Iterable

_INDEXES_SHOWN = 8


def on_reference_kernels(nodes: Iterable[tuple[int, str, str]]) -> str:
    """From each node's index, operator and backend. It is empty if there are none."""
    by_op: defaultdict[str, list[int]] = defaultdict(list)
    for index, op, backend in nodes:
        if backend == "reference":
            by_op[op].append(index)
    return "; ".join(f"{op} at {_listed(indexes)}" for op, indexes in by_op.items())


def _listed(indexes: list[int]) -> str:
    shown, more = indexes[:_INDEXES_SHOWN], len(indexes) - _INDEXES_SHOWN
    listed = f"node{'s' * (len(shown) > 1)} {', '.join(map(str, shown))}"
    return f"{listed} and {more:,} more" if more > 0 else listed
