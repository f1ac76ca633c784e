"""LiteRT's reference kernels (the BUILTIN_REF resolver). Each module holds a family's RULES."""

from bittrue.arithmetic.rules import Profile, merged
from bittrue.discovery import declared_in

LITERT = Profile(
    name="litert",
    follows="LiteRT's reference kernels",
    checked_against="LiteRT 2.4.1",
    rules=merged(*declared_in(__name__, "RULES")),
)

PROFILES = (LITERT,)
