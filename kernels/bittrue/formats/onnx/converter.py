"""What a converter receives and returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from bittrue.errors import InvalidInput
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value


@dataclass(frozen=True)
class Inputs:
    """A node's inputs. Indexing demands one, and `get` gives None for one that is omitted."""

    values: Sequence[Value | None]

    def get(self, position: int) -> Value | None:
        return self.values[position] if position < len(self.values) else None

    def __getitem__(self, position: int) -> Value:
        if value := self.get(position):
            return value
        raise InvalidInput(f"input {position} is missing")

    def all(self) -> list[Value]:
        return [self[position] for position in range(max(len(self.values), 1))]

    def listed(self, position: int, node: SourceNode, attribute: str) -> list[int]:
        """Constant integers that older opsets have in an attribute. Empty if in neither place."""
        if value := self.get(position):
            return [int(each) for each in value.constant.reshape(-1)]
        return node.integers(attribute, [])


# None stands for an output that is not supported.
Converter: TypeAlias = Callable[[Builder, SourceNode, Inputs], Value | Sequence[Value | None]]
Converters: TypeAlias = Mapping[str, Converter]
