"""Calls of any operator in the registry, stretched at random until the limits refuse them."""

import math
import typing
from contextlib import suppress

import numpy as np

from bittrue import Error, Tensor, TensorSpec
from bittrue.api.run_op import prepare_op
from bittrue.conformance.vectors.draft import Draft, Outline
from bittrue.conformance.vectors.generate import _build
from bittrue.conformance.vectors.operands import completed, offer_datatypes
from bittrue.limits import OPERATOR_LIMITS
from bittrue.ops import built_in_examples
from bittrue.runtime.catalog import default_catalog

_EXTREMES = (0, 1, 2, 3, 7, 30, 100, 700, 1000, 5000, 60_000, 10**6, 2**31 - 1)


class Request(typing.NamedTuple):
    op: str
    inputs: list
    outputs: list
    attributes: dict
    profile: str | None

    def prepare(self, limits, backend="reference"):
        return prepare_op(*self, backend, limits)

    def __str__(self):
        shown = [x and (x.data.tolist() if x.data.size < 9 else x.data.shape) for x in self.inputs]
        types = [x.dtype.name for x in (*(x.data for x in self.inputs if x), *self.outputs)]
        return f"{self.op} under {self.profile}: {shown} {types} {self.attributes}"


def ordinary_requests(op, rng):
    """The operator's example, and a small call for each distinct rule that can be given one."""
    catalog, example = default_catalog(), built_in_examples()[op]
    outputs = [example.output] if isinstance(example.output, TensorSpec) else list(example.output)
    yield Request(op, list(example.inputs), outputs, dict(example.attributes), None)
    operator, keys = catalog.operators[op], sorted(catalog.registry.keys(op))
    by_rule = {}
    for number in rng.permutation(len(keys)):
        rule = catalog.registry[keys[number]].rule
        by_rule.setdefault(
            type(rule) if not vars(rule).keys() - _COMMON else id(rule), keys[number]
        )
    outline = completed(operator, Outline(), OPERATOR_LIMITS)
    for key in by_rule.values():
        for daring in (1, 0.5, 0):
            parts = list(outline.inputs), list(outline.outputs), {}
            draft = Draft(operator, *parts, "typical", rng, OPERATOR_LIMITS, daring).copy()
            with (
                suppress(Error, ArithmeticError, LookupError, ValueError),
                np.errstate(all="ignore"),
            ):
                offer_datatypes(draft, [key.datatypes], False, False)
                _build(draft)
                draft.step(key.profile)
                specs = [TensorSpec(x.type, x.quantization) for x in draft.outputs]
                yield Request(op, draft.tensors, specs, draft.attributes, key.profile)
                break


_COMMON = {"tolerance", "integers"}


def stretched(request, rng, limits, attempts, prepare=Request.prepare):
    """Makes random changes, and keeps each that leaves the request legal."""
    for _ in range(attempts):
        change = _pick(rng, (_grow, _grow, _grow_one, _set_attribute, _set_attribute, _set_values))
        if changed := change(request, rng, limits):
            with suppress(Error):
                prepare(changed, limits)
                request = changed
    return request


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _grow(request, rng, limits, only=None):
    """One size grows in all the inputs that have it, or in the same place from the end."""
    shapes = [x.data.shape for x in request.inputs if x and x.data.ndim]
    if not shapes:
        return None
    shape = _pick(rng, shapes)
    axis = -1 - rng.integers(len(shape))
    old, by_place = shape[axis], rng.random() < 0.5
    new = max(old, 1) * _pick(rng, (2, 5, 30, 200, 3000, 100_000))
    inputs = []
    for position, x in enumerate(request.inputs):
        if x and only in (None, position):
            sizes = enumerate(x.data.shape, -x.data.ndim)
            grown = [new if n == old and (at == axis or not by_place) else n for at, n in sizes]
            if math.prod(grown) > limits.elements:
                return None
            if grown != list(x.data.shape):
                copies = -(-math.prod(grown) // max(x.data.size, 1))
                flat = np.tile(x.data.reshape(-1) if x.data.size else x.data.dtype.type(0), copies)
                x = Tensor(flat[: math.prod(grown)].reshape(grown), x.quantization)
        inputs.append(x)
    return request._replace(inputs=inputs)


def _grow_one(request, rng, limits):
    return _grow(request, rng, limits, only=rng.integers(len(request.inputs)))


def _set_attribute(request, rng, _limits):
    fields = default_catalog().operators[request.op].attributes.model_fields
    if not fields:
        return None
    name = _pick(rng, sorted(fields))
    now, annotation = request.attributes.get(name, fields[name].default), fields[name].annotation
    big, other = (_pick(rng, _EXTREMES) for _ in range(2))
    if typing.get_origin(annotation) is typing.Literal:
        value = _pick(rng, typing.get_args(annotation))
    elif isinstance(now, bool):
        value = not now
    elif isinstance(now, str):
        value = _pick(rng, ("SAME", [[big, 0], [other, 0]], [[big, big], [big, big]]))
    elif isinstance(now, list | tuple):
        shape = np.shape(now) if len(now) else rng.integers(1, 5)
        value = np.where(rng.random(shape) < 0.7, big, now if len(now) else 1).tolist()
    else:
        value = big
    return request._replace(attributes=request.attributes | {name: value})


def _set_values(request, rng, _limits):
    """Of a short input, which may hold sizes, scales or counts."""
    short = [n for n, x in enumerate(request.inputs) if x and 0 < x.data.size <= 16]
    if not short:
        return None
    inputs, position = list(request.inputs), _pick(rng, short)
    data = inputs[position].data
    chosen = rng.random(data.shape) < _pick(rng, (0.3, 0.6, 1))
    with np.errstate(all="ignore"):
        values = np.where(chosen, np.array(_pick(rng, _EXTREMES)).astype(data.dtype), data)
    inputs[position] = Tensor(values, inputs[position].quantization)
    return request._replace(inputs=inputs)
