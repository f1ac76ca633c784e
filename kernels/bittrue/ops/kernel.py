"""The base of the reference kernels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.call import Call
from bittrue.ops.slicing import BYTES_PER_ELEMENT, Box, Sliced, Slicing
from bittrue.registry import Task
from bittrue.tensor import Array


class ReferenceKernel(ABC):
    """Constructing one is the prepare step. By default it computes its output in one part."""

    # Bounds the temporaries of `compute`, for each element of its operands.
    bytes_per_element = BYTES_PER_ELEMENT
    # The same for its inputs, if a kernel that is not sliced needs less for those.
    bytes_per_input_element: int | None = None

    def __init__(self, call: Call, rule: Rule) -> None:  # noqa: B027
        """Checks the call's quantization, and derives constants from the rule."""

    def resize(self, call: Call) -> Task:
        slicing = self.slicing(call)
        if slicing is None or slicing.boxes.count < 2:
            return _WholeOutput(self, call, self.working_bytes(call))

        def compute_box(box: Box, inputs: Sequence[Array]) -> Array:
            part, cut = slicing.crop(box)
            return np.asarray(self.compute(part, *cut(inputs)))

        return Sliced(slicing.boxes, compute_box, self.bytes_per_element * slicing.elements)

    def slicing(self, call: Call) -> Slicing | None:
        """Smaller calls for which `compute` gives the same values, if there are any."""
        return None

    def working_bytes(self, call: Call) -> int:
        """The most that `compute` allocates. Override it where that outgrows the operands."""
        per_input = self.bytes_per_input_element or self.bytes_per_element
        read, written = (sum(x.size for x in side) for side in (call.inputs, call.outputs))
        return per_input * read + self.bytes_per_element * written

    @abstractmethod
    def compute(self, call: Call, *inputs: Array) -> Array | Sequence[Array]:
        """The output's values, in any type that holds them; a list for several outputs."""


@dataclass(frozen=True)
class _WholeOutput:
    kernel: ReferenceKernel
    call: Call
    working_bytes: int
    parts: int = 1

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        if any(output.size for output in outputs):
            # Overflow to infinity and NaN are results that the formulas define.
            with np.errstate(all="ignore"):
                results = self.kernel.compute(self.call, *inputs)
                listed = results if isinstance(results, Sequence) else [results]
                for output, values in zip(outputs, listed, strict=True):
                    output[...] = values
