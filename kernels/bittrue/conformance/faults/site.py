"""One call with its values, as the place where a fault is tried."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.backend import Step
from bittrue.call import Call, Operand
from bittrue.ops.operator import Operator
from bittrue.ops.qlinear.adapter import Adapter
from bittrue.runtime.catalog import default_catalog
from bittrue.tensor import Array, DType

# A function of flat indexes into the output. Most wrong guesses fail on a few elements, so they
# never cost a whole tensor.
ByElement: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Site:
    """A neutral call whose inputs all have their data. `expected` is its flat result."""

    operator: Operator
    call: Call
    rule: Rule
    expected: Array
    # From the step's own layout of the output to the flat, neutral one.
    flatten: Callable[[Array], Array]

    @classmethod
    def of(cls, step: Step, inputs: Sequence[Array], expected: Sequence[Array]) -> "Site | None":
        """`step` has a reference kernel. None: no usual fault can touch such a call."""
        operator, key = step.operator, step.key
        profile = default_catalog().profiles.get(key.profile)
        rule = profile.rules.get(key.op, {}).get(key.datatypes, Rule()) if profile else Rule()
        if len(expected) != 1 or not expected[0].size or rule.tolerance:
            return None
        pairs = zip(step.call.inputs, inputs, strict=True)
        call = replace(step.call, inputs=tuple(replace(x, data=data) for x, data in pairs))
        order: Sequence[int] = range(len(call.output.shape))
        if isinstance(step.kernel, Adapter):
            translation = step.kernel.translate(call)
            operator, call = translation.operator, translation.call()
            order = translation.order or range(len(call.output.shape))
        transposed = [call.output.shape[axis] for axis in order]

        def flatten(values: Array) -> Array:
            return values.reshape(transposed).transpose(np.argsort(order)).reshape(-1)

        return cls(operator, call, rule, flatten(expected[0]), flatten)

    def run(self, call: Call, rule: Rule | None = None, dtype: DType | None = None) -> Array:
        """The flat result of a changed call or rule."""
        rule = rule or self.rule
        task = self.operator.kernels[type(rule)](call, rule).resize(call)
        result = np.empty(call.output.shape, dtype or call.output.dtype)
        task.run([each.constant for each in call.inputs], [result], range(task.parts))
        return result.reshape(-1)

    def spread(self, values: Array) -> ByElement:
        """Values that broadcast against the output."""
        shape = self.call.output.shape
        if values.size == 1:
            return lambda at: np.broadcast_to(values.reshape(()), at.shape)
        if values.size == values.shape[-1] == shape[-1]:
            return lambda at: values.reshape(-1)[at % shape[-1]]
        whole = np.broadcast_to(values, shape).reshape(-1)
        return lambda at: whole[at]


def has_quantized(*operands: Operand) -> bool:
    return all(x.dtype.kind in "iu" and x.quantization is not None for x in operands)


def swapped(call: Call, old: Operand, new: Operand) -> Call:
    def swap(operands: Sequence[Operand]) -> tuple[Operand, ...]:
        return tuple(new if each is old else each for each in operands)

    return replace(call, inputs=swap(call.inputs), outputs=swap(call.outputs))
