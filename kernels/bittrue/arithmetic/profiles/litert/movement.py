"""Where LiteRT does more than move data."""

from bittrue.arithmetic.movement.rules import (
    AddInTurn,
    DecodeRows,
    Join,
    float32_recoding,
    symmetric_rows,
)
from bittrue.arithmetic.rules import BYTES, Table, unary

RULES: Table = {
    "Concatenation": {
        **unary(Join(float32_recoding), ["uint8"]),
        # LiteRT compares the scales of int8 tensors only.
        **unary(Join(), ["int16", "int32", "int64"]),
    },
    "EmbeddingLookup": {
        ("int32", of, to): DecodeRows(symmetric_rows)
        for of in BYTES
        for to in ("float16", "float32")
    },
    "Range": unary(AddInTurn(), ["int32", "int64", "float32"]),
    "ScatterNd": {
        ("int32", dtype, dtype): AddInTurn()
        for dtype in (*BYTES, "int32", "int64", "float32", "bool")
    },
}
