"""Vector values. They answer to numpy's operators and functions, with numpy's own types.

That lets a rounding rule written for arrays generate code unchanged. No fast-math flag is ever
set, so each float operation rounds as it does in numpy.
"""

import hashlib
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from bittrue.errors import Unsupported
from bittrue.native.builder.code import Code, scalar_type, vector_type
from bittrue.native.builder.spelling import (
    HALF,
    integer_splat,
    intrinsic_of,
    operation_of,
    shuffle_mask,
    splat,
    types_of,
)
from bittrue.sizes import Dim
from bittrue.tensor import Array, DType

_BOOL = np.dtype(bool)


class Vec(NDArrayOperatorsMixin):
    """A vector of one lane joins any other by repeating, as a numpy scalar does."""

    def __init__(self, code: Code, dtype: DType | type, lanes: int, name: str) -> None:
        self.code, self.lanes, self.name = code, lanes, name
        self.dtype, self.type = types_of(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a formula must not branch on values: use np.where")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise Unsupported("the native backend cannot use a vector as an array or an index")

    @classmethod
    def full(cls, code: Code, value: Any, dtype: DTypeLike, lanes: int) -> "Vec":
        if isinstance(value, Dim):
            name = code.in_prologue(f"bitcast i64 {code.size(value)} to <1 x i64>")
            return cls(code, np.int64, 1, name).astype(dtype).repeated(lanes)
        # Equal floats may differ, in the sign of a zero.
        spell = integer_splat if isinstance(value, int | np.integer) else splat
        return cls(code, dtype := np.dtype(dtype), lanes, spell(value, dtype))

    def astype(self, dtype: DTypeLike) -> "Vec":
        """As in numpy, except that a float outside an integer type's range has no result."""
        if dtype is self.dtype:
            return self
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if old == HALF != new:
            return _widened_half(self.view(np.uint16).astype(np.uint32)).astype(new)
        if new == HALF != old:
            if old != np.float32:
                raise Unsupported("the native backend rounds only float32 to float16")
            return _rounded_to_half(self.view(np.uint32)).astype(np.uint16).view(new)
        if new == _BOOL:
            return self if old == _BOOL else self != 0
        if scalar_type(old) == scalar_type(new):
            return Vec(self.code, new, self.lanes, self.name)
        widens = old == _BOOL or new.itemsize > old.itemsize
        if old.kind == "f" and new.kind == "f":
            cast = "fpext" if widens else "fptrunc"
        elif old.kind == "f":
            cast = "fptosi" if new.kind == "i" else "fptoui"
        elif new.kind == "f":
            cast = "sitofp" if old.kind == "i" else "uitofp"
        else:
            cast = ("sext" if old.kind == "i" else "zext") if widens else "trunc"
        return self._emit(f"{cast} {self} to {vector_type(new, self.lanes)}", new)

    def view(self, dtype: DTypeLike) -> "Vec":
        """The same bits as lanes of another type."""
        if self.dtype == _BOOL:
            return self.astype(np.uint8).view(dtype)
        new = np.dtype(dtype)
        are_integers = {new.kind, self.dtype.kind} <= {"i", "u"}
        if new == self.dtype or (new.itemsize == self.dtype.itemsize and are_integers):
            return self.astype(new)
        lanes = self.lanes * self.dtype.itemsize // new.itemsize
        return self._emit(f"bitcast {self} to {vector_type(new, lanes)}", new, lanes)

    def take(self, lanes: Sequence[int], other: "Vec | None" = None) -> "Vec":
        """Picks lanes. Those of `other` are numbered after this vector's own."""
        if (mask := shuffle_mask(tuple(lanes), self.lanes)) is None:
            return self
        second = f"{self.type} zeroinitializer" if other is None else other
        return self._emit(f"shufflevector {self}, {second}, {mask}", self.dtype, len(lanes))

    def repeated(self, lanes: int) -> "Vec":
        if self.lanes not in (1, lanes):
            raise ValueError(f"{self.lanes} lanes do not broadcast to {lanes}")
        return self if self.lanes == lanes else self.take([0] * lanes)

    def call(self, intrinsic: str, others: Sequence["Vec"], dtype: DType | type) -> "Vec":
        """Calls an intrinsic, with this vector first, whose result has as many bits."""
        types = tuple([each.type for each in others])
        callee, declaration, lanes = intrinsic_of(intrinsic, self.dtype, self.lanes, types, dtype)
        self.code.declarations.add(declaration)
        operands = "".join([f", {each.type} {each.name}" for each in others])
        name = self.code.value(f"call {callee}({self.type} {self.name}{operands})")
        return Vec(self.code, dtype, lanes, name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> Any:
        dtypes, result, instruction = operation_of(ufunc, *map(_dtype_of, inputs))
        first, *others = self._joined(inputs, dtypes)
        if instruction is None:
            return _composed(ufunc)(first, *others)
        if instruction[0] == "@":
            return first.call(instruction[1:].format(lanes=first.lanes), others, result)
        operands = f"{first.type} {first.name}" + "".join([f", {each.name}" for each in others])
        return Vec(self.code, result, first.lanes, self.code.value(f"{instruction} {operands}"))

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where:
            dtype = np.result_type(*(x.dtype if isinstance(x, Vec) else x for x in args[1:]))
            condition, chosen, other = self._joined(args, [_BOOL, dtype, dtype])
            if dtype == HALF:
                bits = traced(np.where, condition, chosen.view(np.uint16), other.view(np.uint16))
                return bits.view(HALF)
            return chosen._emit(f"select {condition}, {chosen}, {other}", dtype)
        return _composed(function)(*args, **kwargs)

    def _joined(self, values: Sequence[Any], dtypes: Sequence[DType]) -> list["Vec"]:
        lanes, joined = 1, []
        for value in values:
            if isinstance(value, Vec) and value.lanes > lanes:
                lanes = value.lanes
        for value, dtype in zip(values, dtypes, strict=True):
            if not isinstance(value, Vec):
                value = Vec.full(self.code, value, dtype, lanes)
            elif value.dtype is not dtype or value.lanes != lanes:
                value = value.astype(dtype).repeated(lanes)
            joined.append(value)
        return joined

    def _emit(self, instruction: str, dtype: DType, lanes: int | None = None) -> "Vec":
        return Vec(self.code, dtype, lanes or self.lanes, self.code.value(instruction))


def _dtype_of(value: Any) -> Any:
    if isinstance(value, Vec):
        return value.dtype
    # Python's own numbers adapt to the other operand; numpy is told so by getting their class.
    if isinstance(value, Dim):
        return int
    return type(value) if type(value) in (int, float) else value.dtype


def _full_like(like: Vec, value: Any) -> Vec:
    return Vec.full(like.code, value, like.dtype, like.lanes)


def _floor_divide(value: Any, divisor: Any) -> Any:
    if value.dtype.kind == "f":
        raise Unsupported(f"the native backend has no floored quotient of {value.dtype}")
    # The CPU traps on 0, and may on -1. As in numpy, both give what a product does.
    traps = (divisor == 0) | (divisor == -1) if value.dtype.kind == "i" else divisor == 0
    safe: Any = np.where(traps, 1, divisor)
    sign = "s" if value.dtype.kind == "i" else "u"
    quotient = value._emit(f"{sign}div {value}, {safe.name}", value.dtype)
    rounded_up = (quotient * safe != value) & ((value ^ safe) < 0)
    return np.where(traps, value * divisor, quotient - rounded_up.astype(value.dtype))


def _remainder(value: Any, divisor: Any) -> Any:
    if value.dtype.kind != "i":
        raise Unsupported(f"the native backend has no remainder of {value.dtype}")
    # The CPU traps on 0, and may on -1. As in numpy, both leave what 1 does.
    safe: Any = np.where((divisor == 0) | (divisor == -1), 1, divisor)
    rest = value._emit(f"srem {value}, {safe.name}", value.dtype)
    return np.where((rest != 0) & ((rest ^ safe) < 0), rest + safe, rest)


def _widened_half(bits: Any) -> Vec:
    """Moves the fields into a float32. A product then rebases the exponent, subnormals too."""
    magnitude = (bits & 0x7FFF) << 13
    finite = (magnitude.view(np.float32) * 2.0**112).view(np.uint32)
    unsigned = np.where(magnitude >= 0x7C00 << 13, magnitude | 0x7F800000, finite)
    widened: Vec = (unsigned | (bits & 0x8000) << 16).view(np.float32)
    return widened


def _rounded_to_half(bits: Any) -> Vec:
    """Ties go to even. A sum rounds the subnormals: floats near 0.5 have their step."""
    magnitude = bits & 0x7FFFFFFF
    normal = (magnitude + (magnitude >> 13 & 1) + 0xFFF - (112 << 23)) >> 13
    subnormal = (magnitude.view(np.float32) + 0.5).view(np.uint32) - (126 << 23)
    finite = np.where(magnitude < 113 << 23, subnormal, np.minimum(normal, 0x7C00))
    not_a_number = np.maximum(magnitude >> 13 & 0x7FFF, 0x7C01)
    rounded: Vec = np.where(magnitude > 0x7F800000, not_a_number, finite) | bits >> 16 & 0x8000
    return rounded


def _choose(keys: Vec, table: Array) -> Vec:
    """A lane at a time, from a small table of floats whose length is a power of two."""
    code, element = keys.code, scalar_type(table.dtype)
    entries = ", ".join(f"{element} 0x{struct.pack('>d', x).hex()}" for x in table.tolist())
    name = f"@table{hashlib.sha256(entries.encode()).hexdigest()[:16]}"
    code.declarations.add(f"{name} = private constant [{len(table)} x {element}] [{entries}]")
    keys, found = keys.astype(np.int64) & len(table) - 1, Vec.full(code, 0, table.dtype, keys.lanes)
    # Lanes leave a vector sooner through memory.
    slot = code.stack_slot(keys.type)
    code.statement(f"store volatile {keys}, ptr {slot}")
    for lane in range(keys.lanes):
        place = code.value(f"getelementptr i64, ptr {slot}, i64 {lane}")
        key = code.value(f"load volatile i64, ptr {place}")
        address = code.value(f"getelementptr {element}, ptr {name}, i64 {key}")
        entry = code.value(f"load {element}, ptr {address}")
        found = found._emit(f"insertelement {found}, {element} {entry}, i32 {lane}", table.dtype)
    return found


def _composed(function: Any) -> Callable[..., Any]:
    if function not in _COMPOSED:
        raise Unsupported(f"the native backend has no vector form of {function.__name__}")
    return _COMPOSED[function]


_COMPOSED: dict[Any, Callable[..., Any]] = {
    np.absolute: lambda value: np.maximum(value, -value),
    np.negative: lambda value: 0 - value,
    np.invert: lambda value: value ^ _full_like(value, -1),
    np.isnan: lambda value: value != value,
    np.floor_divide: _floor_divide,
    np.remainder: _remainder,
    np.clip: lambda value, low, high: np.minimum(np.maximum(value, low), high),
    np.choose: _choose,
    np.full_like: _full_like,
    np.ones_like: lambda like: _full_like(like, 1),
    np.zeros_like: lambda like: _full_like(like, 0),
}


def traced(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function that is typed for numpy arrays on vectors, which writes its code."""
    return function(*arguments)


def concatenate(vectors: Sequence[Vec]) -> Vec:
    """Joins a power of two of equal vectors."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    low, high = concatenate(vectors[:half]), concatenate(vectors[half:])
    return low.take(range(2 * low.lanes), high)
