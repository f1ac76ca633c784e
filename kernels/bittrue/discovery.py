"""Collects what the modules of a package declare, so that adding one touches no other file."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any


def declared_in(package: str, name: str) -> list[Any]:
    """The value called `name` of each module under `package` that has one, in a fixed order."""
    return [vars(module)[name] for module in _modules(package) if name in vars(module)]


def table_of(package: str, name: str, key: Callable[[Any], Any] | None = None) -> dict[Any, Any]:
    """Joins the mappings called `name`, or the sequences by their items' `key`.

    A key that is declared twice is an error, so that no module replaces another's entry.
    """
    table: dict[Any, Any] = {}
    for declared in declared_in(package, name):
        for label, entry in ((key(x), x) for x in declared) if key else declared.items():
            if label in table:
                raise ValueError(f"{name} in {package} declares {label!r} twice")
            table[label] = entry
    return table


def _modules(package: str) -> Iterator[ModuleType]:
    folders = importlib.import_module(package).__path__
    names = {found.name for found in pkgutil.iter_modules(folders)}
    # pkgutil skips a folder that has no __init__.py.
    names |= {file.parent.name for folder in folders for file in Path(folder).glob("*/*.py")}
    for child in sorted(names):
        module = importlib.import_module(f"{package}.{child}")
        yield module
        if hasattr(module, "__path__"):
            yield from _modules(module.__name__)
