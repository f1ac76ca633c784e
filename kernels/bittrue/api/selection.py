"""From the names of a profile and a backend to the things themselves."""

from bittrue.backend import Backend
from bittrue.errors import InvalidInput
from bittrue.native.backend import NativeBackend
from bittrue.registry import Key
from bittrue.runtime.catalog import default_catalog, normal_form
from bittrue.runtime.planning.step import Selection
from bittrue.runtime.reference_backend import REFERENCE

BACKENDS = ("auto", "native", "reference")


def select(profile: str, backend: str) -> Selection:
    return Selection(default_catalog().parse_profiles(profile), parse_backend(backend))


def parse_backend(name: str) -> tuple[Backend, ...]:
    """In order of preference."""
    match normal_form(name):
        case "auto":
            return NativeBackend(), REFERENCE
        case "native":
            return (NativeBackend(),)
        case "reference":
            return (REFERENCE,)
    raise InvalidInput(f"unknown backend {name!r:.80}; the backends are {', '.join(BACKENDS)}")


def backends_of(key: Key) -> list[str]:
    implementation = default_catalog().registry[key]
    return [each.name for each in parse_backend("auto") if each.supports(implementation)]
