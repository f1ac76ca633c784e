"""Runs native programs under an emulator, in place of this CPU.

A run is a program of its own, with no C library: the kernels, the product's own driver, its tables
and the operands. An emulator adds the few instructions that call the driver.
"""

import subprocess

import llvmlite.binding as llvm
import numpy as np

from bittrue.native import jit
from bittrue.native.driver import driver, driver_source
from support.harness.kernel_calls import replace_runs, sized_invocations

_STATUS_BYTES = 8


def machine_for(architecture, cpu="", features=""):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(f"{architecture}-unknown-linux-gnu")
    return target.create_target_machine(cpu, features, opt=2, jit=True)


def command_output(folder, *command):
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=120
    )
    assert done.returncode == 0, (command, done.stderr[-2000:])
    return done.stdout


class _ForeignCode:
    def __init__(self, *object_files):
        self.object_files = object_files

    def address(self, _name):
        return 0


def emulate(monkeypatch, folder, emulator):
    """Gives a list that gains each program that runs.

    `emulator` has an `isa`, an `architecture`, `compile(source)` for an object file, and
    `run(folder, data, objects)`. That calls `run(schedule, bases, samples)` with the labels of the
    assembly `data`, stores the result at `status`, and returns the bytes from there to `end`.
    """
    runs = []

    def run(sized, arguments, samples):
        own = emulator.compile(driver_source(emulator.architecture))
        objects = {f"{n}.o": x for n, x in enumerate([own, *sized.linked.code.object_files])}
        for name, content in objects.items():
            (folder / name).write_bytes(content)
        memory = emulator.run(folder, _data(sized, arguments, samples, folder), list(objects))
        start = _STATUS_BYTES
        for array in arguments:
            after = np.frombuffer(memory, np.uint8, array.nbytes, start)
            if after.tobytes() != array.tobytes():
                array.reshape(-1).view(np.uint8)[:] = after
            start += array.nbytes
        runs.append(sized)
        return memory[:4] == bytes(4)

    def compile_object(source, _isa):
        # Another architecture would not know this CPU's name.
        return emulator.compile(source.replace(f'"tune-cpu"="{jit.host().tuning}"', ""))

    driver()
    monkeypatch.setattr("bittrue.native.backend.current_isa", lambda: emulator.isa)
    monkeypatch.setattr("bittrue.native.routine.MachineCode", _ForeignCode)
    monkeypatch.setattr("bittrue.native.routine._shared_code", {})
    monkeypatch.setattr("bittrue.native.routine.compile_object", compile_object)
    replace_runs(monkeypatch, run)
    return runs


def _data(sized, arguments, samples, folder):
    data, items, tables = [], [], []

    def stored(label, array):
        (folder / label).write_bytes(array.tobytes())
        return f'{label}: .incbin "{label}"'

    invocations = list(sized_invocations(sized))
    for number, (routine, places) in enumerate(invocations):
        data += [".balign 64", stored(f"constants{number}", routine.constants)]
        items.append(
            f".quad {routine.name}, constants{number}, operands{number}, {len(places)}, "
            f"0, {routine.parts}"
        )
        tables.append(f"operands{number}:")
        for position, place in enumerate(places):
            if isinstance(place, np.ndarray):
                data.append(stored(f"fixed{number}.{position}", place))
                tables.append(f".quad 2, fixed{number}.{position}, 0")
            elif isinstance(place, int):
                tables.append(f".quad 0, {place}, 0")
            else:
                tables.append(f".quad {3 + place.position}, 0, {place.stride}")
    scratch = max(routine.scratch_size for routine, _ in invocations)
    return "\n".join(
        [
            f".data\n.balign 8\nsamples: .quad {samples}",
            f"schedule: .quad items, 1, 0, {len(items)}",
            "bases: .quad arena, scratch, 0" + "".join(f", a{n}" for n in range(len(arguments))),
            "items:",
            *items,
            *tables,
            *data,
            ".balign 8\nstatus: .quad -1",
            *(stored(f"a{n}", array) for n, array in enumerate(arguments)),
            "end:\n.bss",
            f".balign 64\narena: .skip {sized.tensor_bytes + 1}",
            f".balign 64\nscratch: .skip {scratch + 1}\n",
        ]
    )
