"""Generated kernels, from their text to an image of machine code and constants."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from bittrue.call import Call
from bittrue.native.arena import aligned
from bittrue.native.builder import Builder
from bittrue.native.builder.function import MAX_SCRATCH_BYTES
from bittrue.native.host import host
from bittrue.native.isa import Isa
from bittrue.native.jit import MachineCode, compile_object
from bittrue.sizes import minimum
from bittrue.tensor import Array

# About a tenth of a second of compiling.
_MODULE_CHARACTERS = 150_000

_shared_constants: WeakValueDictionary[bytes, Array] = WeakValueDictionary()
_shared_code: WeakValueDictionary[tuple[str, Isa], MachineCode] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Routine:
    """What a caller must know of one kernel. Sizes may be symbolic.

    Its operands are the `inputs`, the symbols' values if it `reads_sizes`, its tables, its outputs.
    """

    # Layers that differ only in their constants have one name, and share their code.
    name: str
    inputs: Sequence[int]
    reads_sizes: bool
    table_sizes: Sequence[int]
    # Of the inputs and outputs.
    operand_sizes: Sequence[int]
    scratch_size: int
    parts: int
    # Roughly the instructions that all parts take, at typical sizes.
    cost: int
    constants: Array


@dataclass(frozen=True)
class Source:
    routine: Routine
    text: str
    declarations: frozenset[str]

    @classmethod
    def of(cls, b: Builder, call: Call) -> "Source":
        inputs = sorted(b.used_inputs)
        operands = [f"input{n}" for n in inputs] + ["sizes"] * b.code.reads_sizes
        operands += [f"table{n}" for n in range(len(b.table_sizes))]
        operands += [f"output{n}" for n in range(len(b.outputs))]
        status = b.status()
        text = _FUNCTIONS.format(
            operands="".join(f"ptr noalias %{name}, " for name in operands),
            body=b.code.body,
            status=status,
            loads="".join(_LOAD.format(name=x, position=n) for n, x in enumerate(operands)),
        )
        name = "k" + hashlib.sha256(text.encode()).hexdigest()[:32]
        sizes = [x.nbytes for x in (*(call.inputs[n] for n in inputs), *call.outputs)]
        constants = shared_constants(b.constants)
        # For sizes that would need more, the kernel returns its status on entry.
        scratch = minimum(b.scratch_size, MAX_SCRATCH_BYTES)
        routine = Routine(
            name,
            inputs,
            b.code.reads_sizes,
            b.table_sizes,
            sizes,
            scratch,
            b.part_count,
            b.code.cost,
            constants,
        )
        return cls(routine, text.replace("@NAME", f"@{name}"), frozenset(b.code.declarations))


# The driver passes operands in an array. As parameters they can be declared not to overlap.
_FUNCTIONS = """
define internal i32 @NAME.body({operands}ptr noalias %constants, ptr noalias %scratch,
                               i64 %first, i64 %last) #0 {{
{body}
ret i32 {status}
}}
define i32 @NAME(ptr %operands, ptr %constants, ptr %scratch, i64 %first, i64 %last) #0 {{
{loads}%status = call i32 @NAME.body({operands}ptr %constants, ptr %scratch, i64 %first, i64 %last)
ret i32 %status
}}
"""
_LOAD = """%{name}.place = getelementptr ptr, ptr %operands, i64 {position}
%{name} = load ptr, ptr %{name}.place
"""


def module_text(sources: Sequence[Source]) -> str:
    declarations = sorted(set().union(*(each.declarations for each in sources)))
    functions = {each.routine.name: each.text for each in sources}.values()
    attributes = f'nounwind "prefer-vector-width"="512" "tune-cpu"="{host().tuning}"'
    return "\n".join([*declarations, *functions, f"attributes #0 = {{ {attributes} }}"])


def compiled(sources: Iterable[Source], isa: Isa) -> MachineCode:
    """While `sources` generates more kernels, another thread compiles those that it has given.

    Small programs of the same kernels share their code, while any of them lives.
    """
    seen: set[str] = set()
    waiting: list[Source] = []
    with ThreadPoolExecutor(1, "bittrue-compiler") as compiler:
        modules = []
        for source in sources:
            if source.routine.name not in seen:
                seen.add(source.routine.name)
                waiting.append(source)
            if sum(len(each.text) for each in waiting) > _MODULE_CHARACTERS:
                modules.append(_begun(compiler, partial(compile_object, module_text(waiting), isa)))
                waiting = []
        key = "".join(sorted(seen)), isa
        if modules or (code := _shared_code.get(key)) is None:
            last = compile_object(module_text(waiting), isa)
            code = _shared_code[key] = MachineCode(*(finish() for finish in modules), last)
    return code


def _begun(compiler: ThreadPoolExecutor, job: Callable[[], bytes]) -> Callable[[], bytes]:
    try:
        return compiler.submit(job).result
    except RuntimeError:
        # No thread is to be had, as once the main one has ended.
        return job


def shared_constants(content: bytearray | memoryview) -> Array:
    """Aligned and resident. It takes writable `content` over, so that no second copy is needed.

    The plans of one model mostly pack its weights alike, and keep them once.
    """
    digest = hashlib.sha256(content).digest()
    constants = _shared_constants.get(digest)
    if constants is None:
        constants = _shared_constants[digest] = aligned(content)
    return constants
