"""How LLVM spells types, constants and instructions.

A model's kernels write the same few thousands of times, so the answers are cached.
"""

import struct
from functools import lru_cache
from typing import Any

import numpy as np

from bittrue.errors import Unsupported
from bittrue.native.builder.code import scalar_type, vector_type
from bittrue.tensor import DType

# For signed, unsigned and float operands. "@" marks an intrinsic, None what has no meaning.
_INSTRUCTIONS: dict[np.ufunc, tuple[str | None, str | None, str | None]] = {
    np.add: ("add", "add", "fadd"),
    np.subtract: ("sub", "sub", "fsub"),
    np.multiply: ("mul", "mul", "fmul"),
    np.true_divide: (None, None, "fdiv"),
    np.left_shift: ("shl", "shl", None),
    np.right_shift: ("ashr", "lshr", None),
    np.bitwise_and: ("and", "and", None),
    np.bitwise_or: ("or", "or", None),
    np.bitwise_xor: ("xor", "xor", None),
    np.less: ("icmp slt", "icmp ult", "fcmp olt"),
    np.less_equal: ("icmp sle", "icmp ule", "fcmp ole"),
    np.greater: ("icmp sgt", "icmp ugt", "fcmp ogt"),
    np.greater_equal: ("icmp sge", "icmp uge", "fcmp oge"),
    np.equal: ("icmp eq", "icmp eq", "fcmp oeq"),
    np.not_equal: ("icmp ne", "icmp ne", "fcmp une"),
    np.minimum: ("@smin", "@umin", "@minimum"),
    np.maximum: ("@smax", "@umax", "@maximum"),
    np.absolute: (None, None, "@fabs"),
    np.negative: (None, None, "fneg"),
    np.copysign: (None, None, "@copysign"),
    np.trunc: (None, None, "@trunc"),
    np.floor: (None, None, "@floor"),
    np.ceil: (None, None, "@ceil"),
    np.sqrt: (None, None, "@sqrt"),
    np.rint: (None, None, "@rint"),
}
# Only its bits are handled: on some CPUs any arithmetic would call a library that is not linked.
HALF = np.dtype(np.float16)


@lru_cache(maxsize=4096)
def types_of(dtype: Any, lanes: int) -> tuple[DType, str]:
    return np.dtype(dtype), vector_type(np.dtype(dtype), lanes)


def splat(value: Any, dtype: Any) -> str:
    number = np.asarray(value).astype(dtype).reshape(())
    is_float = number.dtype.kind == "f"
    text = "0x" + struct.pack(">d", float(number)).hex() if is_float else str(int(number))
    return f"splat ({scalar_type(number.dtype)} {text})"


integer_splat = lru_cache(maxsize=4096, typed=True)(splat)


@lru_cache(maxsize=1024)
def shuffle_mask(picked: tuple[int, ...], lanes: int) -> str | None:
    """None if they are all the lanes, in order."""
    if picked == tuple(range(lanes)):
        return None
    return f"<{len(picked)} x i32> <{', '.join(f'i32 {lane}' for lane in picked)}>"


@lru_cache(maxsize=1024)
def intrinsic_of(
    name: str, first: DType, lanes: int, others: tuple[str, ...], result: Any
) -> tuple[str, str, int]:
    """The callee, its declaration, and the lanes of its result."""
    count = lanes * first.itemsize // np.dtype(result).itemsize
    callee = f"{vector_type(np.dtype(result), count)} @llvm.{name}"
    return callee, f"declare {callee}({', '.join([vector_type(first, lanes), *others])})", count


# Python's `float` equals numpy's float64, so the keys are typed.
@lru_cache(maxsize=4096, typed=True)
def operation_of(ufunc: np.ufunc, *operands: Any) -> tuple[list[DType], DType, str | None]:
    """The types that numpy gives its operands and its result, and the instruction."""
    *dtypes, result = ufunc.resolve_dtypes((*operands, None))
    if dtypes[0] == HALF:
        raise Unsupported("the native backend does not compute in float16")
    kind, forms = dtypes[0].kind, _INSTRUCTIONS.get(ufunc, (None, None, None))
    instruction = forms["iuf".index("u" if kind == "b" else kind)]
    if instruction and instruction.startswith("@"):
        instruction += f".v{{lanes}}{'f' if kind == 'f' else 'i'}{8 * dtypes[0].itemsize}"
    return dtypes, result, instruction
