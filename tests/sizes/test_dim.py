"""Symbolic integers against Python's own."""

import json
import operator
import random

import numpy as np
import pytest

from bittrue import InvalidInput
from bittrue.call import Call, Operand
from bittrue.native.builder import Builder
from bittrue.native.isa import current_isa
from bittrue.native.linking import Argument, Invocation, Linked
from bittrue.native.program import Program
from bittrue.native.routine import Source, compiled
from bittrue.sizes import Assumptions, Undecided, at_least, clamped_slice, maximum, minimum
from bittrue.sizes.binding import Binding, FreeAxis
from bittrue.sizes.dim import symbol
from bittrue.sizes.evaluation import Evaluator, json_reader, json_writer, value_of

SYMBOLS = [symbol(n) for n in range(3)]
A, B, C = SYMBOLS
POINTS = [[0, 0, 0], [1, 1, 1], [1, 0, 2], [7, 3, 12], [64, 9, 31], [5, 100, 6]]
# Each as it is written for sizes, and for plain ints.
OPERATIONS = [
    *((each, each) for each in (operator.add, operator.sub, operator.mul)),
    (minimum, min),
    (maximum, max),
    (at_least, lambda a, b: int(a >= b)),
    (lambda a, b: a // maximum(b, 1), lambda a, b: a // max(b, 1)),
    *((lambda a, _, n=n: a // n, lambda a, _, n=n: a // n) for n in (2, 3, 8, -4)),
    (lambda a, _: a % 6, lambda a, _: a % 6),
]


def expression(rng, depth=3):
    """A size, and its values at the points."""
    if not depth or rng.random() < 0.15:
        if (number := rng.randrange(5)) < 3:
            return SYMBOLS[number], [point[number] for point in POINTS]
        return (constant := rng.randrange(-9, 17)), [constant] * len(POINTS)
    (a, at_a), (b, at_b) = expression(rng, depth - 1), expression(rng, depth - 1)
    symbolic, plain = rng.choice(OPERATIONS)
    return symbolic(a, b), list(map(plain, at_a, at_b))


@pytest.fixture(scope="module")
def expressions():
    rng = random.Random(0)
    return [expression(rng) for _ in range(600)]


def test_simplifying_changes_no_value(expressions):
    evaluator = Evaluator()
    slots = [evaluator.slot(size) for size, _ in expressions]
    text = json.dumps([size for size, _ in expressions], default=json_writer())
    reread = json.loads(text, object_hook=json_reader())
    for n, point in enumerate(POINTS):
        expected, values = [each[n] for _, each in expressions], evaluator.run(point)
        assert [values[slot] for slot in slots] == expected
        assert [value_of(size, point) for size in reread] == expected


def test_what_is_decided_holds_everywhere(expressions):
    decided = 0
    for size, values in expressions:
        for compare in (operator.ge, operator.eq, operator.lt):
            if isinstance(answer := compare(size, 0), bool):
                decided += not isinstance(size, int)
                assert [compare(each, 0) for each in values] == [answer] * len(values), size
    assert decided > 100


def test_generated_code_computes_the_same(expressions):
    some, int64 = expressions[:150], np.dtype(np.int64)
    call = Call("", (), (Operand("", int64, (len(some),)),), None)
    b = Builder(call)
    for position, (size, _) in enumerate(some):
        b.output.store(position, b.full(size, np.int64))
    source = Source.of(b, call)
    invocation = Invocation(source.routine, [Argument(0, 0), Argument(1, 0)])
    program = Program(Linked(compiled([source], current_isa()), [invocation], {}))
    for n, point in enumerate(POINTS):
        assert program.run([np.int64(point), result := np.zeros(len(some), np.int64)], 1)
        assert result.tolist() == [values[n] for _, values in some]


def test_a_bound_that_depends_on_the_sizes_is_checked_before_any_access():
    operand = Operand("", np.dtype(np.int8), (A,))
    b = Builder(call := Call("", (), (operand,), None))
    for position in b.loop(B):
        b.output.store(position, b.full(1, np.int8))
    b.code.check_on_entry()
    source = Source.of(b, call)
    invocation = Invocation(source.routine, [Argument(0, 0), Argument(1, 0)])
    program = Program(Linked(compiled([source], current_isa()), [invocation], {}), [0, 0])
    for size, count, fits in ((4, 4, True), (4, 5, False), (0, 0, True), (0, 1, False)):
        memory = np.zeros(8, np.int8)
        assert program.run([np.int64([size, count]), memory], 1) == fits
        assert memory.sum() == count * fits


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slices(step):
    ends = (None, 0, 2, 9, -1, -4, 2**63 - 1, -(2**63))
    for part in (slice(start, stop, step) for start in ends for stop in ends):
        first, count = clamped_slice(part, A)
        for size in (0, 1, 3, 10):
            taken = range(size)[part]
            assert value_of(count, [size]) == len(taken)
            assert not taken or value_of(first, [size]) == taken[0]


def test_an_open_question_has_no_answer_without_assumptions():
    with pytest.raises(Undecided, match="s0"):
        bool(A > 5)
    with Assumptions().in_force(), pytest.raises(Undecided):
        bool(A == B)


def test_a_rule_teaches_equations_and_guards():
    assumptions = Assumptions()
    past, new, total = (assumptions.new_symbol(1, "") for _ in range(3))

    def rule():
        if past + new != total or total > 1024 or new % 2:
            raise InvalidInput("no")

    assumptions.attempt(rule)
    names = ("past", "new", "total")
    binding = Binding(assumptions, [FreeAxis(n, 1, name) for n, name in enumerate(names)])
    assert binding.symbols([3, 4, 7]) == [3, 4, 7]
    for sizes, complaint in (
        ([3, 4, 8], "total has size 8 on axis 1; it must be 7 to go with the other sizes"),
        ([2000, 4, 2004], "past has size 2,000 on axis 1; the model takes at most 1,020"),
        ([3, 5, 8], "new has size 5 on axis 1; the model takes 4 or 6, but nothing between"),
    ):
        assert binding.symbols(sizes) is None
        assert binding.complaint(sizes, binding.example()) == complaint
