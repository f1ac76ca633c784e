"""A function of each float32 element. It is compiled once, and serves every shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import llvmlite.binding as llvm
import numpy as np

from bittrue.arithmetic.rounding import fused_multiply_add
from bittrue.call import Call, Operand
from bittrue.native.builder import Builder, Vec, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.blockwise import Blockwise
from bittrue.native.program import Routine
from bittrue.ops.beyond_tflite import RealFunction
from bittrue.registry import Task
from bittrue.tensor import Array

_BLOCK = 128


def _fma(first: Vec, second: Vec, addend: Vec) -> Vec:
    return first.call(f"fma.v{first.lanes}f32", [second, addend], np.float32)


@lru_cache(maxsize=32)
def _compiled(function: Callable[..., Array], isa: Isa) -> Blockwise:
    reals = Operand("", np.dtype(np.float32), (_BLOCK, 1))
    block = Call("", (reals,), (reals,), None)
    b = Builder(block)
    # Without the instruction, LLVM would call a library that is not linked.
    fma = _fma if isa.needs and llvm.get_host_cpu_features().get("fma") else fused_multiply_add
    for offset, lanes in b.vectors(_BLOCK, 2 * isa.lanes):
        b.output.store(offset, traced(function, b.input().load(offset, lanes), fma))
    return Blockwise.compile(b, block, isa)


@dataclass(frozen=True)
class _Mapping:
    blocks: Blockwise
    parts: int = 1

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        self.blocks.run(inputs[0].reshape(-1, 1), [], outputs[0].reshape(-1, 1))


def _task(kernel: RealFunction, _call: Call, routine: Task) -> Task:
    assert isinstance(routine, Routine)
    return _Mapping(_compiled(kernel.formula.function, routine.isa))


LOWERINGS = (Lowering(RealFunction, lambda *_: None, _task),)
