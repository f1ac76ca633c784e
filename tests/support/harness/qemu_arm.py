"""Runs native programs as Arm code under qemu-user."""

from dataclasses import dataclass

from bittrue.native import jit
from bittrue.native.isa import Isa
from bittrue.native.isa.neon import NeonDot
from support.harness.emulation import command_output, emulate, machine_for
from support.programs import program

# Calls the driver, and writes its status and all arguments to the standard output.
_START = """
.globl _start
_start:
    ldr x0, =schedule; ldr x1, =bases; ldr x2, =samples; ldr x2, [x2]
    bl run
    ldr x1, =status; str w0, [x1]
    ldr x2, =end; sub x2, x2, x1
1:  mov x0, 1; mov x8, 64; svc 0
    add x1, x1, x0; subs x2, x2, x0; b.gt 1b
    mov x0, 0; mov x8, 93; svc 0
"""


@dataclass(frozen=True)
class _Qemu:
    isa: Isa
    architecture = "aarch64"

    def compile(self, source):
        features = ",".join(f"+{name}" for name in self.isa.needs)
        return jit.compile_source(source, machine_for("aarch64", features=features))

    def run(self, folder, data, objects):
        (folder / "start.s").write_text(_START + data)
        command_output(folder, "aarch64-linux-gnu-as", "start.s", "-o", "start.o")
        command_output(folder, "aarch64-linux-gnu-ld", "start.o", *objects, "-o", "run")
        cpu = "neoverse-n1" if self.isa.needs else "cortex-a53"
        return command_output(folder, "qemu-aarch64", "-cpu", cpu, "run")


def run_on_arm(monkeypatch, folder, isa=None):
    """Gives a list that gains each program that runs."""
    for name in ("aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64"):
        program(name)
    return emulate(monkeypatch, folder, _Qemu(isa or NeonDot()))
