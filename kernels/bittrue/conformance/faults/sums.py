"""A weighted sum taken apart, and the faults that change the sum or its scales."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bittrue.arithmetic import fixed_point
from bittrue.arithmetic.rescale import float64_rounded
from bittrue.arithmetic.rounding import saturate_int16
from bittrue.arithmetic.rules import Accumulate, Formula
from bittrue.call import Call
from bittrue.conformance.faults.rounding import saturating_sum, sum_of_saturated_pairs
from bittrue.conformance.faults.site import ByElement, Site
from bittrue.ops.products.transposed_convolution import input_first
from bittrue.ops.window import Window, convolution_window
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Array

# It stands in for a profile that has no integer sum.
_IN_FLOAT64 = replace(
    fixed_point.weighted_sum(fixed_point.float64_ratio, float64_rounded), takes_any_zero_points=True
)
_SAME_SUM_AS = {"ConvInt8": "Conv2D", "DepthwiseConvInt8": "DepthwiseConv2D"}
_TERMS_AT_ONCE = 2**20
# Faults that need every single product are not tried on more, or on longer sums.
_MAX_TERMS, _LONGEST_SUM = 2**29, 2**14


@dataclass(frozen=True)
class Wiring:
    """What a kernel feeds into its sum. None stands for what the call says."""

    has_bias: bool = True
    zero_point: int | None = None
    # The quantized value outside the image. None: the zero point, so that it adds nothing.
    border: int | None = None
    # The rows above the image, and the columns to its left.
    before: tuple[int, int] | None = None


def other_paddings(window: Window) -> list[tuple[int, int]]:
    """What goes before the image if the sides are swapped, or all the padding is on one."""
    axes = window.rows, window.columns
    top, left = (max(x.span(x.outputs) - x.size, x.before) for x in axes)
    own = window.rows.before, window.columns.before
    return sorted({(top - own[0], left - own[1]), (top, left), (0, 0)} - {own})


class WeightedSum:
    def __init__(self, site: Site, wiring: Wiring | None = None) -> None:
        self._site, self._wiring = site, wiring or Wiring()
        self._last: tuple[Array, Array] | None = None
        call = replace(site.call, op=_SAME_SUM_AS.get(site.call.op, site.call.op))
        self.call = input_first(call) if call.op == "TransposeConv" else call
        self._rule = site.rule if isinstance(site.rule, Accumulate) else _IN_FLOAT64
        self.requantize = self._rule.derive(self.call)
        bias = self.call.inputs[2].constant if self.call.inputs[2:] else np.zeros(1)
        self._own_bias = site.spread(bias.reshape(-1).astype(np.int64))
        self._has_bias = bool(bias.any())

    def total(self, at: Array) -> Array:
        if replace(self._wiring, has_bias=True) == Wiring():
            return np.asarray(
                self._totals[at] - (0 if self._wiring.has_bias else self._own_bias(at))
            )
        # Every guess asks for the same few elements first.
        if self._last is None or self._last[0] is not at:
            self._last = at, self._summed(self._plain, None, at)
        return self._last[1]

    @property
    def result(self) -> ByElement:
        return self._finished(self.total)

    def miswired(self) -> Iterator[tuple[str, "WeightedSum"]]:
        """This sum with one more of its parts wrong."""
        wiring, zero = self._wiring, self._zero_point
        changed = []
        if wiring.has_bias and self._has_bias:
            changed.append(("missing_bias", replace(wiring, has_bias=False)))
        is_padded = self._has_terms and self._is_padded
        if self._has_terms and wiring.zero_point is None and zero:
            # A kernel skips the padding, or fills it with the true zero point.
            borders = (None, zero) if is_padded and wiring.border is None else (wiring.border,)
            for name, wrong in (("missing_input_offset", 0), ("negated_input_offset", -zero)):
                changed += [(name, replace(wiring, zero_point=wrong, border=x)) for x in borders]
        if is_padded and wiring.before is None:
            for before in other_paddings(convolution_window(self.call)):
                changed.append(("padding_on_wrong_side", replace(wiring, before=before)))
        if is_padded and wiring.border is None and zero:
            changed.append(("pad_with_zero", replace(wiring, border=0)))
        for name, each in changed:
            other = WeightedSum(self._site, each)
            if not each.has_bias:
                other._totals = self._totals
            other._weights = self._weights
            yield name, other

    def at(self, site: Site) -> "WeightedSum":
        """The same sum, in a call with other scales."""
        other = WeightedSum(site, self._wiring)
        other._totals = self._totals
        return other

    def _bias(self, at: Array) -> Array:
        return self._own_bias(at) * self._wiring.has_bias

    def with_scales_of(self, call: Call) -> ByElement:
        return self._finished(self.total, self._rule.derive(call))

    def faulty_sums(self) -> Iterator[tuple[str, ByElement]]:
        if self.call.input.dtype.itemsize == 1:
            yield "saturating_total", self._finished(lambda at: saturate_int16(self.total(at)))
            yield "saturating_total", self._finished(self._saturated_before_bias)
        if not self._has_terms:
            return
        source = self.call.input
        if self._is_padded:
            yield "pad_with_zero", self._from_terms(self._plain, padding=0)
        if source.dtype.itemsize == 1:
            for is_bias_first in (True, False):
                yield "saturating_steps", self._from_terms(partial(self._running, is_bias_first))
            # The instruction takes unsigned inputs. A kernel might also center them first.
            for origin in dict.fromkeys((source.type_range[0], self._zero_point)):
                yield "saturating_pairs", self._from_terms(partial(self._paired, origin))

    @cached_property
    def _totals(self) -> Array:
        rule = replace(self._rule, derive=lambda _call: Formula(lambda acc: acc))
        return self._site.run(self._site.call, rule, np.dtype(np.int64))

    @cached_property
    def _zero_point(self) -> int:
        if self._wiring.zero_point is not None:
            return self._wiring.zero_point
        return 0 if self._rule.ignores_zero_points else self.call.input.zero_point

    @cached_property
    def _weights(self) -> Array:
        """Centered, with a row for each output channel."""
        operand = self.call.inputs[1]
        offsets = 0 if self._rule.ignores_zero_points else operand.zero_points
        weights = operand.constant.astype(np.int32) - offsets
        if self.call.op == "BatchMatMul":
            return weights if self.call.attributes.adj_y else weights.swapaxes(-1, -2)
        by_channel = np.moveaxis(weights, 3, 0) if self.call.op == "DepthwiseConv2D" else weights
        return by_channel.reshape(len(by_channel), -1)

    @property
    def _has_terms(self) -> bool:
        if self.call.op == "TransposeConv":
            return False
        depth = self._weights.shape[-1]
        return bool(0 < depth <= _LONGEST_SUM and depth * self.call.output.size <= _MAX_TERMS)

    @property
    def _is_padded(self) -> bool:
        if self.call.op not in ("Conv2D", "DepthwiseConv2D"):
            return False
        window = convolution_window(self.call)
        return window.rows.is_padded or window.columns.is_padded

    def _finished(self, acc: ByElement, formula: Formula | None = None) -> ByElement:
        sound = self._coder(self.requantize)
        faulty = sound if formula is None else self._coder(formula)

        def codes(at: Array) -> Array:
            result = faulty(acc(at), at)
            if self._rule is self._site.rule:
                return result
            # The stand-in's own rounding must not pass for the fault.
            return np.where(result == sound(self._totals[at], at), self._site.expected[at], result)

        return codes

    def _coder(self, formula: Formula) -> Callable[[Array, Array], Array]:
        dtype = np.int64 if self._rule.is_wide(self.call) else np.int32
        constants = [self._site.spread(each) for each in formula.constants]
        return lambda acc, at: formula.function(acc.astype(dtype), *(x(at) for x in constants))

    def _saturated_before_bias(self, at: Array) -> Array:
        return np.asarray(saturate_int16(self.total(at) - self._bias(at)) + self._bias(at))

    def _plain(self, quantized: Array, weights: Array, bias: Array) -> Array:
        return np.asarray(((quantized - self._zero_point) * weights).sum(1) + bias)

    def _running(self, is_bias_first: bool, quantized: Array, weights: Array, bias: Array) -> Array:
        start = bias * is_bias_first
        return np.asarray(
            saturating_sum(start, (quantized - self._zero_point) * weights) + bias - start
        )

    def _paired(self, origin: int, quantized: Array, weights: Array, bias: Array) -> Array:
        correction = (origin - self._zero_point) * weights.sum(1)
        return np.asarray(
            sum_of_saturated_pairs((quantized - origin) * weights) + correction + bias
        )

    def _from_terms(
        self, add_up: Callable[[Array, Array, Array], Array], padding: int | None = None
    ) -> ByElement:
        return self._finished(partial(self._summed, add_up, padding))

    def _summed(
        self, add_up: Callable[[Array, Array, Array], Array], padding: int | None, at: Array
    ) -> Array:
        border = next(x for x in (padding, self._wiring.border, self._zero_point) if x is not None)
        step, sums = max(_TERMS_AT_ONCE // self._weights.shape[-1], 1), []
        for start in range(0, len(at), step):
            check_stop()
            part = at[start : start + step]
            sums.append(add_up(*self._factors(part, border), self._bias(part)))
        return np.concatenate(sums)

    @cached_property
    def _codes(self) -> Array:
        quantized, limits = self.call.input.constant, self._rule.input_limits
        return (
            quantized if limits is None or self.call.input.is_inner else np.clip(quantized, *limits)
        )

    def _factors(self, at: Array, border: int) -> tuple[Array, Array]:
        """The quantized values and the weights that meet in each element, a row for each."""
        call, weights = self.call, self._weights
        shape, depth = call.output.shape, weights.shape[-1]
        if call.op == "BatchMatMul":
            *batch, row, column = np.unravel_index(at, shape)
            rows = self._codes.swapaxes(-1, -2) if call.attributes.adj_x else self._codes
            rows, weights = (np.broadcast_to(x, shape[:-2] + x.shape[-2:]) for x in (rows, weights))
            return rows[(*batch, row)].astype(np.int64), weights[(*batch, column)]
        if call.op == "FullyConnected":
            quantized = self._codes.reshape(-1, depth)[at // shape[-1]].astype(np.int64)
        else:
            quantized = self._windows(at, border).reshape(len(at), depth)
        return quantized, weights[at % shape[-1]]

    def _windows(self, at: Array, border: int) -> Array:
        call, window = self.call, convolution_window(self.call)
        image, *corner, channel = np.unravel_index(at, call.output.shape)
        places, inside = [], []
        axes = window.rows, window.columns
        befores = self._wiring.before or [axis.before for axis in axes]
        for axis, before, position in zip(axes, befores, corner, strict=True):
            taps = np.arange(axis.taps) * axis.dilation - before
            read = position[:, None] * axis.stride + taps
            places.append(np.clip(read, 0, axis.size - 1))
            inside.append(places[-1] == read)
        depth = call.inputs[1].shape[3] if call.op == "Conv2D" else 1
        grouped = self._codes.reshape(*call.input.shape[:3], -1, depth)
        group = channel // (call.output.shape[3] // grouped.shape[3])
        cells = grouped[
            image[:, None, None], places[0][:, :, None], places[1][:, None], group[:, None, None]
        ]
        is_inside = inside[0][:, :, None, None] & inside[1][:, None, :, None]
        return np.where(is_inside, cells.astype(np.int64), border)
