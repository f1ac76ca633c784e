"""Turns a model of fixed shapes into one with free sizes, and watches how it runs."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from bittrue import TensorSpec
from bittrue.native import jit
from bittrue.runtime.reference_backend import SizedReference


def freed(graph, axes_of):
    """`axes_of(spec)` lists the axes of an input whose sizes become free."""
    tensors = list(graph.tensors)
    for index in graph.inputs:
        x = tensors[index]
        signature = [-1 if axis in axes_of(x) else size for axis, size in enumerate(x.shape)]
        tensors[index] = TensorSpec(x.dtype, x.quantization, x.shape, x.name, signature)
    return replace(graph, tensors=tuple(tensors))


@contextmanager
def only_compiled_code():
    """Fails if code is generated, or a reference kernel runs."""
    with (
        mock.patch.object(jit, "compile_source", side_effect=AssertionError("compiled again")),
        mock.patch("bittrue.native.kernel.Builder", side_effect=AssertionError("generated again")),
        mock.patch.object(SizedReference, "run", side_effect=AssertionError("ran on numpy")),
    ):
        yield
