"""Samsung ONE's .circle format is TFLite's with additions. Here is all in which they differ."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import tflite
from flatbuffers.number_types import Int8Flags, Int32Flags, Uint32Flags

from bittrue.errors import InvalidModel, Unsupported
from bittrue.formats.flatbuffer import raw_field
from bittrue.formats.tflite import schema

_BUILTIN_CODE_SLOT = 3
_DATA_FORMAT_SLOT = 5
# The two formats each added a field of their own in this place of a tensor.
_STORAGE_SLOT = 10


class Tflite:
    name = "tflite"
    identifier = schema.FILE_IDENTIFIER
    version = schema.SCHEMA_VERSION
    # Its code among the quantization details.
    blockwise_details: int | None = 2

    def check_model(self, model: Any) -> None:
        if model.Version() != self.version:
            raise InvalidModel(f"the file has schema version {model.Version()}, not {self.version}")

    def check_subgraph(self, subgraph: Any) -> None:
        pass

    def builtin_code(self, table: Any) -> int:
        # Converters fill the old field, the new one or both. The accessor misses the second case.
        return max(_both_codes(table))

    def names(self, enumeration: str) -> Mapping[int, str]:
        """For the codes that the shared tables lack."""
        return schema.names_of(getattr(tflite, enumeration))

    def unsupported_storage(self, tensor: Any) -> str | None:
        is_external = raw_field(tensor, _STORAGE_SLOT, Uint32Flags)
        return "tensors stored in another file" if is_external else None


class Circle(Tflite):
    name = "circle"
    identifier = b"CIR0"
    version = 0
    blockwise_details = None

    def check_model(self, model: Any) -> None:
        """ONE's tools give the version no meaning."""

    def check_subgraph(self, subgraph: Any) -> None:
        if raw_field(subgraph, _DATA_FORMAT_SLOT, Int8Flags):
            raise Unsupported("the data format CHANNELS_FIRST is not supported")

    def builtin_code(self, table: Any) -> int:
        # Circle's own operators have negative codes, and an unfilled field reads as ADD.
        codes = _both_codes(table)
        return min(codes) if min(codes) < 0 else max(codes)

    def names(self, enumeration: str) -> Mapping[int, str]:
        # Only circle's own codes need the package, and it takes a tenth of a second to import.
        module = import_module(f"circle_schema.v0_10.circle.{enumeration}")
        return schema.names_of(getattr(module, enumeration))

    def unsupported_storage(self, tensor: Any) -> str | None:
        return "compressed tensors" if raw_field(tensor, _STORAGE_SLOT, Int8Flags) else None


def _both_codes(table: Any) -> tuple[int, int]:
    return table.DeprecatedBuiltinCode(), raw_field(table, _BUILTIN_CODE_SLOT, Int32Flags)


TFLITE, CIRCLE = Tflite(), Circle()
