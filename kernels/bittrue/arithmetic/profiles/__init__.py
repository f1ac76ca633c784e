"""The profiles. Each module here holds one vendor's, in a tuple named PROFILES."""

from functools import cache

from bittrue.arithmetic.rules import Profile
from bittrue.discovery import declared_in


@cache
def built_in_profiles() -> tuple[Profile, ...]:
    return tuple(profile for each in declared_in(__name__, "PROFILES") for profile in each)
