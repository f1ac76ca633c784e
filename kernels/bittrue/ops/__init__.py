"""The operators: a folder per family, with schemas, shape rules and numpy reference kernels."""

from functools import cache

from bittrue.discovery import table_of
from bittrue.ops.examples import Example
from bittrue.ops.operator import Operator


@cache
def built_in_operators() -> dict[str, Operator]:
    """Each module lists its own in a tuple named OPERATORS."""
    return table_of(__name__, "OPERATORS", lambda operator: operator.name)


@cache
def built_in_examples() -> dict[str, Example]:
    return table_of(__name__, "EXAMPLES")
