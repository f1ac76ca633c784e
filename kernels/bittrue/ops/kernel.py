"""The base of the reference kernels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.call import Call
from bittrue.registry import Task
from bittrue.tensor import Array


class ReferenceKernel(ABC):
    """Constructing one is the prepare step. By default it computes its output in one part."""

    def __init__(self, call: Call, rule: Rule) -> None:  # noqa: B027
        """Checks the call's quantization, and derives constants from the rule."""

    def resize(self, call: Call) -> Task:
        return _WholeOutput(self, call)

    @abstractmethod
    def compute(self, call: Call, *inputs: Array) -> Array | Sequence[Array]:
        """The output's values, in any type that holds them; a list for several outputs."""


@dataclass(frozen=True)
class _WholeOutput:
    kernel: ReferenceKernel
    call: Call
    parts: int = 1

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        if any(output.size for output in outputs):
            # Overflow to infinity and NaN are results that the formulas define.
            with np.errstate(all="ignore"):
                results = self.kernel.compute(self.call, *inputs)
                listed = results if isinstance(results, Sequence) else [results]
                for output, values in zip(outputs, listed, strict=True):
                    output[...] = values
