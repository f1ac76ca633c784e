"""Which operands a case has, and their datatypes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bittrue.conformance.vectors.draft import Draft, Outline, Part
from bittrue.conformance.vectors.general import Template, is_structural
from bittrue.errors import InvalidInput
from bittrue.limits import Limits
from bittrue.ops.operator import Operator, Slot
from bittrue.runtime.catalog import default_catalog

_NEUTRAL_PROFILE = "litert"


def completed(operator: Operator, outline: Outline, limits: Limits) -> Outline:
    """Adds open parts. Inputs that hold every required one are complete, as for `infer`."""
    template, inputs, outputs = Template.of(operator), list(outline.inputs), list(outline.outputs)
    required = max((n + 1 for n, x in enumerate(operator.inputs) if not x.optional), default=0)
    if len(inputs) < required:
        usual = [each is not None for each in template.inputs] or [True] * required
        inputs += [Part() if is_usual else None for is_usual in usual[len(inputs) :]]
    outputs = outputs or [Part() for _ in range(len(template.outputs) or 1)]
    given = [(position, part) for position, part in enumerate(inputs) if part]
    slots = operator.slots([each is not None for each in inputs])
    for slot, (position, part) in zip(slots, given, strict=True):
        _check(f"input {position}", slot, part, limits)
        inputs[position] = replace(part, name=part.name or slot.name)
    for position, slot in enumerate(operator.output_slots(len(outputs))):
        part = outputs[position]
        _check(f"output {position}", slot, part, limits)
        outputs[position] = replace(part, name=part.name or f"output{position}")
    return replace(outline, inputs=inputs, outputs=outputs)


def _check(label: str, slot: Slot, part: Part, limits: Limits) -> None:
    """What builders rely on. The operator checks the rest."""
    limits.check_shape(label, part.sizes)
    if part.dtype is not None and part.dtype.name not in slot.datatypes:
        raise InvalidInput(
            f"{label} is {part.dtype}; it must be one of {', '.join(slot.datatypes)}"
        )
    for scale in () if part.scales is None else (part.scales.min(), part.scales.max()):
        if not (0 < scale < math.inf or (scale == 0 and slot.allows_zero_scale)):
            raise InvalidInput(f"{label} has scale {scale:g}; a scale must be finite and positive")


def kernel_datatypes(operator: Operator, outline: Outline) -> list[tuple[str, ...]]:
    """Those that the profile has, of the registry's keys that agree with what is fixed."""
    catalog, parts = default_catalog(), _keyed(operator, outline.inputs, outline.outputs)
    given = [each for each in outline.inputs if each]
    slots = operator.slots([each is not None for each in outline.inputs])
    main = min(operator.main_input, len(parts) - 1)
    fixed = [(n, x.dtype.name) for n, x in enumerate(parts) if x.dtype is not None]
    fixed += [
        (main, part.dtype.name)
        for slot, part in zip(slots, given, strict=True)
        if slot.like_input and part.dtype is not None
    ]
    keys = [
        key
        for key in catalog.registry.keys(operator.name)
        if all(key.datatypes[n] == name for n, name in fixed)
        and all(map(_can_hold, parts, key.datatypes))
    ]
    if outline.profile is None:
        profiles = {_NEUTRAL_PROFILE}
    else:
        choices = catalog.parse_profiles(outline.profile)
        profiles = {each.profile for each in choices if each.op in (None, operator.name)}
    # With none left, the case is refused in the registry's own words.
    keys = [key for key in keys if key.profile in profiles] or keys
    return sorted({key.datatypes for key in keys})


def _can_hold(part: Part, datatype: str) -> bool:
    if part.zero_points is None or part.dtype is not None:
        return True
    if np.dtype(datatype).kind not in "iu":
        return False
    limits = np.iinfo(datatype)
    return bool(limits.min <= part.zero_points.min() and part.zero_points.max() <= limits.max)


def _keyed(
    operator: Operator, inputs: Sequence[Part | None], outputs: Sequence[Part]
) -> list[Part]:
    return [*[each for each in inputs if each][: operator.keyed_inputs], outputs[0]]


def offer_datatypes(
    draft: Draft, able: Sequence[tuple[str, ...]], is_unsigned: bool, from_quantized: bool
) -> None:
    """The example's, if possible. `from_quantized` turns Quantize into a requantization."""
    operator, template = draft.operator, Template.of(draft.operator)
    given = [(n, part) for n, part in enumerate(draft.inputs) if part]
    examples = {id(part): x.data.dtype for n, part in given if (x := template.input(n))}
    examples |= {id(x): y.dtype for n, x in enumerate(draft.outputs) if (y := template.output(n))}
    keyed = _keyed(operator, draft.inputs, draft.outputs)
    wished = [examples.get(id(part), np.dtype("int8")).name for part in keyed]
    if from_quantized and operator.name == "Quantize":
        wished[0] = "int8"
    if is_unsigned:
        wished = ["uint8" if each == "int8" else each for each in wished]

    def misfit(datatypes: tuple[str, ...]) -> tuple[int, ...]:
        kept = sum(a != b for a, b in zip(datatypes, wished, strict=True))
        is_byte = [np.dtype(each).itemsize == 1 for each in datatypes]
        return len(set(datatypes)) > len(set(wished)), kept, -sum(is_byte)

    chosen = min(able, key=misfit, default=None)
    if chosen is None:
        known = [each.dtype.name for each in keyed if each.dtype is not None]
        chosen = tuple(known[:1] * len(keyed) if len(set(wished)) == 1 and known else wished)
    for part, datatype in zip(keyed, chosen, strict=True):
        part.offer(dtype=datatype)
    successors = {examples.get(id(part)): part.type for part in keyed[::-1]}
    slots = operator.slots([each is not None for each in draft.inputs])
    by_role = {slot.name: part for slot, (_, part) in zip(slots, given, strict=True)}
    main = given[operator.main_input][1]
    for slot, (position, part) in zip(slots, given, strict=True):
        usual = examples.get(id(part))
        if slot.like_input:
            part.offer(dtype=main.dtype)
        elif slot.name.endswith("_zero_point"):
            part.offer(dtype=by_role.get(slot.name.removesuffix("_zero_point"), draft.output).dtype)
        elif slot.name.endswith("bias") and main.dtype is not None:
            wide = "int64" if "int64" in slot.datatypes and slot.name == "bias" else "int32"
            part.offer(dtype={"float32": "float32", "int16": wide}.get(main.dtype.name, "int32"))
        elif is_structural(slot, template.input(position)) or slot.name in ("w", "b"):
            part.offer(dtype=usual)
        elif main.dtype == np.float32 and usual is not None and usual.kind in "iu":
            part.offer(dtype=usual if examples.get(id(main)) == np.float32 else main.dtype)
        successor = successors.get(usual, usual)
        is_legal = successor is not None and successor.name in slot.datatypes
        part.offer(dtype=successor if is_legal else slot.datatypes[0])
    for slot, part in zip(operator.output_slots(len(draft.outputs)), draft.outputs, strict=True):
        usual = examples.get(id(part), main.type)
        part.offer(dtype=main.dtype if slot.like_input else successors.get(usual, usual))
