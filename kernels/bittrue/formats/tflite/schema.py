"""How TFLite's types, operators and options map to ours. The reader and the writer share it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import tflite

from bittrue.discovery import table_of
from bittrue.tensor import DType

FILE_IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
# The datatype of a tensor that stands for a resource variable.
HANDLE = np.dtype(object)


def names_of(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


TYPE_NAMES = names_of(tflite.TensorType)
BUILTIN_NAMES = names_of(tflite.BuiltinOperator)

DTYPES: dict[int, DType] = {
    code: np.dtype(name.lower())
    for code, name in TYPE_NAMES.items()
    if name == "BOOL" or (name.startswith(("INT", "UINT", "FLOAT")) and not name.endswith("T4"))
} | {tflite.TensorType.RESOURCE: HANDLE}


@dataclass(frozen=True)
class Option:
    """An attribute and the fields that hold it: one, or a height and a width."""

    attribute: str
    fields: tuple[str, ...]
    # The attribute's value for each code of an enumerated field.
    names: Mapping[int, str] | None = None
    is_vector: bool = False
    is_text: bool = False


def named_options(*attributes: str) -> tuple[Option, ...]:
    """Attributes whose fields have the same names, in the schema's spelling."""
    return tuple(Option(name, (name.title().replace("_", ""),)) for name in attributes)


@dataclass(frozen=True)
class Builtin:
    name: str
    op: str
    table: str | None = None
    options: tuple[Option, ...] = ()
    # Fields that LiteRT does not read. A file must leave any other that has no option at zero.
    ignored: tuple[str, ...] = ()
    # `name` is a custom operator's, and the options' fields are keys of its flexbuffer map.
    custom: bool = False
    # The inputs that it overwrites. Our operator gives their new values as further outputs.
    states: tuple[int, ...] = ()
    has_intermediates: bool = False
    # The fields that hold the numbers of its subgraphs.
    subgraphs: tuple[str, ...] = ()
    # The lowest version that LiteRT knows. The writer states it, and the reader takes any.
    version: int = 1


ACTIVATION = Option(
    "activation",
    ("FusedActivationFunction",),
    {
        tflite.ActivationFunctionType.NONE: "NONE",
        tflite.ActivationFunctionType.RELU: "RELU",
        tflite.ActivationFunctionType.RELU_N1_TO_1: "RELU1",
        tflite.ActivationFunctionType.RELU6: "RELU6",
    },
)
PADDING = Option("padding", ("Padding",), names_of(tflite.Padding))
WINDOW = (ACTIVATION, PADDING, Option("strides", ("StrideH", "StrideW")))
CONVOLUTION = (*WINDOW, Option("dilations", ("DilationHFactor", "DilationWFactor")))
POOL = (*WINDOW, Option("filter_size", ("FilterHeight", "FilterWidth")))


@cache
def known_builtins() -> tuple[Builtin, ...]:
    return tuple(table_of("bittrue.formats.tflite.builtins", "BUILTINS", lambda x: x.op).values())
