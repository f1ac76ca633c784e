"""The registry as JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from bittrue.api.selection import backends_of
from bittrue.ops import built_in_examples
from bittrue.ops.examples import Example
from bittrue.ops.operator import Operator, Slot
from bittrue.runtime.catalog import default_catalog
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.encode import describe, json_data, spell


def describe_catalog() -> dict[str, Any]:
    catalog = default_catalog()
    operators = sorted(catalog.operators.items())
    return {
        # As text at once: all their kernels as objects would leave the heap 15 MB larger.
        "ops": [orjson.Fragment(orjson.dumps(describe_operator(x))) for _, x in operators],
        "profiles": [
            {"name": name, "follows": profile.follows, "checked_against": profile.checked_against}
            for name, profile in sorted(catalog.profiles.items())
        ],
    }


def describe_operator(operator: Operator) -> dict[str, Any]:
    backends = {
        (_names(key.datatypes), key.profile): backends_of(key)
        for key in sorted(default_catalog().registry.keys(operator.name))
    }
    schema = operator.attributes.model_json_schema()
    example = built_in_examples().get(operator.name)
    return {
        "name": operator.name,
        "aliases": list(operator.aliases),
        "inputs": [_operand(slot) for slot in operator.inputs],
        "outputs": [_operand(slot) for slot in (operator.output, *operator.more_outputs)],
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
    slots = iter(operator.slots([each is not None for each in example.inputs]))
    inputs = [
        x and {**describe(next(slots).name, x.data, x.quantization), "data": json_data(x.data)}
        for x in example.inputs
    ]
    specs = example.output if isinstance(example.output, Sequence) else [example.output]
    outputs = [{"datatype": NAMES[each.dtype], **spell(each.quantization)} for each in specs]
    return {"attributes": dict(example.attributes), "inputs": inputs, "outputs": outputs}
