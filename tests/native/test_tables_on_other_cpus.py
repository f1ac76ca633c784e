"""Byte tables, tiles and the LSTM as Arm code, and the instructions that x86 tables compile to."""

import numpy as np
import pytest

from bittrue import TensorSpec
from bittrue.native import jit
from bittrue.native.isa.vnni import Avx512Vnni
from native import test_bytes_and_layout as layout
from native.test_lstm_and_detection import fast_detection, lstm
from native.test_other_cpus import arm, x86_machine  # noqa: F401
from support.case import Case, assert_same, indexes, spec, tensor

HARD_SWISH = Case("HardSwish", [tensor(np.arange(301).astype("int8"), 0.03, -9)], spec(0.017, -100))
IMAGE = layout.noise((1, 5, 19, 21), "uint8")
CASES = [
    HARD_SWISH,
    lstm(0),
    lstm(13),
    fast_detection(1, "uint8"),
    fast_detection(2, "float32"),
    Case("ResizeBilinear", [IMAGE, indexes([7, 30])], layout.like(IMAGE)),
    Case("ArgMax", [IMAGE, indexes(3)], TensorSpec("int32")),
    Case("Transpose", [IMAGE, indexes([0, 1, 3, 2])], layout.like(IMAGE)),
]


@pytest.mark.usefixtures("arm")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_on_arm(case):
    assert_same(case.run(backend="native"), case.run(), case)


@pytest.mark.parametrize(
    ("cpu", "instruction"), [("cascadelake", "vpshufb"), ("icelake-server", "vperm")]
)
def test_a_table_takes_vbmi_only_where_the_cpu_has_it(cpu, instruction, monkeypatch):
    class Compiled(Exception):
        pass

    def compile_elsewhere(source, _isa):
        raise Compiled(jit.compile_source(source, x86_machine(cpu), as_assembly=True))

    monkeypatch.setattr(Avx512Vnni, "has_vbmi", cpu == "icelake-server")
    monkeypatch.setattr("bittrue.native.backend.current_isa", Avx512Vnni)
    monkeypatch.setattr("bittrue.native.routine.compile_object", compile_elsewhere)
    with pytest.raises(Compiled, match=f"{instruction}.*%zmm"):
        HARD_SWISH.run(backend="native")
