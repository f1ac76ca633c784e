"""The operators: a file per family, with schemas, shape rules and numpy reference kernels."""

from functools import cache

from bittrue.discovery import declared_in
from bittrue.ops.examples import Example
from bittrue.ops.operator import Operator


@cache
def built_in_operators() -> dict[str, Operator]:
    """Each family lists its own in a tuple named OPERATORS."""
    return {each.name: each for family in declared_in(__name__, "OPERATORS") for each in family}


@cache
def built_in_examples() -> dict[str, Example]:
    return {op: each for family in declared_in(__name__, "EXAMPLES") for op, each in family.items()}
