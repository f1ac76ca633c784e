"""A While with a known count as one kernel: its body's kernels, written inside a loop."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bittrue.backend import Repeat, Step
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Inlined
from bittrue.native.fusion import fuse
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering, lowerings
from bittrue.native.unit import Unit
from bittrue.ops.movement.slice import DynamicUpdateSlice
from bittrue.sizes import is_fixed
from bittrue.tensor import Array

# Compiling one function takes more than its share of time as it grows.
_MAX_STEPS = 256


@dataclass(frozen=True)
class Body:
    repeat: Repeat
    units: Sequence[Unit]

    @property
    def wiring(self) -> object:
        """All that the kernel depends on beside its own call and those of the units."""
        repeat = self.repeat
        constants = {index: each.tobytes() for index, each in repeat.constants.items()}
        tensors = [(each.inputs, each.outputs) for each in self.units]
        return repeat.count, repeat.inputs, repeat.outputs, constants, tensors


def unit_of(step: Step, isa: Isa) -> Unit:
    if step.repeat is None:
        return Unit.of(step, isa, lowerings()[type(step.kernel)])
    body = Body(step.repeat, [unit_of(each, isa) for each in step.repeat.steps])
    return replace(Unit.of(step, isa, Lowering(Body, _write_loop)), reference=body)


def _write_loop(b: Builder, isa: Isa, body: Body, call: Call) -> None:
    """The node's outputs hold what the loop carries."""
    repeat = body.repeat
    if len(body.units) > _MAX_STEPS:
        raise Unsupported(f"a native loop has at most {_MAX_STEPS} nodes")
    units = fuse(body.units, set(repeat.outputs))
    if not {*repeat.outputs} <= {
        *repeat.inputs,
        *repeat.constants,
        *(i for x in units for i in x.outputs),
    }:
        raise Unsupported("a native loop gives no value that follows the free sizes")
    for position, held in enumerate(b.outputs):
        _copy(b, isa, b.input(position), held)
    buffers = dict(zip(repeat.inputs, b.outputs, strict=True))
    buffers |= _updated_in_place(repeat, units, b.outputs)
    for _ in b.loop(repeat.count):
        for unit in units:
            for tensor, operand in zip(unit.outputs, unit.call.outputs, strict=True):
                if tensor not in buffers:
                    buffers[tensor] = b.scratch(operand.dtype, operand.size)
            for _ in b.when_nonnegative(sum(each.size for each in unit.call.outputs) - 1):
                unit.write(_Inside(b, unit, buffers), isa, unit.reference, unit.call)
        changes = []
        for tensor, held in zip(repeat.outputs, b.outputs, strict=True):
            result = buffers.get(tensor) or b.constant(repeat.constants[tensor])
            if result is not held and tensor in repeat.inputs:
                # It passes to another place, and its own may be overwritten first.
                result, moved = b.scratch(held.dtype, held.size), result
                _copy(b, isa, moved, result)
            changes += [] if result is held else [(result, held)]
        for result, held in changes:
            _copy(b, isa, result, held)


def _updated_in_place(
    repeat: Repeat, units: Sequence[Unit], held: Sequence[Buffer]
) -> dict[int, Buffer]:
    """Copying a whole sequence to set one of its rows would take the square of its length."""
    reads = Counter([*repeat.outputs, *(tensor for unit in units for tensor in unit.inputs)])
    updates = {
        (x.inputs[0], x.outputs[0]) for x in units if type(x.reference) is DynamicUpdateSlice
    }
    return {
        after: buffer
        for before, after, buffer in zip(repeat.inputs, repeat.outputs, held, strict=True)
        if (before, after) in updates and reads[before] == reads[after] == 1
    }


class _Inside(Inlined):
    """A constant gets memory only if the kernel reads it as it stands. Most pack theirs."""

    def __init__(self, outer: Builder, unit: Unit, buffers: dict[int, Buffer]) -> None:
        outputs = [buffers[tensor] for tensor in unit.outputs]
        super().__init__(outer, (), outputs[0])
        self.outputs, self._buffers, self._unit, self._call = outputs, buffers, unit, unit.call

    def input(self, position: int = 0) -> Buffer:
        tensor, operand = self._unit.inputs[position], self._call.inputs[position]
        if tensor not in self._buffers:
            if operand.data is None:
                raise Unsupported("a native loop reads no value that follows the free sizes")
            self._buffers[tensor] = self.constant(operand.data)
        return self._buffers[tensor]

    def table(self, example: Array, size: int) -> Buffer:
        if not is_fixed(*(x.size for x in (*self._call.inputs, *self._call.outputs))):
            raise Unsupported("a native loop has no tables that follow the free sizes")
        return self.constant(example)


def _copy(b: Builder, isa: Isa, source: Buffer, target: Buffer) -> None:
    source, target = source.view(np.uint8), target.view(np.uint8)
    for offset, lanes in b.vectors(source.size, 4 * isa.lanes):
        target.store(offset, source.load(offset, lanes))
