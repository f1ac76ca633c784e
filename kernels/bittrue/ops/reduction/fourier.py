"""Dft: the discrete Fourier transform. The last axis holds real parts, or both parts."""

import numpy as np
from pydantic import Field

from bittrue.arithmetic.reduction.fourier import Butterflies, transform
from bittrue.call import Call
from bittrue.ops.attributes import Attributes
from bittrue.ops.examples import FLOAT32, Example, plain
from bittrue.ops.index_operands import one_integer, require_least_rank
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import INDEXES, Operator, Slot
from bittrue.sizes import estimate
from bittrue.tensor import Array, Shape


class DftAttributes(Attributes):
    inverse: bool = False
    onesided: bool = Field(False, description="The spectrum is the half of a real signal's")


class Dft(ReferenceKernel):
    """Along the axis before the last, which is cut or padded to the length."""

    def compute(self, call: Call, *inputs: Array) -> Array:
        given, length = call.attributes, inputs[1].item()
        is_half = given.inverse and given.onesided
        parts = inputs[0].reshape(-1, *call.input.shape[-2:]).T
        parts = parts[:, : length // 2 + 1 if is_half else length]
        signal = np.zeros((2, length, parts.shape[2]), np.float32)
        signal[: len(parts), : parts.shape[1]] = parts
        if is_half:
            mirrored = np.arange(1, (length + 1) // 2)
            signal[:, -mirrored] = signal[0, mirrored], -signal[1, mirrored]
        *_, count, width = call.output.shape
        return transform(signal, given.inverse)[:width, :count].T.reshape(call.output.shape)

    def working_bytes(self, call: Call) -> int:
        """A length that is no power of two is padded up to fourfold."""
        return 512 * call.output.size + call.input.nbytes


def _transformed(call: Call) -> Shape:
    signal, length, given = call.input, one_integer(call.inputs[1]), call.attributes
    require_least_rank(signal, 2)
    if signal.shape[-1] not in (1, 2) or signal.shape[-2] < 1:
        raise signal.invalid(f"has shape {list(signal.shape)}; it must end in samples, and 1 or 2")
    if length < 1:
        raise call.inputs[1].invalid(f"is {length}; it must be positive")
    if given.inverse:
        return *signal.shape[:-2], length, 1 if given.onesided else 2
    return *signal.shape[:-2], length // 2 + 1 if given.onesided else length, 2


def _work(call: Call) -> int:
    return call.input.size + 128 * call.output.size * estimate(call.output.shape[-2]).bit_length()


OPERATORS = (
    Operator(
        "Dft",
        (Slot("input", ("float32",)), Slot("length", INDEXES)),
        Slot("output", ("float32",)),
        _transformed,
        {Butterflies: Dft},
        DftAttributes,
        work=_work,
        mixes_samples=lambda call: len(call.input.shape) == 2,
    ),
)

EXAMPLES = {"Dft": Example([plain([[1], [2], [0], [-1]], "float32"), plain(4)], FLOAT32)}
