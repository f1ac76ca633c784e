"""Gathers what the modules of a package declare, so that adding one touches no other file."""

import importlib
import pkgutil
from typing import Any


def declared_in(package: str, name: str) -> list[Any]:
    """The value called `name` of each module that has one, in the order of the modules' names."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    modules = [importlib.import_module(f"{package}.{module.name}") for module in found]
    return [vars(module)[name] for module in modules if name in vars(module)]
