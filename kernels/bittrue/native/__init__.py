"""The native backend: vector code generated through llvmlite for this CPU."""

from functools import cache

from bittrue.discovery import declared_in
from bittrue.native.kernel import Lowering


@cache
def built_in_lowerings() -> dict[object, Lowering]:
    """By the reference kernel's class. Every profile whose rule leads to it gets native code."""
    families = declared_in(f"{__name__}.kernels", "LOWERINGS")
    return {each.reference_type: each for family in families for each in family}
