"""Cases as a C99 header. A user's text appears only in string literals, fully escaped."""

import itertools
import math
import re
import string
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import orjson

from bittrue import Tensor
from bittrue.conformance.vectors.generate import Case
from bittrue.runtime.catalog import default_catalog
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Array
from bittrue_service.vector_files.document import FORMAT_VERSION, Vectors, array_name, folder
from bittrue_service.wire.datatypes import NAMES

_SAFE = frozenset((string.ascii_letters + string.digits + " _-,.:=[]{}").encode())
_PER_LINE = 16
# Python seldom gives back what millions of small objects took, so values are spelled in blocks.
_PER_BLOCK = 2**12
_SCALARS = "left_shift diff_min weights_offset output_offset activation_min activation_max"
# The members of bittrue_integers that take a parameter's or an attribute's numbers.
_INTEGER_FIELDS = {
    **{name: name for name in _SCALARS.split()},
    "input_offset": "input_offset input2_offset",
    "padding": "pad_top pad_bottom pad_left pad_right",
    "strides": "stride_height stride_width",
    "dilations": "dilation_height dilation_width",
    "filter_size": "filter_height filter_width",
    "depth_multiplier": "depth_multiplier",
}
_TYPES = f"""\
#include <math.h>
#include <stddef.h>
#include <stdint.h>

#ifndef BITTRUE_VECTORS_FORMAT
#define BITTRUE_VECTORS_FORMAT {FORMAT_VERSION}

typedef struct {{
  const char *name;           /* UTF-8. NULL for an optional input that is omitted */
  const char *datatype;       /* "INT8", "FP32" and so on. BOOL is uint8_t, FP16 its bits */
  size_t rank;
  const int64_t *shape;
  size_t elements;
  size_t bytes;
  const void *data;           /* row-major */
  size_t scale_count;         /* 0: not quantized. 1: per tensor. More: per channel, on axis */
  const float *scales;
  const int64_t *zero_points; /* one for each scale */
  int axis;
}} bittrue_tensor;

typedef struct {{
  const char *name;
  const char *text;           /* a word such as SAME, or else the value as JSON */
  size_t count;               /* its numbers in order; false and true are 0 and 1 */
  const double *numbers;
}} bittrue_attribute;

typedef struct {{
  const char *id;
  const char *op;
  const char *profile;
  const char *purpose;
  const char *catches;        /* the faults that it exposes, separated by commas */
  size_t attribute_count;     /* defaults included */
  const bittrue_attribute *attributes;
  size_t input_count;
  const bittrue_tensor *inputs;
  size_t output_count;
  const bittrue_tensor *outputs; /* the expected results */
}} bittrue_case;

#endif

#ifndef BITTRUE_INTEGERS
#define BITTRUE_INTEGERS

/* A case's integer parameters. What its operator lacks is 0, or NULL. */
typedef struct {{
  int present;                /* 0: the profile's kernel for this case has no such form */
  size_t multiplier_count;    /* one per channel for convolutions; a, b, output for Add and Sub */
  const int32_t *multiplier;
  const int32_t *shift;       /* positive is to the left */
  int32_t left_shift;         /* Add and Sub */
  int32_t diff_min;           /* Softmax */
  int32_t input_offset;       /* the negated zero point */
  int32_t input2_offset;
  int32_t weights_offset;
  int32_t output_offset;      /* the zero point */
  int32_t activation_min, activation_max;
  int32_t pad_top, pad_bottom, pad_left, pad_right;
  int32_t stride_height, stride_width;
  int32_t dilation_height, dilation_width;
  int32_t filter_height, filter_width; /* poolings */
  int32_t depth_multiplier;
}} bittrue_integers;

#endif
"""


def as_c_header(vectors: Vectors) -> bytes:
    prefix = "bittrue_" + re.sub(r"[^a-z0-9]", "_", vectors.op.lower())
    header = _Header(prefix)
    cases = [header.case(vectors.op, *each) for each in enumerate(vectors.cases)]
    header.array("bittrue_case", "cases", cases, per_line=1)
    integers = [header.integers(vectors.op, *each) for each in enumerate(vectors.cases)]
    header.array("bittrue_integers", "integers", integers, per_line=1)
    guard = f"{prefix.upper()}_VECTORS_H"
    opening = f"/* Test vectors from bittrue, seed {vectors.seed}. */\n"
    opening += f"#ifndef {guard}\n#define {guard}\n"
    count = f"#define {prefix.upper()}_CASE_COUNT {len(cases)}\n"
    return "\n".join([opening, _TYPES, count, *header.definitions, "#endif\n"]).encode("ascii")


