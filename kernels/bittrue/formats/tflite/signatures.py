"""A .tflite file's signatures: named entry points, each a subgraph with aliases for its tensors."""

from collections.abc import Sequence
from typing import Any

import tflite

from bittrue.formats.flatbuffer import Access, checked_offsets
from bittrue.formats.signature import Signature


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
