"""What an operator is, whoever's arithmetic it runs in."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from bittrue.arithmetic.rules import Rule
from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput
from bittrue.limits import Limits
from bittrue.ops.attributes import Attributes
from bittrue.registry import Kernel
from bittrue.sizes import is_fixed
from bittrue.tensor import Quantization, Shape, name_of

NUMBERS = ("int8", "uint8", "int16", "int32", "int64", "float16", "float32")
ANY_TYPE = (*NUMBERS, "bool", "uint16", "uint32", "uint64", "float64")
INDEXES = ("int32", "int64")
_LONGEST_ATTRIBUTE = 4096


@dataclass(frozen=True)
class Slot:
    """An operand's position. `datatypes` are the legal ones; profiles cover some of them."""

    name: str
    datatypes: tuple[str, ...] = NUMBERS
    optional: bool = False
    repeated: bool = False
    # It must have the datatype of the operator's main input.
    like_input: bool = False
    # Converters give a channel of all-zero weights the scale zero.
    allows_zero_scale: bool = False


def _one_per_element(call: Call) -> int:
    return sum(each.size for each in (*call.inputs, *call.outputs))


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    inputs: tuple[Slot, ...]
    output: Slot
    # Checks the inputs' shapes against each other and the attributes. Several outputs get a list.
    output_shape: Callable[[Call], Shape | list[Shape]]
    # The reference kernel for each kind of rule. It is prepared from a call and the rule.
    kernels: Mapping[type[Rule], Callable[[Call, Any], Kernel]]
    attributes: type[Attributes] = Attributes
    # How many leading inputs have their datatypes in the registry's key.
    keyed_inputs: int = 1
    work: Callable[[Call], int] = _one_per_element
    more_outputs: tuple[Slot, ...] = ()
    # The position of the input that carries the data.
    main_input: int = 0
    # It never looks at its inputs' values, so its result is known once the shapes are.
    reads_only_shapes: bool = False
    # An output with no quantization of its own takes the main input's.
    keeps_quantization: bool = False
    # One sample's result depends on the others, though the shapes do not show it.
    mixes_samples: Callable[[Call], bool] = lambda _call: False
    # Other names. A vendor's own name maps to the profile that it implies.
    aliases: Mapping[str, str | None] = field(default_factory=dict)

    def slots(self, given: Sequence[bool]) -> list[Slot]:
        """The slots of the inputs that are present, given which positions hold one."""
        return _fill(self.inputs, given, "inputs")

    def output_slots(self, count: int) -> list[Slot]:
        return _fill((self.output, *self.more_outputs), [True] * count, "outputs")

    def parse_attributes(self, attributes: Mapping[str, Any]) -> Attributes:
        for name, value in attributes.items() if isinstance(attributes, Mapping) else ():
            # The validator would report on every element of it.
            if isinstance(value, list) and len(value) > _LONGEST_ATTRIBUTE:
                raise InvalidInput(
                    f"attribute {name!r:.80} has {len(value):,} values; "
                    f"at most {_LONGEST_ATTRIBUTE} fit"
                )
        try:
            return self.attributes.model_validate(attributes)
        except ValidationError as error:
            first = error.errors()[0]
            if not first["loc"]:
                raise InvalidInput(f"attributes: {first['msg']}") from None
            name = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                known = ", ".join(self.attributes.model_fields) or "none"
                raise InvalidInput(f"unknown attribute {name!r:.80}; known: {known}") from None
            got = f" is {attributes[name]!r:.80}" if name in attributes else ""
            raise InvalidInput(f"attribute {name!r:.80}{got}: {first['msg']}") from None

    def datatypes(self, call: Call) -> tuple[str, ...]:
        return tuple(
            name_of(each.dtype) for each in (*call.inputs[: self.keyed_inputs], call.output)
        )

    def legal_datatypes(self) -> Iterator[tuple[str, ...]]:
        """Every value that `datatypes` can have."""
        slots = (*self.inputs[: self.keyed_inputs], self.output)
        for datatypes in itertools.product(*(slot.datatypes for slot in slots)):
            tied = (name for name, slot in zip(datatypes, slots, strict=True) if slot.like_input)
            if all(name == datatypes[self.main_input] for name in tied):
                yield datatypes

    def check_types(self, call: Call) -> None:
        main = call.inputs[self.main_input] if call.inputs else call.output
        for slot, operand in self._operands(call):
            if name_of(operand.dtype) not in slot.datatypes:
                legal = ", ".join(slot.datatypes)
                raise operand.invalid(f"is {operand.dtype}; it must be one of {legal}")
            if slot.like_input and operand.dtype != main.dtype:
                raise operand.invalid(
                    f"is {operand.dtype}; it must be {main.dtype}, like {main.label}"
                )

    def infer(self, call: Call, limits: Limits) -> Call:
        """Completes a call with its output's shape, and checks all that depends on shapes."""
        for operand in call.inputs:
            limits.check_shape(operand.label, operand.shape)
        call = _with_unit_scales(call)
        shapes = self.output_shape(call)
        shapes = shapes if isinstance(shapes, list) else [shapes]
        if len(shapes) != len(call.outputs):
            raise InvalidInput(f"got {len(call.outputs)} outputs, but it gives {len(shapes)}")
        call = call.with_output_shapes(shapes)
        for operand in call.outputs:
            limits.check_shape(operand.label, operand.shape)
        if all(is_fixed(*each.shape) for each in (*call.inputs, *call.outputs)):
            limits.check_work(self.work(call))
        for slot, operand in self._operands(call):
            _check_quantization(operand, slot.allows_zero_scale)
        return call

    def _operands(self, call: Call) -> list[tuple[Slot, Operand]]:
        by_role = {slot.name: slot for slot in self.inputs}
        outputs = zip(self.output_slots(len(call.outputs)), call.outputs, strict=True)
        return [*((by_role[each.role], each) for each in call.inputs), *outputs]


