"""The profiles. Each module here holds one vendor's, in a tuple named PROFILES."""

import importlib
import pkgutil
from functools import cache

from bittrue.arithmetic.rules import Profile


@cache
def built_in_profiles() -> tuple[Profile, ...]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return tuple(profile for module in modules for profile in module.PROFILES)
