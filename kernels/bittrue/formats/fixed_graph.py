"""Builds the neutral graph of a file whose inputs have fixed shapes, for any profile."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from bittrue.arithmetic.rules import Move
from bittrue.errors import Error, InvalidInput, InvalidModel, Unsupported
from bittrue.formats.onnx.builder import Builder, Emitted, Input
from bittrue.formats.onnx.calls import checked_call
from bittrue.formats.onnx.values import Stored, Value
from bittrue.graph import Graph, Node, View
from bittrue.limits import MODEL_LIMITS
from bittrue.ops import built_in_operators
from bittrue.tensor import Quantization, TensorSpec

Choice = TypeVar("Choice")


class FixedGraph(Builder):
    def __init__(self, file_bytes: int) -> None:
        super().__init__(file_bytes)
        self._inputs: dict[str, Stored] = {}

    def input(
        self, dtype: DTypeLike, sizes: Sequence[int], quantization: Quantization | None = None
    ) -> Value:
        """An input named `label`. A free batch is 1, which lets a request bring any batch."""
        shape = tuple(1 if (axis, size) == (0, -1) else size for axis, size in enumerate(sizes))
        if min(shape, default=1) < 1:
            raise Unsupported(
                f"input {self.label!r:.200} has the shape {list(sizes)!s:.80}; "
                "only its first size may be free"
            )
        MODEL_LIMITS.check_shape(f"input {self.label!r:.200}", shape)
        stored = Stored(self.label, np.dtype(dtype), shape, quantization)
        self._inputs[self.label] = stored
        return Value.of(stored)

    def emit_many(
        self, op: str, inputs: Sequence[Input], outputs: Sequence[TensorSpec], **attributes: Any
    ) -> list[Value]:
        """Folds only what no profile rounds: data moves, and arithmetic that is not quantized."""
        operator, values = built_in_operators()[op], [self._value(each) for each in inputs]
        given = [each for each in values if each]
        is_quantized = any(
            [x.quantization for x in outputs] + [x.stored.quantization for x in given]
        )
        if all(x.is_constant for x in given) and (Move in operator.kernels or not is_quantized):
            with self.undone_if_unsupported():
                return super().emit_many(op, values, outputs, **attributes)
        operands = tuple(self.plain(each).stored if each else None for each in values)
        call = checked_call(operator, operands, outputs, attributes, self.assumptions.resolved)
        results = tuple(Stored(self.label, x.dtype, x.shape, x.quantization) for x in call.outputs)
        self.nodes.append(Emitted(op, operands, results, attributes))
        return [Value.of(each) for each in results]

    def finish(self, outputs: Mapping[str, Value], shown: Mapping[str, Value]) -> Graph:
        """`shown` has the file's computed tensors, for a trace."""
        ports = {stored: name for name, stored in self._inputs.items()}
        results = {}
        for name, value in outputs.items():
            self.label = name
            own = self.plain(value)
            if ports.get(own.stored, name) != name:
                own = self.emit("Identity", own)
            ports[own.stored], results[name] = name, own
        shown = {**shown, **results}
        operands = (each for node in self.nodes for each in (*node.inputs, *node.outputs) if each)
        tensors = dict.fromkeys((*ports, *operands, *(each.stored for each in shown.values())))
        numbers = {stored: number for number, stored in enumerate(tensors)}
        specs, taken = [], set(ports.values())
        for stored, number in numbers.items():
            name = ports.get(stored, stored.label)
            while stored not in ports and name in taken:
                name += f"#{number}"
            taken.add(name)
            specs.append(TensorSpec(stored.dtype, stored.quantization, stored.shape, name))
        nodes = (
            Node(
                node.op,
                tuple(None if each is None else numbers[each] for each in node.inputs),
                tuple(numbers[each] for each in node.outputs),
                node.attributes,
            )
            for node in self.nodes
        )
        return Graph(
            tuple(specs),
            {number: x.data for x, number in numbers.items() if x.data is not None},
            tuple(nodes),
            tuple(numbers[each] for each in self._inputs.values()),
            tuple(numbers[each.stored] for each in results.values()),
            views={name: View(numbers[x.stored], x.places) for name, x in shown.items()},
        )


@contextmanager
def converting(index: int, kind: str) -> Iterator[None]:
    """Names the file's node in any error, by the vendor's own name for its operator."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Error as error:
        error_type = InvalidModel if isinstance(error, InvalidInput) else type(error)
        raise error_type(f"node {index} ({kind}): {error}") from None
    except (IndexError, ValueError, OverflowError, ZeroDivisionError) as error:
        raise InvalidModel(
            f"node {index} ({kind}): its operands and parameters do not fit: {error!s:.200}"
        ) from None


def refuse_unknown(kinds: Sequence[str], known: Mapping[str, object]) -> None:
    """One error lists every operator that has no converter."""
    places: dict[str, list[int]] = {}
    for index, kind in enumerate(kinds):
        if kind not in known:
            places.setdefault(kind, []).append(index)
    if places:
        lines = (
            f"{kind}: no such operator (node {first}{f' and {len(more)} more' if more else ''})"
            for kind, (first, *more) in places.items()
        )
        raise Unsupported("unsupported operators: " + " | ".join(lines))


def chosen(options: Mapping[int, Choice], number: int, field: str, names: str = "") -> Choice:
    """What an enumerated field selects. `names` spells its values in order, for the refusal."""
    if number not in options:
        name = dict(enumerate(names.split())).get(number, f"number {number}")
        raise Unsupported(f"{field} {name} is not supported")
    return options[number]
