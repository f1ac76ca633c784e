"""Everything that can run: operators by name, profiles, and the registry of their kernels."""

import difflib
import logging
import threading
from collections.abc import Iterator
from importlib.metadata import entry_points

from bittrue.arithmetic.profiles import built_in_profiles
from bittrue.arithmetic.rules import Move, Profile
from bittrue.errors import InvalidInput
from bittrue.ops import built_in_operators
from bittrue.ops.operator import Operator
from bittrue.registry import Choice, Implementation, Key, Registration, Registry, without_deviation

_MAX_PROFILE_ENTRIES = 64


class Catalog:
    def __init__(self) -> None:
        self.registry = Registry()
        self.operators: dict[str, Operator] = {}
        self.profiles: dict[str, Profile] = {}
        self._by_spelling: dict[str, tuple[Operator, str | None]] = {}

    def add_operator(self, operator: Operator) -> None:
        self.operators[operator.name] = operator
        for name, profile in {operator.name: None, **operator.aliases}.items():
            self._by_spelling[normal_form(name)] = operator, profile

    def add_profile(self, profile: Profile) -> None:
        self.profiles[profile.name] = profile
        for op in self.operators.keys() | profile.rules.keys():
            self.registry.add_later(op, _kernels(self.operators[op], profile))

    def tolerance(self, key: Key) -> float:
        key = key if key.profile in self.profiles else without_deviation(key)
        rule = self.profiles[key.profile].rules.get(key.op, {}).get(key.datatypes)
        return rule.tolerance if rule else 0.0

    def has_operator(self, name: str) -> bool:
        return normal_form(name) in self._by_spelling

    def find_profile(self, name: str) -> str | None:
        return next(
            (each for each in self.profiles if normal_form(each) == normal_form(name)), None
        )

    def find_operator(self, name: str) -> tuple[Operator, str | None]:
        """The operator, and the profile that a vendor's own name for it implies."""
        spelling = normal_form(name)
        if spelling not in self._by_spelling:
            close = difflib.get_close_matches(spelling[:80], self._by_spelling, n=3)
            names = " or ".join(dict.fromkeys(self._by_spelling[each][0].name for each in close))
            hint = f"did you mean {names}?" if close else ""
            known = f"the operators are {', '.join(sorted(self.operators))}"
            raise InvalidInput(f"unknown operator {name!r:.80}; {hint or known}")
        return self._by_spelling[spelling]

    def parse_profiles(self, text: str) -> tuple[Choice, ...]:
        """Reads a list such as `Conv2D=xnnpack,armnn,litert`."""
        entries = text.split(",") if isinstance(text, str) else []
        entries = [entry for entry in entries if entry.strip()]
        if not 0 < len(entries) <= _MAX_PROFILE_ENTRIES:
            raise InvalidInput(
                f"the profile is {text!r:.80}; it must be a name, or up to "
                f"{_MAX_PROFILE_ENTRIES} of them separated by commas"
            )
        return tuple(dict.fromkeys(map(self._parse_choice, entries)))

    def _parse_choice(self, entry: str) -> Choice:
        op, tied, name = (part.strip() for part in entry.rpartition("="))
        if profile := self.find_profile(name) or self._find_deviation(name):
            return Choice(profile, self.find_operator(op)[0].name if tied else None)
        known = ", ".join(sorted(self.profiles))
        raise InvalidInput(f"unknown profile {name!r:.80}; the profiles are {known}")

    def _find_deviation(self, name: str) -> str | None:
        base, plus, fault = name.partition("+")
        if not plus or not (profile := self.find_profile(base)):
            return None
        known = {normal_form(each): each for each in self.registry.deviations.names}
        faults = [known.get(normal_form(each), "") for each in fault.split("+", 2)]
        if all(faults) and len(faults) <= 2:
            return "+".join([profile, *dict.fromkeys(faults)])
        raise InvalidInput(
            f"unknown deviation {fault!r:.80} in the profile {name!r:.80}; it must be one or two "
            f"of {', '.join(known.values())}"
        )


def _kernels(operator: Operator, profile: Profile) -> Iterator[Registration]:
    rules = profile.rules.get(operator.name, {})
    kernels = {x: Implementation(operator.kernels[type(rule)], rule) for x, rule in rules.items()}
    if Move in operator.kernels:
        # One for them all: the garbage collector stops every thread while it visits each object.
        moving = Implementation(operator.kernels[Move], Move())
        kernels |= {each: moving for each in operator.legal_datatypes() if each not in rules}
    for datatypes, implementation in kernels.items():
        yield Key(operator.name, datatypes, profile.name), implementation


def normal_form(name: str) -> str:
    """Names ignore case, underscores and hyphens."""
    return str(name).strip().lower().replace("_", "").replace("-", "")


_lock = threading.RLock()
_catalog: Catalog | None = None


def default_catalog() -> Catalog:
    """Built on first use. Installed packages then add their kernels, calling back into here."""
    global _catalog
    with _lock:
        if _catalog is None:
            _catalog = built_in_catalog()
            _load_entry_points()
        return _catalog


def built_in_catalog() -> Catalog:
    catalog = Catalog()
    for operator in built_in_operators().values():
        catalog.add_operator(operator)
    for profile in built_in_profiles():
        catalog.add_profile(profile)
    return catalog


def _load_entry_points() -> None:
    for entry in entry_points(group="bittrue.kernels"):
        try:
            if callable(loaded := entry.load()):
                loaded()
        except Exception:
            # Somebody else's broken package must not take the built-in kernels down with it.
            logging.getLogger("bittrue").exception("the kernels of %r failed to load", entry.value)
