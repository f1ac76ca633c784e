"""Runs native programs as AVX-512 VNNI code in Bochs, on a PC with no operating system.

A ROM of ours enters 64-bit mode and calls the program. Bochs's debugger then saves the results.
"""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bittrue.native import jit
from bittrue.native.isa.vnni import Avx512Vnni
from support.harness.emulation import command_output, emulate, machine_for
from support.programs import program

_ROM, _PROGRAM, _STACK_BYTES, _BLOCK = 0xFFFF0000, 2**20, 2**20, 2**17

# It runs from reset. Its page tables map the first 4 GiB to themselves, with four entries.
_FIRMWARE = f"""
.section .rom, "ax"
rom:
    .quad gigabytes + 0x23
.balign 4096
gigabytes:
    .irp n, 0, 1, 2, 3; .quad \\n << 30 | 0xe3; .endr
.balign 4096
segments:
    .quad 0, 0x00209b0000000000
segments_register:
    .word 15; .long segments
.code16
reset:
    lgdtl %cs:segments_register - rom
    movl ${_ROM}, %ebx; movl %ebx, %cr3
    movl $1 << 5 | 1 << 9 | 1 << 10 | 1 << 18, %ebx; movl %ebx, %cr4  # PAE, SSE and XSAVE
    movl $0xc0000080, %ecx; movl $1 << 8, %eax; xorl %edx, %edx; wrmsr  # Long mode
    movl $1 << 31 | 1 << 1 | 1, %ebx; movl %ebx, %cr0  # Paging and protection
    ljmpl $8, $long_mode
.code64
long_mode:
    # Bochs assigns its memory to blocks as they are touched, and has loaded the program in a row.
    movl ${_PROGRAM}, %ebx
1:  cmpb $0, (%rbx); addl ${_BLOCK}, %ebx; cmpl $end + {_BLOCK}, %ebx; jb 1b
    xorl %ecx, %ecx; movl $0b11100111, %eax; xsetbv  # The state of x87, SSE, AVX and AVX-512
    movl $stack, %esp
    movl $schedule, %edi; movl $bases, %esi; movl $samples, %edx; movq (%rdx), %rdx
    movl $run, %eax; call *%rax
    movl $status, %ebx; movl %eax, (%rbx)
    xchgw %bx, %bx  # The debugger's breakpoint
.org 0xfff0
.code16
    jmp reset
.balign 16
.bss
.skip {_STACK_BYTES}
stack:
"""
_LAYOUT = f"""SECTIONS {{
    .program {_PROGRAM} : {{ *(.text* .ltext* .rodata* .lrodata* .data*) }}
    .bss : {{ *(.bss) }}
    memory_end = .;
    .rom {_ROM} : {{ *(.rom) }}
    /DISCARD/ : {{ *(.eh_frame .note*) }}
}}"""
_MACHINE = f"""
cpu: model=tigerlake, reset_on_triple_fault=0
romimage: file=rom.bin, address={_ROM:#x}
optramimage1: file=program.bin, address={_PROGRAM:#x}
vgaromimage: file=/usr/share/vgabios/vgabios.bin
display_library: term
sound: driver=dummy
magic_break: enabled=1
panic: action=fatal
log: bochs.log
"""
# Bochs 2.7 scales the short displacement of EVEX vpextrw wrongly, so the long form is asked for.
_MISREAD = re.compile(r"^\t(?=vpextrw\t.*\()", re.MULTILINE)


@dataclass(frozen=True)
class _Bochs:
    isa: Avx512Vnni
    architecture = "x86_64"

    def compile(self, source):
        machine = machine_for("x86_64", "icelake-server" if self.isa.has_vbmi else "cascadelake")
        assembly = jit.compile_source(source, machine, as_assembly=True)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "code.s").write_text(_MISREAD.sub("\t{disp32} ", assembly))
            command_output(folder, "as", "code.s", "-o", "code.o")
            return Path(folder, "code.o").read_bytes()

    def run(self, folder, data, objects):
        (folder / "start.s").write_text(_FIRMWARE + data)
        (folder / "layout.ld").write_text(_LAYOUT)
        command_output(folder, "as", "start.s", "-o", "start.o")
        command_output(folder, "ld", "-T", "layout.ld", "start.o", *objects, "-o", "run")
        for part in ("rom", "program"):
            command_output(folder, "objcopy", "-Obinary", f"-j.{part}", "run", f"{part}.bin")
        symbols = map(str.split, command_output(folder, "nm", "run").decode().splitlines())
        at = {name: int(address, 16) for address, _, name in symbols}
        (folder / "bochsrc").write_text(f"megs: {at['memory_end'] // 2**20 + 2}{_MACHINE}")
        saving = f'writemem "results" {at["status"]} {at["end"] - at["status"]}'
        (folder / "commands").write_text(f"continue\n{saving}\nquit\n")
        (folder / "results").unlink(missing_ok=True)
        done = subprocess.run(
            ["bochs", "-q", "-f", "bochsrc", "-rc", "commands"],
            cwd=folder,
            env={**os.environ, "TERM": "vt100"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=300,
        )
        log = (folder / "bochs.log").read_text() if (folder / "bochs.log").exists() else done.stderr
        assert "MAGIC BREAKPOINT" in log, log[-3000:]
        return (folder / "results").read_bytes()


def run_in_bochs(monkeypatch, folder, isa=None, has_vbmi=True):
    """Gives a list that gains each program that runs."""
    for name in ("bochs", "as", "ld", "objcopy", "nm"):
        program(name)
    isa = isa or Avx512Vnni()
    isa.has_vbmi = has_vbmi
    return emulate(monkeypatch, folder, _Bochs(isa))
