"""Reads an operator's options. One that nothing reads is refused, since it may change a result."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import tflite

from bittrue.errors import InvalidModel, Unsupported
from bittrue.formats.flatbuffer import Access
from bittrue.formats.tflite import schema
from bittrue.formats.tflite.circle_builtins import CircleBuiltin
from bittrue.formats.tflite.custom import read_custom_options

_TABLE_NAMES = schema.names_of(tflite.BuiltinOptions)
_TAKEN_TABLES = {builtin.table for builtin in schema.known_builtins()}


def read_attributes(
    access: Access, node: Any, builtin: schema.Builtin, owner: str
) -> dict[str, Any]:
    if node.BuiltinOptions2Type():
        raise Unsupported("a second table of options is not supported")
    if builtin.custom:
        return _custom_attributes(access, node, builtin, owner)
    options = _options(node, builtin)
    if options is None:
        # LiteRT passes over another operator's table. Any other may be a new one of this operator.
        if _TABLE_NAMES.get(node.BuiltinOptionsType(), "") not in _TAKEN_TABLES:
            _refuse_slots(access, node, ())
        return _zeroed(builtin)
    slots = _slots(type(options).__name__)
    _refuse_slots(access, node, slots.values())
    read = {field for each in builtin.options for field in each.fields}
    unread = slots.keys() - read - {*builtin.subgraphs, *builtin.ignored}
    if found := [f"{x} number {code}" for x in sorted(unread) if (code := getattr(options, x)())]:
        raise Unsupported(f"{' and '.join(found)} is not supported")
    return {each.attribute: _attribute(access, options, each) for each in builtin.options}


def read_circle_attributes(access: Access, node: Any, builtin: CircleBuiltin) -> dict[str, Any]:
    _refuse_slots(access, node, (slot for slot, *_ in builtin.fields.values()))
    stored = node.BuiltinOptions()
    return builtin.attributes(access.read(stored.Pos if stored else None, builtin.fields))


def subgraph_numbers(node: Any, builtin: schema.Builtin, owner: str) -> list[int]:
    options = _options(node, builtin)
    if options is None and builtin.subgraphs:
        raise InvalidModel(f"{owner} ({builtin.op}) does not name its subgraphs")
    return [getattr(options, field)() for field in builtin.subgraphs]


class _SlotFinder:
    """Stands in for a builder. Only the generated functions that add a field know its slot."""

    slot = 0

    def __getattr__(self, _method: str) -> Any:
        return lambda slot, *_: setattr(self, "slot", slot)


@cache
def _slots(table: str) -> Mapping[str, int]:
    slots, finder, prefix = {}, _SlotFinder(), f"{table}Add"
    for name, add in vars(tflite).items():
        if name.startswith(prefix):
            add(finder, 0)
            slots[name.removeprefix(prefix)] = finder.slot
    return slots


def _refuse_slots(access: Access, node: Any, known: Iterable[int]) -> None:
    stored = node.BuiltinOptions()
    if stored and (unknown := sorted(access.filled_slots(stored.Pos).difference(known))):
        numbers = ", ".join(map(str, unknown))
        raise Unsupported(f"field {numbers:.200} of its options is newer than the reader")


def _options(node: Any, builtin: schema.Builtin) -> Any:
    stored = node.BuiltinOptions()
    if builtin.table is None or stored is None:
        return None
    if node.BuiltinOptionsType() != getattr(tflite.BuiltinOptions, builtin.table):
        return None
    options = getattr(tflite, builtin.table)()
    options.Init(stored.Bytes, stored.Pos)
    return options


def _zeroed(builtin: schema.Builtin) -> dict[str, Any]:
    """LiteRT reads a missing table of options as zeros, which are not always our defaults."""
    return {
        each.attribute: _decoded(each, (0,) * len(each.fields))
        for each in builtin.options
        if not (each.is_vector or each.is_text) and (each.names is None or 0 in each.names)
    }


def _custom_attributes(
    access: Access, node: Any, builtin: schema.Builtin, owner: str
) -> dict[str, Any]:
    keys = [field for option in builtin.options for field in option.fields]
    stored = read_custom_options(bytes(access.numbers(node, "CustomOptions")), keys, owner)
    return {
        option.attribute: _decoded(option, tuple(stored[field] for field in option.fields))
        for option in builtin.options
        if all(field in stored for field in option.fields)
    }


def _attribute(access: Access, options: Any, option: schema.Option) -> Any:
    if option.is_vector:
        return tuple(access.numbers(options, option.fields[0]))
    if option.is_text:
        return access.text(getattr(options, option.fields[0])())
    return _decoded(option, tuple(getattr(options, field)() for field in option.fields))


def _decoded(option: schema.Option, values: tuple[Any, ...]) -> Any:
    if option.names is None:
        return values if len(values) > 1 else values[0]
    if values[0] not in option.names:
        raise Unsupported(f"{option.attribute} number {values[0]} is not supported")
    return option.names[values[0]]
