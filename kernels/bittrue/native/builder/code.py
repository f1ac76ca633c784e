"""The text of one LLVM function. Only numbers and our own names ever reach it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, reduce

from bittrue.sizes import Dim, estimate, is_fixed, provably
from bittrue.sizes.dim import Atom, lone_atom, range_of, terms_of
from bittrue.tensor import DType

_FLOAT_TYPES = {2: "half", 4: "float", 8: "double"}


@cache
def scalar_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return _FLOAT_TYPES[dtype.itemsize]
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


@lru_cache(maxsize=4096)
def vector_type(dtype: DType, lanes: int) -> str:
    return f"<{lanes} x {scalar_type(dtype)}>"


class Code:
    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._prologue: list[str] = []
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        self._scopes: list[dict[str, str]] = [{}]
        # The instructions written so far, each counted as often as its loops repeat it at typical
        # sizes. There is an entry for each open branch.
        self._costs = [0]
        self._sizes: dict[int, str] = {}
        # What holds of the free sizes wherever the code now is: each of these is not negative.
        self._facts: tuple[int, ...] = ()
        # By the facts and a margin's symbolic part: the least constant that went with it.
        self._margins: dict[tuple[tuple[int, ...], int], int] = {}

    @property
    def body(self) -> str:
        return "\n".join([*self._prologue, *self._entry, *self._lines])

    @property
    def cost(self) -> int:
        return self._costs[0]

    @property
    def reads_sizes(self) -> bool:
        return bool(self._sizes)

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def statement(self, text: str) -> None:
        self._lines.append(text)

    def value(self, instruction: str) -> str:
        self._names += 1
        name = f"%v{self._names}"
        self._lines.append(f"{name} = {instruction}")
        self._costs[-1] += 1
        return name

    def shared_value(self, instruction: str) -> str:
        """Like `value`, but reuses an equal pure instruction that is sure to have run."""
        for scope in self._scopes:
            if instruction in scope:
                return scope[instruction]
        self._scopes[-1][instruction] = name = self.value(instruction)
        return name

    def in_prologue(self, instruction: str) -> str:
        """A value that is computed on entry, and so can be used anywhere."""
        name = f"%{self.name()}"
        self._prologue.append(f"{name} = {instruction}")
        return name

    def stack_slot(self, type_name: str, initial: str | None = None) -> str:
        """LLVM turns these into registers, so that loops need no phi nodes written by hand."""
        slot = self.in_prologue(f"alloca {type_name}")
        if initial is not None:
            self._prologue.append(f"store {type_name} {initial}, ptr {slot}")
        return slot

    def size(self, size: int) -> str:
        """As an i64 operand. A symbolic one is computed on entry, from the table `%sizes`."""
        if not isinstance(size, Dim):
            return str(int(size))
        if size not in self._sizes:
            atom = lone_atom(size)
            self._sizes[size] = self._atom(atom) if atom else self._polynomial(size)
        return self._sizes[size]

    def require(self, margin: int) -> bool:
        """Demands `margin >= 0` here. False if it is negative whatever the sizes are.

        What the ranges of the sizes do not prove is left to `check_on_entry`.
        """
        if type(margin) is int and margin >= 0:
            return True
        low, high = range_of(margin)
        if low < 0 and (self._facts or high >= 0):
            constant = terms_of(margin).get((), 0)
            key = self._facts, margin - constant
            self._margins[key] = min(self._margins.get(key, constant), constant)
            return True
        return low >= 0

    def return_on_entry(self, condition: str, status: int) -> None:
        leave, stay = self.name(), self.name()
        self._entry += [f"br i1 {condition}, label %{leave}, label %{stay}"]
        self._entry += [f"{leave}:\nret i32 {status}\n{stay}:"]

    def check_on_entry(self) -> None:
        """Returns the status 1, before any access, for sizes under which a bound would not hold."""
        by_facts: dict[tuple[int, ...], list[int]] = {}
        for (facts, margin), constant in self._margins.items():
            if not provably(margin + constant >= 0):
                by_facts.setdefault(facts, []).append(margin + constant)
        broken = "0"
        for facts, margins in by_facts.items():
            # Only sign bits count: some margin is negative, and no fact is.
            negative, excused = (reduce(self._or, map(self.size, x), "0") for x in (margins, facts))
            unexcused = self.in_prologue(f"xor i64 {excused}, -1")
            broken = self._or(broken, self.in_prologue(f"and i64 {negative}, {unexcused}"))
        if by_facts:
            self.return_on_entry(self.in_prologue(f"icmp slt i64 {broken}, 0"), 1)

    def _or(self, first: str, second: str) -> str:
        return self.in_prologue(f"or i64 {first}, {second}")

    def _polynomial(self, size: Dim) -> str:
        result = "0"
        for atoms, factor in sorted(size.terms.items()):
            product = str(factor)
            for atom in atoms:
                product = self.in_prologue(f"mul i64 {product}, {self.size(Dim({(atom,): 1}))}")
            result = self.in_prologue(f"add i64 {result}, {product}")
        return result

    def _atom(self, atom: Atom) -> str:
        emit = self.in_prologue
        if not atom.operands:
            return emit(
                f"load i64, ptr {emit(f'getelementptr i64, ptr %sizes, i64 {atom.number}')}"
            )
        a, b = map(self.size, atom.operands)
        if atom.kind == "min":
            return emit(f"select i1 {emit(f'icmp slt i64 {a}, {b}')}, i64 {a}, i64 {b}")
        if not is_fixed(atom.operands[1]):
            b = emit(f"select i1 {emit(f'icmp slt i64 {b}, 1')}, i64 1, i64 {b}")
        if range_of(atom.operands[0])[0] >= 0:
            return emit(f"udiv i64 {a}, {b}")
        # The floor of a negative quotient is the complement of the complement's.
        sign = emit(f"ashr i64 {a}, 63")
        magnitude = emit(f"udiv i64 {emit(f'xor i64 {a}, {sign}')}, {b}")
        return emit(f"xor i64 {magnitude}, {sign}")

    @contextmanager
    def branch(
        self, condition: str | None, otherwise: str, repeats: int = 1, facts: Sequence[int] = ()
    ) -> Iterator[None]:
        """What is written inside runs unless `condition` fails, which leads to `otherwise`."""
        if condition is not None:
            label = self.name()
            self.statement(f"br i1 {condition}, label %{label}, label %{otherwise}\n{label}:")
        self._scopes.append({})
        self._costs.append(0)
        outer, self._facts = self._facts, (*self._facts, *(x for x in facts if range_of(x)[0] < 0))
        yield
        self._facts, inside = outer, self._costs.pop()
        self._costs[-1] += inside * max(estimate(repeats), 0)
        self._scopes.pop()
