"""Takes the driver's place, so that a test can call each kernel of a program in its own way."""

from dataclasses import replace

import numpy as np

from bittrue.native.linking import Argument, Fixed, InArena
from bittrue.native.program import Program
from bittrue.sizes.evaluation import value_of


def sized_invocations(program):
    """Each routine with its sizes as numbers, and the places of all its operands.

    A place is an offset in the arena, an `Argument`, or an array.
    """
    rows = iter(program.operands.tolist())
    for each, parts in zip(program.linked.invocations, program.parts.tolist(), strict=True):
        routine, places = each.routine, []
        for place, (_, offset, stride) in zip(each.places, rows, strict=False):
            if isinstance(place, InArena | Argument):
                places.append(
                    offset if isinstance(place, InArena) else replace(place, stride=stride)
                )
            else:
                places.append(
                    place.values
                    if isinstance(place, Fixed)
                    else program.sized_arrays[place.position]
                )
        sizes, inputs = (
            [value_of(x, program.symbols) for x in routine.operand_sizes],
            len(routine.inputs),
        )
        tables = places[inputs : inputs + len(places) - len(sizes)]
        sizes[inputs:inputs] = [table.nbytes for table in tables]
        scratch = value_of(routine.scratch_size, program.symbols)
        read = range(inputs + len(tables))
        yield (
            replace(routine, inputs=read, operand_sizes=sizes, scratch_size=scratch, parts=parts),
            places,
        )


def run_kernels_with(monkeypatch, call):
    """`call(code, routine, operands)` gives the operands' new bytes, and whether it failed."""

    def run(program, arguments, samples):
        arena = np.full(program.tensor_bytes, 0x5A, np.uint8)

        def memory(place, size, sample):
            if isinstance(place, int):
                return arena[place:][:size]
            array = arguments[place.position] if isinstance(place, Argument) else place
            start = sample * place.stride if isinstance(place, Argument) else 0
            return array.reshape(-1).view(np.uint8)[start:][:size]

        for sample in range(samples):
            for routine, places in sized_invocations(program):
                sized, inputs = zip(places, routine.operand_sizes, strict=True), len(routine.inputs)
                operands = [memory(*place, sample) for place in sized]
                results, failed = call(program.linked.code, routine, operands)
                if failed:
                    return False
                for output, result in zip(operands[inputs:], results[inputs:], strict=True):
                    output[...] = result
        return True

    replace_runs(monkeypatch, run)


def replace_runs(monkeypatch, run):
    """Every way of running a program leads to `run(program, arguments, samples)`."""
    monkeypatch.setattr(Program, "run", run)
    monkeypatch.setattr(Program, "run_shared", lambda program, arrays, _: run(program, arrays, 1))
    monkeypatch.setattr(Program, "bind", lambda program, x: lambda: not run(program, x, 1))
