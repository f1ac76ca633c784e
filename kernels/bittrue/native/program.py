"""Links generated kernels into a program that runs them all in one foreign call.

ctypes releases the GIL for the length of each call.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from bittrue.call import Call
from bittrue.native.builder import Builder
from bittrue.native.isa import Isa
from bittrue.native.jit import MachineCode
from bittrue.native.memory import address, aligned_bytes, aligned_size, arena_address
from bittrue.tensor import Array

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64


class Routine:
    """One kernel's generated function, before it is compiled. Alone, it is also a Task."""

    def __init__(self, builder: Builder, call: Call, isa: Isa) -> None:
        self.isa = isa
        self.parts = builder.part_count
        self.inputs = sorted(builder.used_inputs)
        self.operand_sizes = [
            x.nbytes for x in (*(call.inputs[i] for i in self.inputs), *call.outputs)
        ]
        self.scratch_size = builder.scratch_size
        self.constants = aligned_bytes(len(builder.constants))
        self.constants[:] = np.frombuffer(builder.constants, np.uint8)
        self.declarations = builder.code.declarations
        outputs = (f"output{n}" for n in range(len(call.outputs)))
        pointers = [*(f"input{i}" for i in self.inputs), *outputs, "constants", "scratch"]
        parameters = "".join(f"ptr noalias %{name}, " for name in pointers)
        self.definition = (
            f"({parameters}i64 %first, i64 %last) #0 {{\n{builder.code.body}\nret void\n}}"
        )

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        self._compiled.run(inputs, outputs, parts)

    @cached_property
    def _compiled(self) -> "CompiledRoutine":
        places = [Argument(position, 0) for position in range(len(self.operand_sizes))]
        return Program([Invocation(self, places)], 0).tasks[0]


@dataclass(frozen=True)
class InArena:
    offset: int


@dataclass(frozen=True)
class Argument:
    """One of the caller's arrays. `stride` bytes part its samples; a constant has none."""

    position: int
    stride: int


Place: TypeAlias = InArena | Argument


@dataclass(frozen=True)
class Invocation:
    """A routine, and where its used inputs and its outputs are."""

    routine: Routine
    places: Sequence[Place]


_in_use: WeakValueDictionary[tuple[str, Isa], MachineCode] = WeakValueDictionary()


def _shared_code(source: str, isa: Isa) -> MachineCode:
    """Programs that differ only in their constants share their code, while any of them lives."""
    code = _in_use.get((source, isa))
    if code is None:
        code = _in_use[source, isa] = MachineCode(source, isa)
    return code


class Program:
    """The arena holds `tensor_bytes` of tensors, then the scratch memory of one kernel."""

    def __init__(self, invocations: Sequence[Invocation], tensor_bytes: int) -> None:
        routines = [each.routine for each in invocations]
        # Layers that differ only in their constants share one function.
        names = {text: f"kernel{n}" for n, text in enumerate({r.definition: 0 for r in routines})}
        scratch_offset = aligned_size(tensor_bytes)
        self._arena_size = scratch_offset + max(routine.scratch_size for routine in routines)
        code = _shared_code(program_source(invocations, names, scratch_offset), routines[0].isa)
        self.tasks = [CompiledRoutine(r, code, names[r.definition]) for r in routines]
        self._constants = (_POINTER * len(routines))(*(address(r.constants) for r in routines))
        self._entry = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER, _INTEGER)(
            code.address("run")
        )

    def run(self, arguments: Sequence[Array], samples: int) -> None:
        """The arrays must be contiguous, and hold `samples` samples each."""
        table = (_POINTER * len(arguments))(*map(address, arguments))
        self._entry(table, self._constants, arena_address(self._arena_size), samples)


class CompiledRoutine:
    def __init__(self, routine: Routine, code: MachineCode, name: str) -> None:
        self.parts = routine.parts
        self._inputs, self._sizes = routine.inputs, routine.operand_sizes
        self._constants, self._scratch_size = routine.constants, routine.scratch_size
        self._code = code
        pointers = [_POINTER] * (len(self._sizes) + 2)
        self._function = ctypes.CFUNCTYPE(None, *pointers, _INTEGER, _INTEGER)(code.address(name))

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        arrays = [*(inputs[position] for position in self._inputs), *outputs]
        if [x.nbytes if x.flags.c_contiguous else None for x in arrays] != self._sizes:
            raise AssertionError("the arrays are not those that the kernel was generated for")
        memory = address(self._constants), arena_address(self._scratch_size)
        self._function(*map(address, arrays), *memory, parts.start, parts.stop)


def program_source(
    invocations: Sequence[Invocation], names: dict[str, str], scratch_offset: int
) -> str:
    declarations = sorted({line for each in invocations for line in each.routine.declarations})
    lines = [
        *declarations,
        *(f"define void @{name}{definition}" for definition, name in names.items()),
        'attributes #0 = { nounwind "prefer-vector-width"="512" }',
        "define void @run(ptr %arguments, ptr %constants, ptr %arena, i64 %samples) nounwind {",
        "entry:",
        f"%scratch = getelementptr i8, ptr %arena, i64 {scratch_offset}",
        "br label %top",
        "top:",
        "%sample = phi i64 [0, %entry], [%next, %top]",
    ]
    for number, each in enumerate(invocations):
        pointers = [f"%p{number}.{position}" for position in range(len(each.places))]
        for pointer, place in zip(pointers, each.places, strict=True):
            lines += _locate(pointer, place)
        lines += _load_entry(f"%c{number}", "%constants", number)
        operands = "".join(f"ptr {name}, " for name in (*pointers, f"%c{number}", "%scratch"))
        callee = names[each.routine.definition]
        lines.append(f"call void @{callee}({operands}i64 0, i64 {each.routine.parts})")
    lines += [
        "%next = add i64 %sample, 1",
        "%again = icmp slt i64 %next, %samples",
        "br i1 %again, label %top, label %end",
        "end:",
        "ret void",
        "}",
    ]
    return "\n".join(lines)


def _locate(name: str, place: Place) -> list[str]:
    if isinstance(place, InArena):
        return [f"{name} = getelementptr i8, ptr %arena, i64 {place.offset}"]
    return [
        *_load_entry(f"{name}.base", "%arguments", place.position),
        f"{name}.offset = mul i64 %sample, {place.stride}",
        f"{name} = getelementptr i8, ptr {name}.base, i64 {name}.offset",
    ]


def _load_entry(name: str, table: str, position: int) -> list[str]:
    return [
        f"{name}.entry = getelementptr ptr, ptr {table}, i64 {position}",
        f"{name} = load ptr, ptr {name}.entry",
    ]
