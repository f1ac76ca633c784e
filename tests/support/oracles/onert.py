"""The real onert (Samsung ONE) on its cpu backend, as an oracle."""

import tempfile
from pathlib import Path

import numpy as np
import pytest


def run(model, inputs):
    """The outputs for a .tflite or .circle model's bytes. Inputs and outputs go by position."""
    # The package's own `infer` fails on uint8 inputs, so its steps are taken one by one.
    api = pytest.importorskip(
        "onert.native.libnnfw_api_pybind", reason="needs onert: make .venv/.has-oracles"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.circle" if model[4:8] == b"CIR0" else "model.tflite")
        path.write_bytes(model)
        session = api.infer.nnfw_session(str(path), "cpu")
        session.set_prepare_config(api.prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
        session.prepare()
    # The session keeps only their addresses.
    inputs = [np.ascontiguousarray(each) for each in inputs]
    for position, values in enumerate(inputs):
        session.set_input(position, values)
    session.run()
    return [session.get_output(position).copy() for position in range(session.output_size())]


def run_case(case):
    return run(case.model("one"), list(case.feeds.values()))[0]
