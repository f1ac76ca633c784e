"""What a call would give under each usual fault. A fault may be built in several ways."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from bittrue.arithmetic.activation import quantized_limits
from bittrue.arithmetic.rounding import clamp, saturate_int16
from bittrue.arithmetic.rules import Accumulate, Elementwise, OrderedSum
from bittrue.call import Call, Operand
from bittrue.conformance.faults.rounding import TIE_MODES, Mode, cut_multiplier, rounded
from bittrue.conformance.faults.routes import Route, Routes, average, routes_of, window_sums
from bittrue.conformance.faults.site import ByElement, Site, has_quantized, swapped
from bittrue.conformance.faults.sums import WeightedSum, other_paddings
from bittrue.errors import Error
from bittrue.ops.movement.pad import margins
from bittrue.ops.window import Window
from bittrue.tensor import Array, Quantization

_TRUNCATIONS: dict[str, Mode] = {"truncate_down": "floor", "truncate_toward_zero": "trunc"}
_COMMON_TIES: tuple[Mode, ...] = ("away", "even", "up")


@dataclass(frozen=True, eq=False)
class Guess:
    fault: str
    codes: ByElement
    # Asked only of a guess that is otherwise of interest, as it may take a pass over the output.
    is_fair: Callable[[], bool] = lambda: True


class Guesser:
    """`is_sound` tells whether a function gives the profile's own result.

    A fault is one change to a correct kernel. So a route with another tie rule counts as a wrong
    tie rule only if some tie rule makes that route correct.
    """

    def __init__(
        self,
        site: Site,
        is_sound: Callable[[ByElement], bool],
        weighted: WeightedSum | None = None,
    ) -> None:
        self._site = site
        is_sum = isinstance(site.rule, Accumulate | OrderedSum)
        self._weighted = weighted or (WeightedSum(site) if is_sum else None)
        try:
            self._routes = routes_of(site, self._weighted)
        except Error:
            # The scales have no fixed-point form, or are per channel where no runtime has that.
            self._routes = None
        self._is_sound = cache(lambda route, mode: is_sound(self._clamped(route, mode)))

    def __iter__(self) -> Iterator[Guess]:
        if self._routes:
            yield from self._roundings(self._routes)
            yield from self._saturations(self._routes)
        yield from self._wraps()
        yield from self._borders()
        yield from self._scales()
        if self._weighted:
            yield from (Guess(*each) for each in self._weighted.faulty_sums())

    def plumbing(self) -> Iterator[Guess]:
        """Faults that nearly any input exposes, so that test vectors need not aim at them."""
        if self._weighted:
            yield from (Guess(name, each.result) for name, each in self._weighted.miswired())
        if self._routes and self._routes.of_multiplier:
            for dropped, rounds in ((16, False), (16, True), (15, False), (15, True)):
                cut = partial(cut_multiplier, dropped=dropped, rounds=rounds)
                routes = self._routes.of_multiplier(cut)
                for route, mode, fair in self._sound_ways(routes):
                    yield Guess("multiplier_16_bits", self._clamped(route, mode), fair)
        call = self._site.call
        if call.op in ("AveragePool2D", "MaxPool2D"):
            window = Window.over(call.input, call.attributes, call.attributes.filter_size)
            for befores in other_paddings(window):
                padding = tuple(
                    (before, max(axis.span(axis.outputs) - axis.size - before, 0))
                    for axis, before in zip((window.rows, window.columns), befores, strict=True)
                )
                attributes = call.attributes.model_copy(update={"padding": padding})
                with suppress(Error):
                    result = self._site.run(replace(call, attributes=attributes))
                    yield Guess("padding_on_wrong_side", result.__getitem__)

    def first_faults(self) -> Iterator[tuple[str, Site, WeightedSum]]:
        """A weighted sum with one fault in what it is fed, on which a second can be tried."""
        if self._weighted is None:
            return
        yield from ((name, self._site, each) for name, each in self._weighted.miswired())
        call = self._site.call
        if self._weighted.call is call:
            for name, changed in _with_one_scale(call, call.inputs[1], moves_zero=False):
                site = replace(self._site, call=changed)
                yield name, site, self._weighted.at(site)

    def _clamped(self, route: Route, mode: Mode) -> ByElement:
        limits = self._limits
        return lambda at: clamp(route(at, mode), *limits)

    @property
    def _limits(self) -> tuple[int, int]:
        return self._routes.limits if self._routes else quantized_limits(self._site.call)

    def _can_be_sound(self, route: Route) -> bool:
        return any(self._is_sound(route, mode) for mode in TIE_MODES)

    def _roundings(self, routes: Routes) -> Iterator[Guess]:
        def is_foreign(route: Route) -> bool:
            return not self._can_be_sound(route)

        bases = [(route, route) for route in routes.every]
        if routes.twice and routes.twice_alike:
            bases.append((routes.twice_alike, routes.twice))
        for route, base in bases:
            for mode in TIE_MODES:
                fair = partial(self._can_be_sound, base)
                yield Guess(f"ties_{mode}", self._clamped(route, mode), fair)
            for name, mode in _TRUNCATIONS.items():
                yield Guess(name, self._clamped(route, mode))
        for value, route in zip(routes.reals, routes.in_float, strict=True):
            shifted = partial(_rounded_with_zero_point, value, routes.zero_point)
            for mode in ("away", "even"):
                fair = partial(self._moves_ties, route, mode)
                yield Guess("zero_point_before_rounding", self._clamped(shifted, mode), fair)
            for mode in _COMMON_TIES if routes.once else ():
                yield Guess("float_rescale", self._clamped(route, mode), partial(is_foreign, route))
        if routes.once:
            yield Guess("single_rounding", self._clamped(routes.once, "up"))

    def _moves_ties(self, route: Route, mode: Mode) -> bool:
        return bool(self._site.call.output.zero_points.any()) and self._is_sound(route, mode)

    def _sound_ways(self, changed: Routes) -> Iterator[tuple[Route, Mode, Callable[[], bool]]]:
        """The routes of a changed call, each fair if it is sound for the call as it was."""
        originals = self._routes.every if self._routes else []
        for route, original in zip(changed.every, originals, strict=True):
            for mode in _COMMON_TIES:
                yield route, mode, partial(self._is_sound, original, mode)

    def _saturations(self, routes: Routes) -> Iterator[Guess]:
        if (
            routes.of_accumulator
            and not self._weighted
            and self._site.call.input.dtype.itemsize == 1
        ):
            for route, mode, fair in self._sound_ways(routes.of_accumulator(saturate_int16)):
                yield Guess("saturating_total", self._clamped(route, mode), fair)

    def _wraps(self) -> Iterator[Guess]:
        site, output = self._site, self._site.call.output
        is_elementwise = isinstance(site.rule, Elementwise)
        if not (
            has_quantized(output)
            and output.dtype.itemsize <= 2
            and (self._routes or is_elementwise)
        ):
            return
        ways: list[tuple[ByElement, Callable[[], bool]]] = []
        if self._routes:
            for route, mode, fair in self._sound_ways(self._routes):
                ways.append((partial(_by_route, route, mode), fair))
        if is_elementwise:
            widened = cache(partial(_unclamped, site))
            ways.append((lambda at: widened()[at], lambda: self._clamps_to_expected(widened())))
        (low, high), (lowest, highest) = self._limits, output.type_range
        # Kernels lose the whole clamp, or all but the activation's part, or clamp too late.
        # An activation's limit at the very end of the type may have stayed or gone.
        bounds = {(-math.inf, math.inf)}
        if site.call.activation != "NONE":
            kept_high = high if high < highest else math.inf
            bounds |= {
                (low, high if site.call.activation != "RELU" else math.inf),
                (low, kept_high),
            }
            bounds |= {(low if low > lowest else -math.inf, kept_high)}
        for unclamped, fair in ways:
            for before in bounds:
                yield Guess("wrap", partial(self._wrapped, unclamped, before, False), fair)
            if (low, high) != (lowest, highest):
                unbounded = -math.inf, math.inf
                yield Guess("wrap", partial(self._wrapped, unclamped, unbounded, True), fair)

    def _clamps_to_expected(self, unclamped: Array) -> bool:
        return np.array_equal(clamp(unclamped, *self._limits), self._site.expected)

    def _wrapped(
        self, unclamped: ByElement, bounds: tuple[float, float], clamps_after: bool, at: Array
    ) -> Array:
        quantized = clamp(unclamped(at), *bounds).astype(np.int64).astype(self._site.expected.dtype)
        return clamp(quantized, *self._limits) if clamps_after else quantized

    def _borders(self) -> Iterator[Guess]:
        site, call = self._site, self._site.call
        if not call.inputs or not has_quantized(call.input, call.output):
            return
        if call.op in ("Pad", "PadV2") and not call.find("value"):
            padded = np.pad(call.input.constant, margins(call) or 0).reshape(-1)
            yield Guess("pad_with_zero", padded.__getitem__)
        if call.op not in ("AveragePool2D", "MaxPool2D"):
            return
        folded, cells = window_sums(site)
        whole = np.full_like(cells, math.prod(call.attributes.filter_size))
        for name, q in (("pad_with_zero", 0), ("padding_counted", call.input.zero_point)):
            if call.op == "MaxPool2D":
                largest = np.where(cells < whole, np.maximum(folded, q), folded)
                quantized = np.where(
                    largest == folded, site.expected, clamp(largest, *self._limits)
                )
                yield Guess(name, quantized.__getitem__)
            elif self._routes:
                changed = average(site, folded + (whole - cells) * q, whole)
                for route, mode, fair in self._sound_ways(changed):
                    yield Guess(name, self._clamped(route, mode), fair)

    def _scales(self) -> Iterator[Guess]:
        call = self._weighted.call if self._weighted else self._site.call
        if self._weighted:
            operand = call.inputs[1]
        elif call.op in ("Quantize", "Dequantize") and isinstance(self._site.rule, Elementwise):
            operand = call.output if call.op == "Quantize" else call.input
        else:
            return
        for name, changed in _with_one_scale(call, operand, moves_zero=not self._weighted):
            try:
                if self._weighted:
                    yield Guess(name, self._weighted.with_scales_of(changed))
                else:
                    yield Guess(name, self._site.run(changed).__getitem__)
            except Error:
                continue


def _by_route(route: Route, mode: Mode, at: Array) -> Array:
    return route(at, mode)


def _rounded_with_zero_point(value: ByElement, zero: ByElement, at: Array, mode: Mode) -> Array:
    steps = value(at)
    return rounded(steps + zero(at).astype(steps.dtype), mode)


def _unclamped(site: Site) -> Array:
    """The profile's own formula, told that its output is int32. Some formulas refuse."""
    call = swapped(site.call, site.call.output, replace(site.call.output, dtype=np.dtype("int32")))
    if call.activation != "NONE":
        call = replace(call, attributes=call.attributes.model_copy(update={"activation": "NONE"}))
    try:
        return site.run(call)
    except Error:
        return site.expected.astype(np.int32)


def _with_one_scale(call: Call, operand: Operand, moves_zero: bool) -> Iterator[tuple[str, Call]]:
    given = operand.quantization
    if given is None or given.axis is None:
        return
    scales = np.array(given.scales, np.float32)
    channels = {"first_scale": 0, "last_scale": -1, "largest_scale": int(scales.argmax())}
    choices = [(name, scales[n], given.zero_points) for name, n in channels.items()]
    choices.append(("mean_scale", scales.mean(dtype=np.float64), given.zero_points))
    if moves_zero and len(set(given.zero_points)) > 1:
        choices += [(name, scales[n], (given.zero_points[n],)) for name, n in channels.items()]
    for name, scale, zero_points in choices:
        shared = Quantization(np.full_like(scales, scale), zero_points, given.axis)
        yield name, swapped(call, operand, replace(operand, quantization=shared))
