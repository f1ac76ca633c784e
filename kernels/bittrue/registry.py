"""Finds the kernel for an operator, its datatypes and a profile."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from bittrue.call import Call
from bittrue.errors import InvalidInput, Unsupported
from bittrue.tensor import Array


class Key(NamedTuple):
    """`datatypes` names those of the operator's keyed inputs, then that of its output."""

    op: str
    datatypes: tuple[str, ...]
    profile: str


class Task(Protocol):
    """A kernel fitted to shapes. Its parts are independent, and any threads may run them."""

    @property
    def parts(self) -> int: ...

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        """Fills those parts' share of the outputs, and writes nothing else that is shared."""


class Kernel(Protocol):
    """A prepared kernel: types and quantization are checked, and constants derived."""

    def resize(self, call: Call) -> Task:
        """Fits the kernel to the shapes in `call`."""


class Implementation(NamedTuple):
    """`prepare(call, rule)` makes the reference kernel. Other backends go by these two as well."""

    prepare: Callable[[Call, Any], Kernel]
    rule: Any = None


class Deviations(NamedTuple):
    """The faults that may follow a profile's name, as in `tflite-micro+single_rounding`.

    `prepare(key, fault)` stands in for the `prepare` of that key's implementation.
    """

    names: Sequence[str]
    prepare: Callable[[Key, str], Callable[[Call, Any], Kernel]]


def without_deviation(key: Key) -> Key:
    return key._replace(profile=key.profile.partition("+")[0])


Registration: TypeAlias = tuple[Key, Implementation]


@dataclass(frozen=True)
class Choice:
    """One entry of a profile list. With `op` set, it applies to that operator alone."""

    profile: str
    op: str | None = None

    def __str__(self) -> str:
        return self.profile if self.op is None else f"{self.op}={self.profile}"


class Registry:
    # The package sets them on import, as the faults are built on top of the runtime.
    deviations: ClassVar[Deviations]

    def __init__(self) -> None:
        self._kernels: dict[Key, Implementation] = {}
        self._keys_of: dict[str, list[Key]] = {}
        self._deferred: dict[str, list[Iterable[Registration]]] = {}
        self._settling = threading.Lock()
        # It changes whenever kernels are added.
        self.revision = 0

    def keys(self, op: str) -> list[Key]:
        self._settle(op)
        return list(self._keys_of.get(op, ()))

    def __getitem__(self, key: Key) -> Implementation:
        self._settle(key.op)
        if key in self._kernels:
            return self._kernels[key]
        sound, fault = without_deviation(key), key.profile.partition("+")[2]
        rule = self._kernels[sound].rule
        return Implementation(self.deviations.prepare(sound, fault), rule)

    def add(self, key: Key, implementation: Implementation) -> None:
        self._settle(key.op)
        self._insert(key, implementation)
        self.revision += 1

    def add_later(self, op: str, kernels: Iterable[Registration]) -> None:
        """Goes through them when the operator is first used. Listing all would slow every start."""
        with self._settling:
            self._deferred.setdefault(op, []).append(kernels)
            self.revision += 1

    def _settle(self, op: str) -> None:
        if op in self._deferred:
            with self._settling:
                for kernels in self._deferred.get(op, ()):
                    for each in kernels:
                        self._insert(*each)
                self._deferred.pop(op, None)

    def _insert(self, key: Key, implementation: Implementation) -> None:
        if key in self._kernels:
            raise InvalidInput(
                f"{key.op} ({spell_datatypes(key.datatypes)}) already has a reference kernel "
                f"under the profile {key.profile!r}"
            )
        self._kernels[key] = implementation
        self._keys_of.setdefault(key.op, []).append(key)

    def profiles(self, op: str, datatypes: tuple[str, ...]) -> list[str]:
        return sorted({key.profile for key in self.keys(op) if key.datatypes == datatypes})

    def prepare(
        self, call: Call, datatypes: tuple[str, ...], choices: Sequence[Choice]
    ) -> tuple[Key, Kernel]:
        """Prepares the kernel of the first profile that covers the call."""
        self._settle(call.op)
        refusals = []
        for choice in choices:
            if choice.op not in (None, call.op):
                continue
            key = Key(call.op, datatypes, choice.profile)
            if key not in self._kernels and without_deviation(key) not in self._kernels:
                continue
            prepare, rule = self[key]
            try:
                _check_integers(call, rule)
                return key, prepare(call, rule)
            except Unsupported as refusal:
                refusals.append(f"{refusal} (profile {choice.profile!r})")
        raise Unsupported("; ".join(refusals) or self._why_missing(call.op, datatypes, choices))

    def _why_missing(self, op: str, datatypes: tuple[str, ...], choices: Sequence[Choice]) -> str:
        wanted = spell_datatypes(datatypes)
        if others := self.profiles(op, datatypes):
            asked = ",".join(map(str, choices))
            return (
                f"the profile {asked!r} has no kernel for {wanted}; these do: {', '.join(others)}"
            )
        known = sorted({spell_datatypes(key.datatypes) for key in self.keys(op)})
        return f"no profile has a kernel for {wanted} (only for {' or '.join(known)})"


def _check_integers(call: Call, rule: Any) -> None:
    """A rule that went by the scales would ignore them without a word."""
    given = getattr(call.attributes, "given_integers", ())
    if given and not getattr(rule, "integers", None):
        raise Unsupported(f"this kernel goes by scales, and takes no {' or '.join(given)}")


def spell_datatypes(datatypes: Sequence[str]) -> str:
    return f"{', '.join(datatypes[:-1])} -> {datatypes[-1]}"
