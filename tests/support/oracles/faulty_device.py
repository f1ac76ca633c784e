"""A device with a fault of one's choice. It follows the published formulas and uses none of
bittrue's arithmetic; with no fault it equals LiteRT's reference kernels, which a test checks."""

import math
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Each is known by the name that `verify` should give it, up to any comma.
FAULTS = (
    *("ties_away", "ties_even", "ties_up", "ties_down", "ties_toward_zero"),
    *("single_rounding", "truncate_down", "truncate_toward_zero", "wrap", "pad_with_zero"),
    "wrap, activation lost",
    *("first_scale", "largest_scale", "saturating_total", "saturating_steps", "saturating_pairs"),
)
# Of weighted sums only. One may be joined to another fault by a plus sign.
PLUMBING = (
    *("missing_bias", "missing_input_offset", "negated_input_offset", "padding_on_wrong_side"),
    *("multiplier_16_bits", "unwritten_channels"),
)
_ACTIVATIONS = {"NONE": (None, None), "RELU": (0, None), "RELU1": (-1, 1), "RELU6": (0, 6)}
_EXP_FACTORS = (1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242)


def quotient(top, bottom, rule="ties_away"):
    """Integers, rounded by the rule of that name. Any other name means ties away from zero."""
    up, down = (2 * top + bottom) // (2 * bottom), -((bottom - 2 * top) // (2 * bottom))
    return _choose(rule, top < 0, up, down, top // bottom, -(-top // bottom))


def whole(real, rule="ties_away"):
    real = np.clip(np.asarray(real, np.float64), -(2.0**40), 2.0**40)
    parts = np.floor(real + 0.5), np.ceil(real - 0.5), np.floor(real), np.ceil(real)
    return _choose(rule, real < 0, *(each.astype(np.int64) for each in parts))


def _choose(rule, is_negative, up, down, floor, ceiling):
    match rule:
        case "ties_up" | "ties_down" | "truncate_down":
            return {"ties_up": up, "ties_down": down, "truncate_down": floor}[rule]
        case "ties_even":
            return np.where(up % 2 == 0, up, down)
        case "ties_toward_zero":
            return np.where(is_negative, up, down)
        case "truncate_toward_zero":
            return np.where(is_negative, ceiling, floor)
    return np.where(is_negative, down, up)


def split(ratio):
    fraction, exponent = np.frexp(np.asarray(ratio, np.float64))
    multiplier = whole(fraction * 2**31)
    full = multiplier == 2**31
    multiplier, exponent = multiplier >> full, exponent.astype(np.int64) + full
    return multiplier * (exponent >= -31), exponent * (exponent >= -31)


def high(a, b):
    return (a * b + 2**30) >> 31


def rescale(value, multiplier, exponent, fault=None):
    if fault == "single_rounding":
        return (value * multiplier + (1 << (30 - exponent))) >> (31 - exponent)
    product = high(value << np.maximum(exponent, 0), multiplier)
    return quotient(product, 1 << np.maximum(-exponent, 0), fault)


def _int16(value):
    return np.clip(value, -32768, 32767)


class Layer:
    """`inputs` are Tensors, and `output` is a TensorSpec. Calling it with a fault gives codes."""

    pads_flipped, dropped_bits = False, 0

    def __init__(self, op, inputs, output, attributes):
        self.op, self.inputs, self.output, self.attributes = op, inputs, output, attributes
        self.x = inputs[0].data.astype(np.int64) if inputs[0].quantization else inputs[0].data
        self.sx, self.zx = _parameters(inputs[0].quantization)
        self.sy, self.zy = _parameters(output.quantization)

    def __call__(self, fault=None):
        first, _, second = (fault or "").partition("+")
        if first in PLUMBING:
            return self._miswired(first, second or None)
        if self.op == "Reshape":
            return self.inputs[0].data.reshape(self.inputs[1].data)
        is_sum = self.op in ("Conv2D", "DepthwiseConv2D", "FullyConnected")
        codes = (self._weighted if is_sum else getattr(self, "_" + self.op.lower()))(fault)
        limits = _ACTIVATIONS[self.attributes.get("activation", "NONE")]
        for limit, bound in zip(limits, (np.maximum, np.minimum), strict=True):
            if limit is not None and fault != "wrap, activation lost":
                codes = bound(codes, self.zy + whole(np.float32(limit) / np.float32(self.sy)))
        if not (fault or "").startswith("wrap"):
            codes = np.clip(codes, np.iinfo(self.output.dtype).min, np.iinfo(self.output.dtype).max)
        return codes.astype(self.output.dtype)

    def _miswired(self, fault, second):
        inputs = self.inputs[:2] if fault == "missing_bias" else self.inputs
        other = Layer(self.op, inputs, self.output, self.attributes)
        other.x, other.dropped_bits = (
            self.x,
            16 if fault == "multiplier_16_bits" else self.dropped_bits,
        )
        other.zx = {"missing_input_offset": 0, "negated_input_offset": -self.zx}.get(fault, self.zx)
        other.pads_flipped = self.pads_flipped or fault == "padding_on_wrong_side"
        result = other(second)
        if fault == "unwritten_channels":
            result[..., result.shape[-1] // 4 * 4 :] = 0
        return result

    def _windows(self, size, border):
        """[batch, row, column, channel, tap row, tap column]"""
        strides, dilations = (self.attributes.get(x, (1, 1)) for x in ("strides", "dilations"))
        reach = [(n - 1) * d + 1 for n, d in zip(size, dilations, strict=True)]
        pads = self.attributes.get("padding", "VALID")
        if isinstance(pads, str):
            axes = zip(self.x.shape[1:3], strides, reach, strict=True)
            totals = [max((-(-n // s) - 1) * s + r - n, 0) * (pads == "SAME") for n, s, r in axes]
            pads = [(each // 2, each - each // 2) for each in totals]
        pads = [each[::-1] if self.pads_flipped else each for each in pads]
        padded = np.pad(self.x, [(0, 0), *pads, (0, 0)], constant_values=border)
        cells = sliding_window_view(padded, reach, (1, 2))[:, :: strides[0], :: strides[1]]
        return cells[..., :: dilations[0], :: dilations[1]]

    def _factors(self, border):
        """Codes and centered weights that broadcast to [..., channel, term]."""
        weights = self.inputs[1].data.astype(np.int64) - self.inputs[1].quantization.zero_points[0]
        if self.op == "FullyConnected":
            return self.x.reshape(-1, 1, weights.shape[1]), weights
        cells = self._windows(weights.shape[1:3], border)
        if self.op == "Conv2D":
            rows = np.moveaxis(cells, 3, -1).reshape(*cells.shape[:3], 1, -1)
            return rows, weights.reshape(len(weights), -1)
        rows = np.repeat(cells, weights.shape[3] // cells.shape[3], 3)
        return rows.reshape(*rows.shape[:4], -1), weights.reshape(-1, weights.shape[3]).T

    def _plain_sum(self, border):
        codes, weights = self._factors(border)
        if codes.shape[-2] == 1:
            return ((codes[..., 0, :] - float(self.zx)) @ weights.T).astype(np.int64)
        return np.einsum("...ck,ck->...c", codes - self.zx, weights)

    @cached_property
    def _sound_sum(self):
        return self._plain_sum(self.zx)

    def _total(self, fault):
        bias = self.inputs[2].data.astype(np.int64) if self.inputs[2:] else np.int64(0)
        if fault == "pad_with_zero":
            return self._plain_sum(0) + bias
        if fault not in ("saturating_steps", "saturating_pairs"):
            total = self._sound_sum + bias
            return _int16(total) if fault == "saturating_total" else total
        codes, weights = self._factors(self.zx)
        depth = weights.shape[1]
        if fault == "saturating_steps":
            total = 0
            for k in range(depth):
                total = _int16(total + (codes[..., k] - self.zx) * weights[:, k])
            return total + bias
        offset = 128 if self.inputs[0].data.dtype == np.int8 else 0
        total = bias - (self.zx + offset) * weights.sum(1)
        for k in range(0, depth, 2):
            pair = range(k, min(k + 2, depth))
            total = total + _int16(sum((codes[..., j] + offset) * weights[:, j] for j in pair))
        return total

    def _weighted(self, fault):
        scales = np.array(self.inputs[1].quantization.scales)
        scales = {"first_scale": scales[0], "largest_scale": scales.max()}.get(fault, scales)
        total, ratio = self._total(fault), self.sx * scales / self.sy
        multiplier, exponent = split(ratio)
        if self.dropped_bits:
            multiplier = multiplier >> self.dropped_bits << self.dropped_bits
            ratio = multiplier * 2.0 ** (exponent - 31)
        if self.op == "FullyConnected" and fault != "single_rounding":
            return whole(total * ratio, fault) + self.zy
        return rescale(total, multiplier, exponent, fault) + self.zy

    def _add(self, fault):
        grid, total = 2 * max(x.quantization.scale for x in self.inputs), 0
        for each in self.inputs:
            scale, zero_point = _parameters(each.quantization)
            steps = (each.data.astype(np.int64) - zero_point) << 20
            early = fault if fault == "single_rounding" else None
            total = total + rescale(steps, *split(scale / grid), early)
        return rescale(total, *split(grid / (2**20 * self.sy)), fault) + self.zy

    def _mul(self, fault):
        scale, zero_point = _parameters(self.inputs[1].quantization)
        product = (self.x - self.zx) * (self.inputs[1].data.astype(np.int64) - zero_point)
        product = _int16(product) if fault == "saturating_total" else product
        return rescale(product, *split(self.sx * scale / self.sy), fault) + self.zy

    def _averagepool2d(self, fault):
        size, outside = self.attributes["filter_size"], 1000
        cells = self._windows(size, outside)
        total = np.where(cells == outside, 0, cells).sum((4, 5))
        count = math.prod(size) if fault == "pad_with_zero" else (cells != outside).sum((4, 5))
        return quotient(_int16(total) if fault == "saturating_total" else total, count, fault)

    def _mean(self, fault):
        axes = tuple(self.inputs[1].data.reshape(-1))
        total = (self.x - self.zx).sum(axes, keepdims=self.attributes.get("keep_dims", False))
        count, (multiplier, exponent) = self.x.size // total.size, split(self.sx / self.sy)
        bits = min(count.bit_length() - 1, 32, 31 + exponent)
        total = _int16(total) if fault == "saturating_total" else total
        return rescale(total, (multiplier << bits) // count, exponent - bits, fault) + self.zy

    def _quantize(self, fault):
        if self.inputs[0].quantization:
            return rescale(self.x - self.zx, *split(self.sx / self.sy), fault) + self.zy
        scales, zero_points = np.float32(self.sy), np.asarray(self.zy)
        if (axis := self.output.quantization.axis) is not None:
            trailing = [1] * (self.x.ndim - 1 - axis % self.x.ndim)
            scales, zero_points = (x.reshape(-1, *trailing) for x in (scales, zero_points))
            scales = {"first_scale": scales[0], "largest_scale": scales.max()}.get(fault, scales)
        return whole(self.x / scales, fault) + zero_points

    def _softmax(self, fault):
        ratio = self.attributes.get("beta", 1) * self.sx * 2**26
        multiplier, exponent = split(min(ratio, 2**31 - 1))
        below = self.x - self.x.max(-1, keepdims=True)
        counts = below >= -((31 * 2**26) >> exponent)
        value = high(below * counts << exponent, multiplier)
        rest = value % 2**24 - 2**24
        t = 32 * rest + 2**28
        t2 = high(t, t)
        series = quotient(high(quotient(high(t2, t2), 4) + high(t2, t), 715827883) + t2, 2)
        power = 1895147668 + high(t + series, 1895147668)
        for bit, factor in enumerate(_EXP_FACTORS, 24):
            power = np.where((rest - value) >> bit & 1, high(power, factor), power)
        power = np.where(value == 0, 2**31 - 1, power) * counts
        total = quotient(power, 2**12).sum(-1, keepdims=True)
        zeros = 32 - np.frexp(total)[1].astype(np.int64)
        half = (total << zeros) // 2
        inverse = 1515870810 + high(half, -1010580540)
        for _ in range(3):
            inverse = inverse + 4 * high(inverse, 2**29 - high(half, inverse))
        share = high(np.minimum(2 * inverse, 2**31 - 1), power)
        return quotient(share, 1 << (35 - zeros), fault) - 128


def _parameters(quantization):
    return (quantization.scale, quantization.zero_point) if quantization else (None, None)
