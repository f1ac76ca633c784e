"""Users' own kernels."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from bittrue.arithmetic.rules import Profile
from bittrue.call import Call
from bittrue.errors import Error, InvalidInput
from bittrue.ops.attributes import Attributes
from bittrue.ops.operator import ANY_TYPE, Operator, Slot
from bittrue.registry import Implementation, Key
from bittrue.runtime.catalog import default_catalog
from bittrue.tensor import Array, Shape, Tensor, TensorSpec

UserKernel: TypeAlias = Callable[[list[Tensor], list[TensorSpec], dict[str, Any]], ArrayLike]
ShapeRule: TypeAlias = Callable[[list[Shape], dict[str, Any]], Sequence[int]]

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")


def register(
    op: str,
    kernel: UserKernel,
    *,
    datatypes: Sequence[str],
    profile: str,
    output_shape: ShapeRule | None = None,
    attributes: type[BaseModel] | None = None,
) -> None:
    """Adds a reference kernel. Provisional: this interface may still change.

    `kernel(inputs, outputs, attributes)` returns the output's values. `datatypes` names those of
    the inputs, then the output's. A new profile or operator is created as needed. A new operator
    takes its shape from `output_shape(input shapes, attributes)`, by default that of the first
    input, and validates its attributes with the pydantic model `attributes`.
    """
    catalog = default_catalog()
    for kind, name in (("operator", op), ("profile", profile)):
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InvalidInput(f"the {kind} name {name!r:.80} must match {_NAME.pattern}")
    if not callable(kernel):
        raise InvalidInput(f"the kernel must be a function, got {kernel!r:.80}")
    types = tuple(TensorSpec(each).dtype.name for each in datatypes)
    if len(types) < 2 or not set(types) <= set(ANY_TYPE):
        raise InvalidInput(
            f"datatypes is {list(types)}; it must name each input's, then the output's, "
            f"out of {', '.join(ANY_TYPE)}"
        )
    if not catalog.has_operator(op):
        catalog.add_operator(_new_operator(op, len(types) - 1, output_shape, attributes))
    elif output_shape or attributes:
        raise InvalidInput(f"{op} exists, and keeps its own output shape and attributes")
    operator, _ = catalog.find_operator(op)
    if len(types) <= operator.keyed_inputs:
        raise InvalidInput(
            f"datatypes is {list(types)}; {operator.name} needs those of its first "
            f"{operator.keyed_inputs} inputs, then the output's"
        )
    if catalog.find_profile(profile) is None:
        catalog.add_profile(Profile(profile, "Kernels that a user registered", None, {}))
    keyed = (*types[: operator.keyed_inputs], types[-1])
    key = Key(operator.name, keyed, catalog.find_profile(profile) or profile)
    catalog.registry.add(key, Implementation(lambda call, _rule: _UserTask(kernel, call)))


def _new_operator(
    name: str, inputs: int, output_shape: ShapeRule | None, attributes: Any
) -> Operator:
    def shape(call: Call) -> Shape:
        if output_shape is None:
            return call.input.shape
        return tuple(output_shape([x.shape for x in call.inputs], dict(call.attributes)))

    slots = tuple(Slot(f"input{position}", ANY_TYPE) for position in range(inputs))
    output = Slot("output", ANY_TYPE)
    return Operator(name, slots, output, shape, {}, attributes or Attributes, keyed_inputs=inputs)


@dataclass(frozen=True)
class _UserTask:
    function: UserKernel
    call: Call
    parts: int = 1

    def resize(self, call: Call) -> "_UserTask":
        return _UserTask(self.function, call)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        call, wanted = self.call, self.call.output
        tensors = [Tensor(x, of.quantization) for x, of in zip(inputs, call.inputs, strict=True)]
        spec = TensorSpec(wanted.dtype, wanted.quantization, wanted.shape)
        result = np.asarray(self.function(tensors, [spec], dict(call.attributes)))
        if (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
            raise Error(
                f"the registered kernel of {call.op} returned {result.dtype}{list(result.shape)}, "
                f"not {wanted.dtype}{list(wanted.shape)}"
            )
        outputs[0][...] = result
