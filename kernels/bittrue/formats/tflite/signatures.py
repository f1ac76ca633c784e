"""A .tflite file's signatures: named entry points, each a subgraph with aliases for its tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tflite

from bittrue.errors import InvalidInput
from bittrue.formats.flatbuffer import Access, checked_offsets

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


def read_signatures(content: bytes) -> tuple[Signature, ...]:
    access = Access(content)
    with checked_offsets(content):
        model = tflite.Model.GetRootAs(content)
        subgraphs = access.tables(model, "Subgraphs")
        tables = access.tables(model, "SignatureDefs")
        return tuple(_signature(access, table, subgraphs) for table in tables)


def _signature(access: Access, table: Any, subgraphs: Sequence[Any]) -> Signature:
    inputs, outputs = (
        {access.text(entry.Name()): entry.TensorIndex() for entry in access.tables(table, side)}
        for side in ("Inputs", "Outputs")
    )
    # A wrong subgraph index is refused only when this signature is chosen.
    number = table.SubgraphIndex()
    names = {
        index: access.text(subgraph.Tensors(index).Name())
        for subgraph in subgraphs[number : number + 1]
        for index in (*inputs.values(), *outputs.values())
        if index < subgraph.TensorsLength()
    }
    return Signature(access.text(table.SignatureKey()), number, inputs, outputs, names)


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
