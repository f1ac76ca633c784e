"""The real TFLite Micro, as an oracle. Importing this module skips without the package."""

import pytest

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

_ARENA_BYTES = 2**25


def run(model, inputs, outputs=1):
    """The first outputs, for a model's bytes and its inputs in order."""
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=_ARENA_BYTES)
    for position, values in enumerate(inputs):
        interpreter.set_input(values, position)
    interpreter.invoke()
    return [interpreter.get_output(position).copy() for position in range(outputs)]


def run_case(case, profile=None):
    return run(case.model(profile), case.feeds.values())[0]
