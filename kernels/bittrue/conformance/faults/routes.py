"""The ways to compute a quantized value from an operator's inputs, for any rounding."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.activation import quantized_limits
from bittrue.arithmetic.rescale import FIXED_POINT_ROUNDINGS, Requantize, split_flushing
from bittrue.arithmetic.rounding import multiply_high
from bittrue.arithmetic.rules import Formula, Pool, Reduce, TabulatedSoftmax
from bittrue.conformance.faults.rounding import (
    Mode,
    divided,
    rescaled_once,
    rescaled_twice,
    rescaled_twice_alike,
    rounded,
)
from bittrue.conformance.faults.site import ByElement, Site, has_quantized
from bittrue.conformance.faults.sums import WeightedSum
from bittrue.ops import built_in_operators
from bittrue.ops.reduction.reduce import reduced_count
from bittrue.tensor import Array

# From flat indexes and a rounding to quantized values that are not clamped yet.
Route: TypeAlias = Callable[[Array, Mode], Array]
_Rescale: TypeAlias = Callable[[Array, Array, Array, Mode], Array]

_BYTE_SUM_BITS, _INT16_SUM_BITS = 20, 15


@dataclass(frozen=True, eq=False)
class Routes:
    limits: tuple[int, int]
    zero_point: ByElement
    # The result in steps of the output's scale, from its zero point. The most exact comes first.
    reals: tuple[ByElement, ...]
    # In integers. `twice_alike` is `twice` with its earlier roundings changed as well.
    twice: Route | None = None
    twice_alike: Route | None = None
    once: Route | None = None
    # The same call with its accumulator changed first, if it has one.
    of_accumulator: Callable[[Callable[[Array], Array]], "Routes"] | None = None
    # The same call with its fixed-point multipliers changed, if it has any.
    of_multiplier: Callable[[Callable[[Array], Array]], "Routes"] | None = None

    @cached_property
    def in_float(self) -> list[Route]:
        return [partial(self._rounded, value) for value in self.reals]

    @property
    def every(self) -> list[Route]:
        return [each for each in (self.twice, *self.in_float, self.once) if each]

    def _rounded(self, value: ByElement, at: Array, mode: Mode) -> Array:
        return np.asarray(rounded(value(at), mode) + self.zero_point(at))


def routes_of(site: Site, weighted: WeightedSum | None) -> Routes | None:
    call = site.call
    if not has_quantized(call.output) or call.output.dtype.itemsize > 2:
        return None
    if weighted:
        scales = weighted.call.input.scale, weighted.call.inputs[1].scales.reshape(-1)
        return _scaled(site, weighted.total, scales, weighted.requantize)
    if call.op == "Quantize" and not has_quantized(call.input):
        return _from_float(site)
    family = _FAMILIES.get(call.op)
    return family(site) if family and has_quantized(call.input) else None


def _plain(site: Site, *floats: ByElement) -> Routes:
    zero_points = site.call.output.zero_points.astype(np.int64)
    return Routes(quantized_limits(site.call), site.spread(zero_points), floats)


def _centered(site: Site, position: int) -> ByElement:
    operand = site.call.inputs[position]
    return site.spread(fixed_point.centered(operand.constant, operand).astype(np.int64))


def _scaled(
    site: Site,
    acc: ByElement,
    scales: tuple[object, object],
    own: Formula | None = None,
    cut: Callable[[Array], Array] | None = None,
) -> Routes:
    """An integer times the product of two scales, over the output's."""
    output = site.call.output
    factors = [np.asarray(each) for each in (*scales, output.scale)]
    exact = fixed_point.float64_ratio(*factors)
    single = np.asarray(fixed_point.float32_ratio(*factors), np.float32)
    multiplier, exponent = split_flushing(exact)
    requantize = own.function if own and isinstance(own.function, Requantize) else None
    if own and requantize and requantize.rounding in FIXED_POINT_ROUNDINGS:
        multiplier, left, right = (each.astype(np.int64) for each in own.constants)
        exponent = left - right
    if cut:
        multiplier = cut(multiplier)
        exact = np.asarray(multiplier * 2.0 ** (exponent - 31))
        single = exact.astype(np.float32)
    in_float64, in_float32 = site.spread(exact), site.spread(single)
    routes = _plain(
        site,
        lambda at: acc(at) * in_float64(at),
        lambda at: acc(at).astype(np.float32) * in_float32(at),
    )
    if requantize:
        routes = replace(routes, limits=(requantize.low, requantize.high))
    multipliers, exponents = site.spread(multiplier), site.spread(exponent)

    def route(rescale: _Rescale, at: Array, mode: Mode) -> Array:
        return rescale(acc(at), multipliers(at), exponents(at), mode) + output.zero_point

    return replace(
        routes,
        twice=partial(route, rescaled_twice),
        twice_alike=partial(route, rescaled_twice_alike),
        once=partial(route, rescaled_once),
        of_accumulator=lambda change: _scaled(site, lambda at: change(acc(at)), scales, own),
        of_multiplier=partial(_scaled, site, acc, scales, own),
    )


