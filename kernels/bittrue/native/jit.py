"""Turns LLVM IR into machine code in this process."""

import weakref
from contextlib import suppress
from typing import Any

import llvmlite.binding as llvm

from bittrue.native.host import host
from bittrue.native.isa import Isa

# Engines that nothing uses any more. Closing one waits for LLVM's global lock, which a compilation
# holds for seconds, so it is left to the next compilation rather than to whoever dropped the code.
_retired: list[Any] = []


class MachineCode:
    """The code lives as long as this object."""

    def __init__(self, *object_files: bytes) -> None:
        self.object_files = object_files
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(Isa()))
        for each in object_files:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(each))
        self._engine.finalize_object()
        weakref.finalize(self, _retired.append, self._engine).atexit = False
        with suppress(IndexError):
            while True:
                _retired.pop().close()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


def compile_object(source: str, isa: Isa) -> bytes:
    with target_machine(isa) as machine:
        return bytes(compile_source(source, machine))


def compile_source(source: str, machine: Any, *, as_assembly: bool = False) -> Any:
    """Kernels are written as they should run, so the only pass puts variables in registers."""
    # A context of its own lets LLVM free the module's types and constants. It must close last.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        with (
            llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder,
            llvm.create_new_module_pass_manager() as passes,
        ):
            passes.add_sroa_pass()
            passes.run(module, builder)
        return machine.emit_assembly(module) if as_assembly else machine.emit_object(module)


def target_machine(isa: Isa) -> Any:
    target = llvm.Target.from_triple(host().triple)
    return target.create_target_machine(cpu=host().cpu, features=_features(isa), opt=2, jit=True)


def target_name(isa: Isa) -> str:
    """Code may be run again wherever this is the same."""
    return f"{host().triple} {host().tuning} {_features(isa)} {type(isa).__qualname__}"


def _features(isa: Isa) -> str:
    """Enabling a feature enables those that it builds on, so the denials come last."""
    features = host().features
    denied = [*(name for name in features if not features[name]), *isa.avoids]
    return ",".join([*(f"+{x}" for x in features if features[x]), *(f"-{x}" for x in denied)])