class _Header:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.definitions: list[str] = []

    def array(self, kind: str, name: str, items: Iterable[str], per_line: int = _PER_LINE) -> str:
        """Defines it and returns its name. C has no empty arrays."""
        name, items, blocks = f"{self._prefix}_{name}", iter(items), []
        while listed := list(itertools.islice(items, _PER_BLOCK)):
            check_stop()
            starts = range(0, len(listed), per_line)
            blocks.append(",\n  ".join(", ".join(listed[n : n + per_line]) for n in starts))
        if not blocks:
            return "NULL"
        body = ",\n  ".join(blocks)
        body = body if per_line > 1 and "\n" not in body else f"\n  {body}\n"
        self.definitions.append(f"static const {kind} {name}[] = {{{body}}};")
        return name

    def case(self, op: str, position: int, case: Case) -> str:
        parsed = default_catalog().operators[op].parse_attributes(case.attributes)
        attributes = [
            self._attribute(f"{folder(position)}_attribute{number}", name, value)
            for number, (name, value) in enumerate(parsed.model_dump().items())
        ]
        fields = list(map(_text, (case.id, op, case.profile, case.purpose, ",".join(case.catches))))
        name = f"{folder(position)}_attributes"
        fields += [str(len(attributes)), self.array("bittrue_attribute", name, attributes, 1)]
        for side, operands in (("input", case.inputs), ("output", case.outputs)):
            tensors = [
                self._tensor(array_name(position, side, number), each)
                for number, each in enumerate(operands)
            ]
            name = f"{folder(position)}_{side}s"
            fields += [str(len(tensors)), self.array("bittrue_tensor", name, tensors, 1)]
        return _braced(fields)

    def integers(self, op: str, position: int, case: Case) -> str:
        if not case.integer_parameters:
            return "{.present = 0}"
        given = default_catalog().operators[op].parse_attributes(case.attributes).model_dump()
        given |= case.integer_parameters
        fields: dict[str, object] = {"present": 1, "multiplier_count": len(given.get("shift", ()))}
        for name in ("multiplier", "shift"):
            values = map(str, given.get(name, ()))
            fields[name] = self.array("int32_t", f"{folder(position)}_{name}", values, per_line=8)
        for name, members in _INTEGER_FIELDS.items():
            fields |= zip(members.split(), map(int, _numbers_in(given.get(name))), strict=False)
        return _braced(f".{name} = {value}" for name, value in fields.items())

    def _attribute(self, symbol: str, name: str, value: Any) -> str:
        numbers = [_real(each) for each in _numbers_in(value)]
        text = value if isinstance(value, str) else orjson.dumps(value).decode()
        return _braced(
            [_text(name), _text(text), len(numbers), self.array("double", symbol, numbers)]
        )

    def _tensor(self, symbol: str, tensor: Tensor | None) -> str:
        if tensor is None:
            return "{NULL, NULL, 0, NULL, 0, 0, NULL, 0, NULL, NULL, 0}"
        values, quantization = tensor.data, tensor.quantization
        scales = [_real(each, "f") for each in quantization.scales] if quantization else []
        zero_points = map(_whole, quantization.zero_points if quantization else ())
        axis = (quantization and quantization.axis) or 0
        return _braced(
            [
                _text(tensor.name),
                _text(NAMES[values.dtype]),
                values.ndim,
                self.array("int64_t", f"{symbol}_shape", map(str, values.shape)),
                values.size,
                values.nbytes,
                self._values(symbol, values.reshape(-1)),
                len(scales),
                self.array("float", f"{symbol}_scales", scales, per_line=4),
                self.array("int64_t", f"{symbol}_zero_points", zero_points),
                axis % max(values.ndim, 1),
            ]
        )

    def _values(self, symbol: str, values: Array) -> str:
        if values.dtype.name in ("float32", "float64"):
            kind, suffix = ("float", "f") if values.itemsize == 4 else ("double", "")
            return self.array(kind, symbol, (_real(x, suffix) for x in _items(values)), per_line=4)
        if values.dtype.kind in "bf":
            values = values.view(np.dtype(f"u{values.itemsize}"))
        return self.array(f"{values.dtype.name}_t", symbol, map(_whole, _items(values)))


def _items(values: Array) -> Iterator[Any]:
    for start in range(0, len(values), _PER_BLOCK):
        yield from values[start : start + _PER_BLOCK].tolist()


def _braced(fields: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def _text(text: str) -> str:
    """An octal escape ends after three digits, where a hexadecimal one would run on."""
    return '"' + "".join(chr(x) if x in _SAFE else f"\\{x:03o}" for x in text.encode()) + '"'


def _whole(value: int) -> str:
    return "INT64_MIN" if value == -(2**63) else f"{value}u" if value >= 2**63 else str(value)


def _real(value: float, suffix: str = "") -> str:
    """In hexadecimal, which no compiler can round."""
    if math.isfinite(value):
        return re.sub(r"\.?0*p", "p", float(value).hex()) + suffix
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


def _numbers_in(value: Any) -> Iterator[float]:
    if isinstance(value, int | float):
        yield float(value)
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _numbers_in(each)
