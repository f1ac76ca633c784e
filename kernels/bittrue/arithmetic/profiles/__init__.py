"""The profiles. Each module here holds one vendor's, in a tuple named PROFILES."""

from functools import cache

from bittrue.arithmetic.rules import Profile
from bittrue.discovery import table_of


@cache
def built_in_profiles() -> tuple[Profile, ...]:
    return tuple(table_of(__name__, "PROFILES", lambda profile: profile.name).values())
