"""One operator with its inputs, which can run alone or be written as a model for an oracle."""

from dataclasses import dataclass, field, replace

import numpy as np

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Graph, Node
from bittrue.runtime.single import prepare_op
from support.engines import ENGINES, using

_ALL_INPUTS_VARY = ("Add", "Sub", "Mul", "Concatenation")


def tensor(values, scale=1.0, zero_point=0, dtype="int8", axis=None):
    return Tensor(np.asarray(values, dtype), Quantization(scale, zero_point, axis))


def spec(scale=1.0, zero_point=0, dtype="int8"):
    return TensorSpec(dtype, Quantization(scale, zero_point))


def indexes(values):
    return Tensor(np.asarray(values, np.int32))


@dataclass(frozen=True)
class Case:
    op: str
    inputs: list
    output: TensorSpec
    attributes: dict = field(default_factory=dict)

    def __repr__(self):
        inputs = [(x.data.dtype.name, x.data.shape, x.quantization) for x in self.inputs]
        return f"{self.op} {self.attributes} {inputs} -> {self.output.quantization}"[:1500]

    @property
    def feeds(self):
        """The model's inputs by name. Weights and the like are constants in it."""
        count = len(self.inputs) if self.op in _ALL_INPUTS_VARY else 1
        return {f"input{n}": each.data for n, each in enumerate(self.inputs[:count])}

    def run(self, profile=None, backend="reference"):
        arguments = self.op, self.inputs, [self.output], self.attributes, profile, backend
        return bittrue.run_op(*arguments)[0].data

    def graph(self, profile=None):
        step = prepare_op(
            self.op, self.inputs, [self.output], self.attributes, profile, "reference"
        )
        tensors = [
            TensorSpec(each.data.dtype, each.quantization, each.data.shape, f"input{n}")
            for n, each in enumerate(self.inputs)
        ]
        output = step.call.output
        tensors.append(TensorSpec(output.dtype, output.quantization, output.shape, "output"))
        count, varying = len(self.inputs), len(self.feeds)
        node = Node(self.op, tuple(range(count)), (count,), self.attributes)
        constants = {n: self.inputs[n].data for n in range(varying, count)}
        return Graph(tuple(tensors), constants, (node,), tuple(range(varying)), (count,))

    def model(self, profile=None):
        """The bytes of a .tflite file. `profile` is one that accepts the case."""
        return write_tflite(self.graph(profile))

    def but(self, **changes):
        return replace(self, **changes)


def assert_same(actual, expected, context=""):
    """Bit for bit: -0.0 is not 0.0, and a NaN equals only a NaN."""
    expected = np.asarray(expected, None if hasattr(expected, "dtype") else actual.dtype)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    differs = actual != expected
    if actual.dtype.kind == "f":
        differs |= np.signbit(actual) != np.signbit(expected)
        differs &= ~(np.isnan(actual) & np.isnan(expected))
    if differs.any():
        first = tuple(np.argwhere(differs)[0].tolist())
        raise AssertionError(
            f"{differs.sum()} of {differs.size} differ, first at {first}: "
            f"{actual[first]!r}, not {expected[first]!r}. {context}"
        )


def assert_every_engine_gives(case, expected, profile=None):
    for engine in ENGINES:
        with using(engine) as backend:
            assert_same(case.run(profile, backend), expected, f"On {engine}: {case}")


def assert_informative(values):
    """Outputs that are constant or mostly saturated would hide a wrong rounding."""
    if values.size >= 16:
        assert len(np.unique(values)) > 2, "the outputs are nearly constant"
        if values.dtype.kind in "iu":
            limits = np.iinfo(values.dtype)
            saturated = np.isin(values, (limits.min, limits.max)).mean()
            assert saturated < 0.85, f"{saturated:.0%} of the outputs are saturated"
