"""The registry as JSON."""

from typing import Any

import numpy as np

from bittrue.ops.examples import EXAMPLES, Example
from bittrue.ops.operator import Operator, Slot
from bittrue.runtime.catalog import default_catalog
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.reply import describe, json_data, spell


def describe_catalog() -> dict[str, Any]:
    catalog = default_catalog()
    return {
        "ops": [describe_operator(operator) for _, operator in sorted(catalog.operators.items())],
        "profiles": [
            {"name": name, "follows": profile.follows, "checked_against": profile.checked_against}
            for name, profile in sorted(catalog.profiles.items())
        ],
    }


def describe_operator(operator: Operator) -> dict[str, Any]:
    backends: dict[tuple[tuple[str, ...], str], list[str]] = {}
    for key in sorted(key for key in default_catalog().registry if key.op == operator.name):
        backends.setdefault((_names(key.datatypes), key.profile), []).append(key.backend)
    schema = operator.attributes.model_json_schema()
    example = EXAMPLES.get(operator.name)
    return {
        "name": operator.name,
        "aliases": list(operator.aliases),
        "inputs": [_operand(slot) for slot in operator.inputs],
        "outputs": [_operand(operator.output)],
        "attributes": {
            name: {**field, "required": name in schema.get("required", ())}
            for name, field in schema["properties"].items()
        },
        "datatypes": sorted({datatypes for datatypes, _ in backends}),
        "profiles": sorted({profile for _, profile in backends}),
        "backends": sorted({each for names in backends.values() for each in names}),
        "kernels": [
            {"datatypes": datatypes, "profile": profile, "backends": names}
            for (datatypes, profile), names in backends.items()
        ],
        "example": example and _request(operator, example),
    }


def _names(datatypes: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(NAMES[np.dtype(each)] for each in datatypes)


def _operand(slot: Slot) -> dict[str, Any]:
    flags = {"optional": slot.optional, "repeated": slot.repeated}
    return {"name": slot.name, "datatypes": _names(slot.datatypes), **flags}


def _request(operator: Operator, example: Example) -> dict[str, Any]:
    slots, output = operator.slots([True] * len(example.inputs)), example.output
    inputs = [
        {**describe(slot.name, tensor.data, tensor.quantization), "data": json_data(tensor.data)}
        for slot, tensor in zip(slots, example.inputs, strict=True)
    ]
    outputs = [{"datatype": NAMES[output.dtype], **spell(output.quantization)}]
    return {"attributes": dict(example.attributes), "inputs": inputs, "outputs": outputs}
