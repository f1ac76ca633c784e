"""Takes the driver's place, so that a test can call each kernel of a program in its own way."""

import numpy as np

from bittrue.native.program import Fixed, InArena, Program


def run_kernels_with(monkeypatch, call):
    """`call(code, routine, operands)` gives the operands' new bytes, and whether it gave up."""

    def run(program, arguments, samples):
        arena = np.full(program.tensor_bytes, 0x5A, np.uint8)

        def memory(place, size, sample):
            if isinstance(place, InArena):
                return arena[place.offset :][:size]
            array = place.values if isinstance(place, Fixed) else arguments[place.position]
            start = 0 if isinstance(place, Fixed) else sample * place.stride
            return array.reshape(-1).view(np.uint8)[start:][:size]

        for sample in range(samples):
            for each in program.invocations:
                routine, inputs = each.routine, len(each.routine.inputs)
                places = zip(each.places, routine.operand_sizes, strict=True)
                operands = [memory(*place, sample) for place in places]
                results, gave_up = call(program.code, routine, operands)
                if gave_up:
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
