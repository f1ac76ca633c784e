"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

from bittrue import Unsupported


def require(module: str, extra: str, feature: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise Unsupported(
            f"{feature} needs the extra {extra!r}: pip install 'bittrue[{extra}]' ({error})"
        ) from None
