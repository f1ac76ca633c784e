"""The JSON form of a set of cases. The other forms hold it too, with or without the values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bittrue import Tensor
from bittrue.conformance.vectors.generate import Case
from bittrue_service.wire.encode import describe, json_data

FORMAT = "bittrue-vectors"
# Raise it only for a change that an older reader would misread, and keep reading the old one.
FORMAT_VERSION = 1
MANIFEST, JSON_MEMBER = "manifest", "vectors.json"


@dataclass(frozen=True)
class Vectors:
    op: str
    seed: int
    cases: tuple[Case, ...]


def folder(position: int) -> str:
    return f"case{position:03}"


def array_name(position: int, side: str, number: int) -> str:
    """`side` is "input" or "output"."""
    return f"{folder(position)}_{side}{number}"


def _inline(_name: str, tensor: Tensor) -> dict[str, Any]:
    return {"data": json_data(tensor.data)}


def as_document(
    vectors: Vectors, values: Callable[[str, Tensor], dict[str, Any]] = _inline
) -> dict[str, Any]:
    """`values` gives the fields that stand for a tensor's values, from its name in an archive."""

    def body(position: int, case: Case) -> dict[str, Any]:
        tensors = {
            f"{side}s": [
                x
                and describe(x.name, x.data, x.quantization)
                | values(array_name(position, side, number), x)
                for number, x in enumerate(operands)
            ]
            for side, operands in (("input", case.inputs), ("output", case.outputs))
        }
        parameters: dict[str, Any] = {
            "profile": case.profile,
            "purpose": case.purpose,
            "catches": case.catches,
            "differs_from": case.differs_from,
        }
        if case.integer_parameters:
            parameters["integer_parameters"] = case.integer_parameters
        return {"id": case.id, "parameters": parameters, "attributes": case.attributes, **tensors}

    profiles = ",".join(dict.fromkeys(each.profile for each in vectors.cases))
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "op": vectors.op,
        "seed": vectors.seed,
        "parameters": {"profile": profiles, "backend": "reference"},
        "cases": [body(*each) for each in enumerate(vectors.cases)],
    }
