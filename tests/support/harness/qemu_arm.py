"""Runs native programs as Arm code under qemu-user, in place of this CPU's.

A run is a small executable: the kernels, the product's own driver, its tables, and the operands.
"""

import struct
import subprocess
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from bittrue.native import jit
from bittrue.native.driver import driver, driver_source
from bittrue.native.isa.neon import NeonDot
from support.harness.kernel_calls import replace_runs, sized_invocations
from support.programs import program

# Calls the driver, and writes its status and all arguments to the standard output.
_START = """
.globl _start
_start:
    ldr x0, =schedule; ldr x1, =bases; ldr x2, ={samples}
    bl run
    ldr x1, =status; str w0, [x1]
    ldr x2, =end; sub x2, x2, x1
1:  mov x0, 1; mov x8, 64; svc 0
    add x1, x1, x0; subs x2, x2, x0; b.gt 1b
    mov x0, 0; mov x8, 93; svc 0
"""


def arm_machine(features="+dotprod"):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("aarch64-unknown-linux-gnu")
    return target.create_target_machine(features=features, opt=2, jit=True)


@cache
def _driver_object():
    return jit.compile_source(driver_source("aarch64"), arm_machine())


class _ArmCode:
    def __init__(self, *object_files):
        self.object_files = object_files

    def address(self, _name):
        return 0


def run_on_arm(monkeypatch, folder, isa=None):
    """Gives a list that gains each program that runs."""
    tools = [program(x) for x in ("aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64")]
    runs, isa = [], isa or NeonDot()
    features = ",".join(f"+{name}" for name in isa.needs)

    def run(sized, arguments, samples):
        objects = {
            f"{n}.o": x for n, x in enumerate([_driver_object(), *sized.linked.code.object_files])
        }
        for name, content in objects.items():
            (folder / name).write_bytes(content)
        (folder / "start.s").write_text(_assembly(sized, arguments, samples, folder))
        for command in (
            [tools[0], "start.s", "-o", "start.o"],
            [tools[1], "start.o", *objects, "-o", "run"],
            [tools[2], "-cpu", "neoverse-n1" if isa.needs else "cortex-a53", "run"],
        ):
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
            assert done.returncode == 0, (command, done.stderr[-2000:])
        start = 8
        for array in arguments:
            after = np.frombuffer(done.stdout, np.uint8, array.nbytes, start)
            if after.tobytes() != array.tobytes():
                array.reshape(-1).view(np.uint8)[:] = after
            start += array.nbytes
        runs.append(sized)
        return struct.unpack_from("<i", done.stdout) == (0,)

    driver()
    monkeypatch.setattr("bittrue.native.backend.current_isa", lambda: isa)
    monkeypatch.setattr("bittrue.native.routine.MachineCode", _ArmCode)
    monkeypatch.setattr("bittrue.native.routine._shared_code", {})
    monkeypatch.setattr(jit, "target_machine", lambda _isa: arm_machine(features))
    replace_runs(monkeypatch, run)
    return runs


def _assembly(sized, arguments, samples, folder):
    data, items, tables = [], [], []

    def stored(label, array):
        (folder / label).write_bytes(array.tobytes())
        return f'{label}: .incbin "{label}"'

    invocations = list(sized_invocations(sized))
    for number, (routine, places) in enumerate(invocations):
        data.append(stored(f"constants{number}", routine.constants))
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
            _START.format(samples=samples),
            ".data\n.balign 8",
            f"schedule: .quad items, 1, 0, {len(items)}",
            "bases: .quad arena, scratch, 0" + "".join(f", a{n}" for n in range(len(arguments))),
            "items:",
            *items,
            *tables,
            *data,
            ".balign 8\nstatus: .quad 0",
            *(stored(f"a{n}", array) for n, array in enumerate(arguments)),
            f"end:\n.bss\narena: .skip {sized.tensor_bytes + 1}\nscratch: .skip {scratch + 1}\n",
        ]
    )
