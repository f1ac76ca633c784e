"""An ONNX model in plain Python values, still with its own operators and layouts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.attributes import Attributes
from bittrue.tensor import Array, DType

_Kind = TypeVar("_Kind")

DATATYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}
_OTHER_DATATYPES = {8: "string", 16: "bfloat16", 21: "uint4", 22: "int4"}


def datatype_name(number: int) -> str:
    return (DATATYPES | _OTHER_DATATYPES).get(number, f"number {number}")


def datatype(number: int, what: str) -> DType:
    if number not in DATATYPES:
        name = datatype_name(number)
        raise Unsupported(f"{what} has the ONNX datatype {name}, which is not supported")
    return np.dtype(DATATYPES[number])


@dataclass(frozen=True)
class MadeUp:
    """The name of a tensor that the file does not have. It can equal none of the file's."""

    after: "Name"
    purpose: str

    def __str__(self) -> str:
        return f"{self.after}/{self.purpose}"


Name = str | MadeUp
# An operator that only a rewrite makes.
RESIZE_CHANNELS_LAST = "bittrue.Resize"


@dataclass(eq=False)
class SourceNode:
    """`op` has its domain in front, unless that is ONNX's own. An omitted operand is ""."""

    op: str
    inputs: list[Name]
    outputs: list[Name]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    opset: int = 0
    # Its position in the file.
    index: int = 0
    # The runtime rearranges its weights ahead, and then sums in another order.
    has_packed_weights: bool = True
    # A quantizer sees the last bit of a float32 sum, so the runtime's order is worth extra nodes.
    is_in_quantized_graph: bool = False
    # Its graph has had a default session's rewrites, which its subgraphs then get too.
    is_optimized: bool = False
    # The runtime has a float16 kernel for none of its readers.
    feeds_only_float32: bool = False

    def turned_into(self, op: str, inputs: list[Name], **attributes: Any) -> "SourceNode":
        return SourceNode(op, inputs, list(self.outputs), attributes, self.opset, self.index)

    def afresh(self) -> "SourceNode":
        """A copy of which no attribute has been read."""
        return replace(
            self,
            inputs=list(self.inputs),
            outputs=list(self.outputs),
            attributes=Attributes(self.attributes),
        )

    def require_all_read(self) -> None:
        if isinstance(self.attributes, Attributes) and (names := self.attributes.unread(self.op)):
            listed = " and ".join(f"{name!r:.80}" for name in names[:8])
            subject = f"attributes {listed} are" if names[1:] else f"attribute {listed} is"
            raise Unsupported(f"{subject} not supported")

    def input(self, position: int) -> Name:
        return self.inputs[position] if position < len(self.inputs) else ""

    def integer(self, name: str, default: int | None = None) -> int:
        return self._attribute(name, int, default)

    def real(self, name: str, default: float) -> float:
        return self._attribute(name, float, default)

    def text(self, name: str, default: str) -> str:
        return self._attribute(name, str, default)

    def integers(self, name: str, default: list[int] | None = None) -> list[int]:
        values = self._attribute(name, list, default)
        if not all(isinstance(each, int) for each in values):
            raise InvalidInput(f"attribute {name!r} is {values!r:.80}; it must hold integers")
        return values

    def require_default(self, **defaults: object) -> None:
        for name, default in defaults.items():
            if (value := self.attributes.get(name, default)) != default:
                raise Unsupported(f"attribute {name!r} is {value!r:.80}; only {default!r} runs")

    def _attribute(self, name: str, kind: type[_Kind], default: _Kind | None) -> _Kind:
        value = self.attributes.get(name, default)
        if not isinstance(value, kind):
            found = "missing" if value is None else f"{value!r:.80}"
            raise InvalidInput(f"attribute {name!r} is {found}; it must be of type {kind.__name__}")
        return value


@dataclass(frozen=True)
class Port:
    """An input or output. A free size is -1, and `sizes` is None if not even the rank is given."""

    name: str
    dtype: DType
    sizes: tuple[int, ...] | None
    # The file's `dim_param` for each axis, or "".
    size_names: tuple[str, ...] = ()


@dataclass
class Source:
    nodes: list[SourceNode]
    constants: dict[Name, Array]
    inputs: list[Port]
    outputs: list[Port]
    # The file's int8 tensors that are computed as uint8, 128 higher.
    unsigned: set[Name] = field(default_factory=set)
    # The outputs of nodes that were dropped as needless, and the tensors that equal them.
    aliases: dict[Name, Name] = field(default_factory=dict)

    def afresh(self) -> "Source":
        nodes = [node.afresh() for node in self.nodes]
        return Source(nodes, dict(self.constants), self.inputs, self.outputs)


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. The tensors that it reads from outside end its node's inputs."""

    nodes: list[SourceNode]
    constants: dict[Name, Array]
    # Its own, with the ranks that the file declares.
    inputs: dict[str, int]
    outputs: list[str]
    # What it calls the tensors that it reads from outside.
    captured: list[str]


def with_subgraphs(node: SourceNode, change: Callable[[Subgraph], Subgraph]) -> SourceNode:
    changed = {key: change(x) for key, x in node.attributes.items() if isinstance(x, Subgraph)}
    return replace(node, attributes={**node.attributes, **changed}) if changed else node