def _with_unit_scales(call: Call) -> Call:
    """With integer parameters no scale is read, so a tensor at zero point 0 may leave it out."""
    given = getattr(call.attributes, "given_integers", ())
    if "multiplier" not in given and not (given and call.op.endswith("Pool2D")):
        return call
    inputs, outputs = (
        tuple(
            replace(x, quantization=Quantization(1.0))
            if x.quantization is None and x.dtype.kind in "iu" and x.role != "output_shape"
            else x
            for x in operands
        )
        for operands in (call.inputs, call.outputs)
    )
    return replace(call, inputs=inputs, outputs=outputs)


def _fill(slots: tuple[Slot, ...], given: Sequence[bool], side: str) -> list[Slot]:
    repeats = bool(slots) and slots[-1].repeated
    positions = [*slots, *slots[-1:] * (repeats * (len(given) - len(slots)))]
    filled = list(itertools.zip_longest(positions, given))
    if any(slot is None if present else slot and not slot.optional for slot, present in filled):
        names = ", ".join(f"[{s.name}]" if s.optional else s.name for s in slots)
        raise InvalidInput(f"got {sum(given)} {side}; they must be ({names}{', ...' * repeats})")
    return [slot for slot, present in filled if present]


def _check_quantization(operand: Operand, allows_zero_scale: bool) -> None:
    quantization = operand.quantization
    if quantization is None or operand.dtype.kind not in "iu":
        return
    for scale in quantization.scales:
        if not (0 < scale < math.inf or (allows_zero_scale and scale == 0)):
            rule = "not negative" if allows_zero_scale else "positive"
            raise operand.invalid(f"has scale {scale:g}; a scale must be finite and {rule}")
    low, high = operand.type_range
    for zero_point in dict.fromkeys(quantization.zero_points):
        if not low <= zero_point <= high:
            raise operand.invalid(
                f"has zero point {zero_point}; for {operand.dtype} it must be {low} to {high}"
            )
    if quantization.axis is not None:
        channels = operand.shape[resolve_axis(quantization.axis, operand, "quantization axis")]
        if len(quantization.scales) != channels:
            raise operand.invalid(
                f"has {len(quantization.scales)} scales for the {channels} channels on axis "
                f"{quantization.axis}; give one scale, or one per channel"
            )


def resolve_axis(axis: int, operand: Operand, what: str = "axis") -> int:
    rank = len(operand.shape)
    if not -rank <= axis < rank:
        raise operand.invalid(f"has rank {rank}, so it has no {what} {axis}")
    return axis % rank


def same_shape(call: Call) -> Shape:
    return call.input.shape
