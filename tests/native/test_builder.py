"""The vector builder, and the choice of instruction set."""

import numpy as np
import pytest

import bittrue
from bittrue.call import Call, Operand
from bittrue.native import jit
from bittrue.native.builder import Builder
from bittrue.native.builder.buffer import OutOfBounds
from bittrue.native.driver import driver
from bittrue.native.isa import available_isas, current_isa
from bittrue.native.program import lone_program
from bittrue.native.routine import Source
from support.case import assert_same
from support.cases.random_cases import Draw
from support.models.graphs import GraphBuilder

FLOATS = np.float32([0.49999997, -0.5, 2.5, -1.5, -0.0, 1e-45, 3e38, 8388609, 7, -7, 0.1])
INTEGERS = np.int32([0, 1, -1, 7, -7, 2**31 - 1, -(2**31) + 1, 255, -129, 100, 6])


def builder_for(values, result):
    operands = (Operand("x", each.dtype, each.shape) for each in (values, result))
    call = Call("Test", (next(operands),), (next(operands),), None)
    return Builder(call), call


@pytest.mark.parametrize(
    ("values", "function"),
    [
        (FLOATS, np.rint),
        (FLOATS, np.trunc),
        (FLOATS, np.floor),
        (FLOATS, lambda x: np.copysign(np.abs(x / 3), -x)),
        (FLOATS, lambda x: x * np.float32(4.956984e-04) + np.float32(4.499524e-01)),
        (FLOATS, lambda x: x.astype(np.float64) * 0.1),
        (FLOATS, lambda x: np.where(x > 0, x, 0.25)),
        (INTEGERS, lambda x: x // -4 + x // 7),
        (INTEGERS, lambda x: (x * 3 << 2) >> 5),
        (INTEGERS, lambda x: x.astype(np.uint8) >> 1),
        (INTEGERS, lambda x: x.astype(np.int8) + x.astype(np.uint8)),
        (INTEGERS, lambda x: np.clip(np.abs(x), 3, 200)),
        (INTEGERS, lambda x: x.astype(np.float32) * np.float64(3)),
        (INTEGERS, lambda x: (~(x < 0) & (x != 7)).astype(np.int16)),
    ],
    ids=range(14),
)
def test_vectors_compute_as_numpy_does(values, function):
    expected = function(values)
    b, call = builder_for(values, expected)
    for offset, lanes in b.vectors(len(values), 8):
        b.output.store(offset, function(b.input().load(offset, lanes)))
    actual = np.empty_like(expected)
    assert lone_program(Source.of(b, call), current_isa()).run([values, actual], 1)
    assert_same(actual, expected)


@pytest.mark.parametrize(("shift", "lanes"), [(-1, 1), (9, 1), (0, 10)])
def test_an_access_that_might_leave_its_buffer_is_never_compiled(shift, lanes):
    b, _ = builder_for(INTEGERS, INTEGERS)
    for index in b.loop(3):
        b.input().load(index, 9)
        with pytest.raises(OutOfBounds):
            b.input().load(index + shift, lanes)


@pytest.fixture
def sources(monkeypatch):
    """The IR of everything that is compiled."""
    monkeypatch.setattr("bittrue.native.routine._shared_code", {})
    driver()
    seen, compile_source = [], jit.compile_source
    monkeypatch.setattr(
        jit,
        "compile_source",
        lambda text, machine: seen.append(text) or compile_source(text, machine),
    )
    return seen


def test_bittrue_isa_forces_an_instruction_set(monkeypatch, sources):
    case = Draw("Conv2D", 0).case()
    monkeypatch.setenv("BITTRUE_ISA", " Portable")
    assert_same(case.run(backend="native"), case.run())
    assert "llvm.x86" not in sources[0]
    monkeypatch.delenv("BITTRUE_ISA")
    assert current_isa() is next(iter(available_isas().values()))
    monkeypatch.setenv("BITTRUE_ISA", "mmx")
    with pytest.raises(bittrue.InvalidInput, match=r"'mmx'.*portable"):
        case.run(backend="native")


def test_no_name_reaches_generated_code(sources):
    g = GraphBuilder()
    x = g.input("secret\nret void", (1, 4))
    bittrue.load(g.model(g.node("Add", [x, x], "secret too", (1, 4))))
    assert sources and "secret" not in "".join(sources)