def _product(site: Site) -> Routes:
    first, second = _centered(site, 0), _centered(site, 1)
    a, b = site.call.inputs
    return _scaled(site, lambda at: first(at) * second(at), (a.scale, b.scale))


def _requantization(site: Site) -> Routes:
    routes = _scaled(site, _centered(site, 0), (site.call.input.scale, np.float32(1)))
    return replace(routes, of_accumulator=None)


def _reduction(site: Site) -> Routes | None:
    call, rule = site.call, site.rule
    if not isinstance(rule, Reduce):
        return None
    count = reduced_count(call)
    raw = Reduce(lambda _call, _count: Formula(lambda acc: acc))
    accs = site.run(call, raw, np.dtype(np.int64))
    share = np.float64(1) / (count if call.op == "Mean" else 1)
    return _scaled(site, accs.__getitem__, (call.input.scale, share), rule.derive(call, count))


def _sum(site: Site, cut: Callable[[Array], Array] = lambda whole: whole) -> Routes:
    call, output = site.call, site.call.output
    terms = _centered(site, 0), _centered(site, 1)
    signs = 1, -1 if call.op == "Sub" else 1
    parts = list(zip(terms, signs, (x.scale for x in call.inputs), strict=True))
    bits = _INT16_SUM_BITS if output.dtype == np.int16 else _BYTE_SUM_BITS
    grid = 2 * np.float64(max(x.scale for x in call.inputs))

    def split(ratio: np.float64) -> tuple[Array, Array]:
        multiplier, exponent = split_flushing(ratio)
        return cut(multiplier), exponent

    from_grid = split(grid / (2**bits * np.float64(output.scale)))

    def real(dtype: type, at: Array) -> Array:
        a, b = (sign * term(at).astype(dtype) * scale for term, sign, scale in parts)
        return np.asarray((a + b) / output.scale)

    def route(rescale: _Rescale, aligning: Mode | None, at: Array, mode: Mode) -> Array:
        a, b = (
            sign * rescale(term(at) << bits, *split(scale / grid), aligning or mode)
            for term, sign, scale in parts
        )
        return rescale(a + b, *from_grid, mode) + output.zero_point

    return replace(
        _plain(site, partial(real, np.float64), partial(real, np.float32)),
        twice=partial(route, rescaled_twice, "away"),
        twice_alike=partial(route, rescaled_twice_alike, None),
        once=partial(route, rescaled_once, None),
        of_multiplier=partial(_sum, site),
    )


def _from_float(site: Site) -> Routes:
    value, scale = site.spread(site.call.input.constant), site.spread(site.call.output.scales)
    return _plain(
        site,
        lambda at: value(at).astype(np.float64) / scale(at),
        lambda at: value(at) / scale(at),
        lambda at: value(at) * (np.float32(1) / scale(at)),
    )


def window_sums(site: Site) -> tuple[Array, Array]:
    """For each element of a pooling: its window's sum or maximum, and its cells in the image."""
    # ONNX's pooling that counts its padding has no kernel for plain sums.
    site = replace(site, operator=built_in_operators()[site.call.op])
    wide = np.dtype(np.int64)
    folded = site.run(site.call, Pool(lambda _call: Formula(lambda acc, _: acc)), wide)
    return folded, site.run(site.call, Pool(lambda _call: Formula(lambda _, cells: cells)), wide)


def average(site: Site, accs: Array, cells: Array) -> Routes:
    source = site.call.input
    ratio = np.float64(source.scale) / site.call.output.scale
    return replace(
        _plain(site, lambda at: (accs[at] - cells[at] * source.zero_point) / cells[at] * ratio),
        # TFLite divides the raw quantized values' sum, so its ties lie about quantized value 0.
        twice=lambda at, mode: divided(accs[at], cells[at], mode),
        of_accumulator=lambda change: average(site, change(accs), cells),
    )


def _softmax(site: Site) -> Routes | None:
    call = site.call
    if not isinstance(site.rule, TabulatedSoftmax) or call.input.dtype.itemsize > 1:
        return None
    quantized = call.input.constant.astype(np.int32)
    distance = quantized.max(-1, keepdims=True) - quantized
    powers = np.exp(-distance * (np.float64(call.input.scale) * call.attributes.beta))
    shares = powers / powers.sum(-1, keepdims=True) / call.output.scale
    routes, steps = _plain(site, site.spread(shares)), site.rule.derive(call)
    if steps.terms.dtype.kind == "f":
        return routes
    reciprocal, shift = steps.reciprocal(steps.terms[distance].sum(-1, keepdims=True))
    product = site.spread(multiply_high(steps.exponentials[distance].astype(np.int64), reciprocal))
    divisor, lowest = site.spread(1 << shift.astype(np.int64)), call.output.type_range[0]
    return replace(routes, twice=lambda at, mode: divided(product(at), divisor(at), mode) + lowest)


_FAMILIES: dict[str, Callable[[Site], Routes | None]] = {
    "Add": _sum,
    "Sub": _sum,
    "Mul": _product,
    "Quantize": _requantization,
    "Mean": _reduction,
    "Sum": _reduction,
    "AveragePool2D": lambda site: average(site, *window_sums(site)),
    "Softmax": _softmax,
}
