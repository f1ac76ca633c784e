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
    def compute(self, call: Call, *inputs: Array) -> Array:
        """The output's values, in any type that holds them."""


@dataclass(frozen=True)
class _WholeOutput:
    kernel: ReferenceKernel
    call: Call
    parts: int = 1

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], parts: range) -> None:
        if outputs[0].size:
            # Overflow to infinity and NaN are results that the formulas define.
            with np.errstate(all="ignore"):
                outputs[0][...] = self.kernel.compute(self.call, *inputs)
