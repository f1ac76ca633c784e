"""Turns LLVM IR into machine code in this process."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from bittrue.native.isa import Isa


class MachineCode:
    """The code lives as long as this object."""

    def __init__(self, source: str, isa: Isa) -> None:
        machine = target_machine(isa)
        # A context of its own lets LLVM free the module's types and constants with it.
        self._context = llvm.create_context()
        self._engine = llvm.create_mcjit_compiler(parse(source, machine, self._context), machine)
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


def parse(source: str, machine: Any, context: Any) -> Any:
    """Kernels are written as they should run, so the only pass puts variables in registers."""
    module = llvm.parse_assembly(source, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def target_machine(isa: Isa) -> Any:
    _initialize()
    features = [llvm.get_host_cpu_features().flatten(), *(f"-{name}" for name in isa.avoids)]
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=",".join(features), opt=2, jit=True
    )


@cache
def _initialize() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
