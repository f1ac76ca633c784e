"""One operator with its inputs, which can run alone or be written as a model for an oracle."""

from dataclasses import dataclass, field, replace

import numpy as np

import bittrue
from bittrue import Quantization, Tensor, TensorSpec
from bittrue.api.run_op import prepare_op
from bittrue.formats.tflite.subgraph import Subgraph
from bittrue.formats.tflite.writer import write_tflite
from bittrue.graph import Node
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
    """`output` is a spec, or a list of them, and results then come as a list too.

    `varying` lists the positions of the inputs that a model is fed; the others are its constants.
    """

    op: str
    inputs: list
    output: TensorSpec | list
    attributes: dict = field(default_factory=dict)
    varying: tuple | None = None

    def __repr__(self):
        inputs = [x and (x.data.dtype.name, x.data.shape, x.quantization) for x in self.inputs]
        return f"{self.op} {self.attributes} {inputs} -> {self.output}"[:1500]

    @property
    def outputs(self):
        """The specs by their names in the model."""
        if isinstance(self.output, list):
            return {f"output{n}": each for n, each in enumerate(self.output)}
        return {"output": self.output}

    @property
    def feeds(self):
        """The model's inputs by name."""
        default = range(len(self.inputs) if self.op in _ALL_INPUTS_VARY else 1)
        return {f"input{n}": self.inputs[n].data for n in self.varying or default}

    def results(self, by_name):
        values = [by_name[name] for name in self.outputs]
        return values if isinstance(self.output, list) else values[0]

    def run(self, profile=None, backend="reference"):
        tensors = bittrue.run_op(*self._arguments, profile, backend)
        return self.results({name: x.data for name, x in zip(self.outputs, tensors, strict=True)})

    def is_native(self, profile=None):
        return prepare_op(*self._arguments, profile, "auto").backends[0].name == "native"

    def graph(self, profile=None):
        results = prepare_op(*self._arguments, profile, "reference").call.outputs
        tensors, operands, constants = [], [], {}
        for n, each in enumerate(self.inputs):
            operands.append(each and len(tensors))
            if each:
                if f"input{n}" not in self.feeds:
                    constants[len(tensors)] = each.data
                data = each.data
                tensors.append(TensorSpec(data.dtype, each.quantization, data.shape, f"input{n}"))
        fed = tuple(index for index in range(len(tensors)) if index not in constants)
        outputs = tuple(range(len(tensors), len(tensors) + len(results)))
        for name, each in zip(self.outputs, results, strict=True):
            tensors.append(TensorSpec(each.dtype, each.quantization, each.shape, name))
        node = Node(self.op, tuple(operands), outputs, self.attributes)
        return Subgraph(tuple(tensors), constants, (node,), fed, outputs)

    @property
    def _arguments(self):
        return self.op, self.inputs, list(self.outputs.values()), self.attributes

    def model(self, profile=None):
        """The bytes of a .tflite file. `profile` is one that accepts the case."""
        return write_tflite(self.graph(profile))

    def but(self, **changes):
        return replace(self, **changes)


def assert_same(actual, expected, context=""):
    """Bit for bit: -0.0 is not 0.0, and a NaN equals only a NaN."""
    if isinstance(actual, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, context)
        return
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


def assert_close(actual, expected, tolerance, context=""):
    """For floats with a documented tolerance: a share of the tensor's largest magnitude."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    largest = np.abs(expected).max(where=np.isfinite(expected), initial=0)
    np.testing.assert_allclose(actual, expected, 0, tolerance * largest, err_msg=str(context))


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
