"""A named entry point of a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bittrue.errors import InvalidInput

_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Signature:
    name: str
    subgraph: int
    # The tensor's index, by alias.
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    # The file's own names, by index.
    tensor_names: Mapping[int, str]


def find_signature(signatures: Sequence[Signature], name: str) -> Signature:
    for each in signatures:
        if each.name == name:
            return each
    raise InvalidInput(
        f"unknown signature {name!r:.200}; the model has {spell_signatures(signatures) or 'none'}"
    )


def spell_signatures(signatures: Sequence[Signature]) -> str:
    more = " and more" if signatures[_NAMES_SHOWN:] else ""
    return ", ".join(f"{each.name!r:.200}" for each in signatures[:_NAMES_SHOWN]) + more
