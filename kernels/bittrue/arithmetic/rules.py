"""The kinds of rule that a profile's table holds. A rule's kind selects the kernel."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from bittrue.call import Call, Operand
from bittrue.tensor import Array


@dataclass(frozen=True, eq=False)
class Formula:
    """An elementwise function of some operands, followed by its per-channel constants.

    The constants broadcast against the result. They are arguments, not part of a closure, so that
    generated code can load each channel's own. The result fits the output's datatype, but may
    come in a wider one.
    """

    function: Callable[..., Array]
    constants: tuple[Array, ...] = ()
    # It holds only for the shapes that it was derived for.
    follows_shape: bool = False

    def __call__(self, *operands: Array) -> Array:
        return self.function(*operands, *self.constants)


class Integers(NamedTuple):
    """What a fixed-point kernel is called with, besides its tensors and their zero points."""

    ratios: Sequence[Array]
    limits: tuple[int, int]
    others: Mapping[str, int] = {}


@dataclass(frozen=True)
class Rule:
    """The base of all rules."""

    # For float32 results that no other runtime can match to the bit: how far an element may be
    # off, as a share of the tensor's largest magnitude.
    tolerance: float = field(default=0.0, kw_only=True)
    # A rule that has this also takes the caller's own multipliers, shifts and limits.
    integers: Callable[[Call], Integers] | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Move(Rule):
    """Values are only moved, so there is nothing to round."""


@dataclass(frozen=True)
class Check:
    """`is_wrong(operand, values)` marks the values of one input that have no result."""

    position: int
    is_wrong: Callable[[Operand, Array], Array]
    why: str


@dataclass(frozen=True)
class Elementwise(Rule):
    """`derive` gives the formula from the inputs' elements to the output's."""

    derive: Callable[[Call], Formula]
    check: Check | None = None
    # It calls numpy's library functions, which have no vector form.
    needs_library: bool = False


@dataclass(frozen=True)
class Accumulate(Rule):
    """`derive` gives the formula that requantizes `bias + sum((x - zx) * (w - zw))`."""

    derive: Callable[[Call], Formula]
    # A model's inputs are clamped to these before the sum. Its inner tensors are not.
    input_limits: tuple[int, int] | None = None
    # Whether the sum is taken in int64 instead.
    is_wide: Callable[[Call], bool] = lambda _call: False
    ignores_zero_points: bool = False
    # Whether weights of either sign may have a zero point, and one for each channel.
    takes_any_zero_points: bool = False
    # Whether the runtime is known to apply it to a Conv2D with groups.
    takes_groups: bool = False
    # Whether a TransposeConv whose output_shape comes at run time goes by the stored shape.
    takes_stored_shape: bool = False


@dataclass(frozen=True, eq=False)
class Codec:
    """`decoders` dequantize each input to float32, and `encode` quantizes the result."""

    decoders: tuple[Formula, ...]
    encode: Formula


@dataclass(frozen=True)
class OrderedSum(Rule):
    """A weighted sum in float32, where the order of the additions matters.

    Rounded products are added one by one: input channel outermost, then row, then column. The
    bias comes last.
    """

    derive: Callable[[Call], Codec]


@dataclass(frozen=True)
class Pool(Rule):
    """`derive` gives the formula from a window's raw values to a quantized value.

    It receives their int32 sum or maximum, and the number of cells inside the image.
    """

    derive: Callable[[Call], Formula]


@dataclass(frozen=True)
class Reduce(Rule):
    """`derive(call, count)` gives the formula from the int32 `sum(x - zx)` to a quantized value."""

    derive: Callable[[Call, int], Formula]


@dataclass(frozen=True, eq=False)
class SoftmaxSteps:
    """Both tables are indexed by how far a quantized value lies below the largest of its row.

    `normalize(exponential, *reciprocal(sum of the row's terms))` gives the quantized value. The sum
    is taken in the type of `terms`, from the first element to the last.
    """

    exponentials: Array
    terms: Array
    reciprocal: Callable[[Array], tuple[Array, ...]]
    normalize: Callable[..., Array]


@dataclass(frozen=True)
class TabulatedSoftmax(Rule):
    derive: Callable[[Call], SoftmaxSteps]


Datatypes: TypeAlias = tuple[str, ...]
Table: TypeAlias = Mapping[str, Mapping[Datatypes, Rule]]


@dataclass(frozen=True, eq=False)
class Profile:
    """Whose arithmetic to follow: a rule for each operator and combination of datatypes."""

    name: str
    follows: str
    # The release that the results were compared with. None: they rest on its source alone.
    checked_against: str | None
    rules: Table


BYTES = ("int8", "uint8")
INT8_UNARY = ("int8", "int8")
INT8_BINARY = ("int8", "int8", "int8")
UINT8_BINARY = ("uint8", "uint8", "uint8")


def unary(rule: Rule, dtypes: Sequence[str] = BYTES) -> dict[Datatypes, Rule]:
    """One rule for each of several datatypes, which the input and the output share."""
    return {(dtype, dtype): rule for dtype in dtypes}


def binary(rule: Rule, dtypes: Sequence[str] = BYTES) -> dict[Datatypes, Rule]:
    return {(dtype, dtype, dtype): rule for dtype in dtypes}


def merged(*tables: Table) -> Table:
    """Tables may add datatypes to each other's operators, but not replace a rule."""
    result: dict[str, dict[Datatypes, Rule]] = {}
    for table in tables:
        for op, rules in table.items():
            if repeated := result.setdefault(op, {}).keys() & rules.keys():
                raise ValueError(f"{op} has two rules for {repeated}")
            result[op].update(rules)
    return result


def overridden(base: Table, *changes: Table) -> Table:
    """A later table's rule replaces an earlier one's."""
    result = {op: dict(rules) for op, rules in base.items()}
    for table in changes:
        for op, rules in table.items():
            result.setdefault(op, {}).update(rules)
    return result


def with_tolerance(table: Table, ops: Iterable[str], tolerance: float) -> Table:
    """The rules of these operators on float32 alone, each with at least that tolerance."""
    return {
        op: {
            datatypes: replace(rule, tolerance=max(rule.tolerance, tolerance))
            for datatypes, rule in table[op].items()
            if set(datatypes) == {"float32"}
        }
        for op in ops
    }
