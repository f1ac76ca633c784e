"""LiteRT's recurrent cells on int8, with int16 gates and memory."""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from bittrue.arithmetic import int16_curves
from bittrue.arithmetic.recurrent import GATES, Weights, gates_of, remember
from bittrue.arithmetic.rescale import (
    double_rounded,
    double_rounding,
    fixed_point,
    requantize,
    split_flushing,
    upward_rounded,
)
from bittrue.arithmetic.roots import inverse_root
from bittrue.arithmetic.rounding import (
    INT16_MAX,
    clamp,
    saturate_int16,
    shift_right_away,
    wrap_int32,
)
from bittrue.arithmetic.rows import ordered_mean
from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput, Unsupported
from bittrue.tensor import Array

_GATE_SCALE = np.float32(2**-12)
_LANES = 16


class _Product:
    """`rescale(bias + (x - zero_point) . weights)`. Weights' zero points are ignored."""

    def __init__(self, weights: Array, zero_point: int, ratio: ArrayLike, bias: Array | int = 0):
        # Sums of bytes' products are exact in float64, which has the fast matrix product.
        self._weights = weights.T.astype(np.float64)
        self._offset = bias - zero_point * weights.sum(1, np.int64)
        self._rescale = double_rounded(ratio)

    def __call__(self, codes: Array) -> Array:
        return self._rescale((codes @ self._weights).astype(np.int64) + self._offset)


@cache
def _logistic_table() -> Array:
    """An int16 is its own index, as negative ones count from the end."""
    return int16_curves.logistic(np.arange(2**16).astype(np.int16))


@cache
def _tanh_table(integer_bits: int) -> Array:
    return int16_curves.tanh(np.arange(2**16).astype(np.int16), integer_bits)


class IntegerLstm:
    """Every ratio of scales is rounded to float32 before it is split."""

    def __init__(self, call: Call, weights: Weights) -> None:
        self._weights, self._gates, attributes = weights, gates_of(call), call.attributes
        operands = {each.role: each for each in call.inputs}
        state, cell = operands["output_state"], operands["cell_state"]
        self._exponent = _power_of_two(cell)
        self._time_major = getattr(attributes, "time_major", True)
        self._outputs, cells = state.shape[-1], len(weights["forget_gate_bias"])
        is_normalized = "forget_layer_norm_weights" in weights
        if is_normalized and not all(_gate_scales(call)[gate] for gate in self._gates):
            raise InvalidInput("layer normalization on int8 needs a gate_scale for each gate")
        steps = _gate_scales(call) if is_normalized else dict.fromkeys(GATES, _GATE_SCALE)

        def product(side: str, source: Operand, bias: Array | int) -> _Product:
            roles = {gate: f"{side}_to_{gate}_weights" for gate in self._gates}
            ratios = [operands[role].scale * source.scale / steps[g] for g, role in roles.items()]
            matrix = np.concatenate([weights[role] for role in roles.values()])
            return _Product(matrix, source.zero_point, np.repeat(ratios, cells), bias)

        biases = np.concatenate([weights[f"{gate}_gate_bias"] for gate in self._gates])
        self._from_input = product("input", call.input, 0 if is_normalized else biases)
        self._from_state = product("recurrent", state, 0)
        self._peepholes, self._norms = {}, {}
        for gate in self._gates:
            if peephole := operands.get(f"cell_to_{gate}_weights"):
                ratio = np.float32(2.0**self._exponent * float(peephole.scale) / float(steps[gate]))
                self._peepholes[gate] = double_rounded(ratio), upward_rounded(ratio)
            if norm := operands.get(f"{gate}_layer_norm_weights"):
                bias = weights[f"{gate}_gate_bias"]
                self._norms[gate] = _LayerNorm(weights[norm.role], norm.scale, bias)

        scale, zero_point = np.float32(attributes.hidden_scale or 0), attributes.hidden_zero_point
        projection = operands.get("projection_weights")
        if attributes.hidden_scale is None:
            if projection:
                raise InvalidInput("a projection on int8 needs the attribute hidden_scale")
            scale, zero_point = call.output.scale, call.output.zero_point
        # Before a projection LiteRT subtracts the zero point, and then adds it back.
        zero_point = -zero_point if projection else zero_point
        rescale = double_rounded(np.float32(np.float64(2.0**-30) / scale))
        self._hidden = requantize(rescale, zero_point, (-128, 127))
        self._projection = None
        if projection:
            ratio = projection.scale * scale / state.scale
            bias = weights.get("projection_bias", np.zeros((), np.int32))
            self._projection = _Product(weights[projection.role], zero_point, ratio, bias)
        self._output_zero_point = state.zero_point
        self._cell_limits = _clip_limits(attributes.cell_clip, cell)
        self._projection_limits = _clip_limits(attributes.projection_clip, call.output)

    def weigh(self, inputs: Array) -> Array:
        return saturate_int16(self._from_input(inputs))

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        state, cell = states
        total = saturate_int16(weighed + self._from_state(state))
        by_gate = total.reshape(len(total), len(self._gates), -1).swapaxes(0, 1)
        sums, logistic = dict(zip(self._gates, by_gate, strict=True)), _logistic_table()
        forget = logistic[self._gate("forget", sums, cell)]
        admit = logistic[self._gate("input", sums, cell)] if "input" in sums else INT16_MAX - forget
        candidate = _tanh_table(3)[self._gate("cell", sums, cell)]
        added = shift_right_away(admit * candidate, 30 + self._exponent)
        cell = clamp(shift_right_away(forget * cell, 15) + added, *self._cell_limits)
        emit = logistic[self._gate("output", sums, cell)]
        state = self._hidden(emit * _tanh_table(15 + self._exponent)[cell])
        if self._projection:
            projected = self._projection(state) + self._output_zero_point
            state = clamp(projected, *self._projection_limits)
        return state, state, cell

    def _gate(self, gate: str, sums: dict[str, Array], cell: Array) -> Array:
        total = sums[gate]
        if gate in self._peepholes:
            total = saturate_int16(total + self._peephole(gate, cell))
        return self._norms[gate](total) if gate in self._norms else total

    def _peephole(self, gate: str, cell: Array) -> Array:
        """LiteRT takes a row to be as long as the output, so a projection hides some cells."""
        width = min(self._outputs, cell.shape[1])
        result = np.zeros(cell.shape, np.int64)
        rows = (1, len(cell), width) if self._time_major else (len(cell), 1, width)
        seen, target = (x.reshape(rows[0], -1)[:, : rows[1] * width] for x in (cell, result))
        weights = self._weights[f"cell_to_{gate}_weights"][:width].astype(np.int64)
        products = seen.reshape(rows) * weights
        # Its vector code on x86-64 rounds ties another way than the rest of a row does.
        alone, in_vectors = self._peepholes[gate]
        is_in_vector = np.arange(width) < width - width % _LANES
        rescaled = np.where(is_in_vector, in_vectors(products), alone(products))
        target[...] = rescaled.reshape(target.shape)
        return result


class _LayerNorm:
    def __init__(self, weights: Array, scale: np.float32, bias: Array) -> None:
        self._weights, self._bias = weights.astype(np.int64), bias
        multiplier, exponent = split_flushing(scale)
        if exponent > 12:
            raise Unsupported(f"layer normalization weights have the scale {scale:g}, above 4096")
        self._rescale = fixed_point(double_rounding, multiplier, exponent + 12)
        self._least_variance = max(1, int(np.float32(10000) * scale))

    def __call__(self, sums: Array) -> Array:
        count = sums.shape[1]
        mean = ordered_mean(1024 * sums)
        spread = (sums * sums).sum(1, keepdims=True) * (2**20 // count) - mean * mean
        variance = spread >> 20
        inverse, right = inverse_root(np.where(variance < 1, self._least_variance, variance))
        normal = double_rounding(1024 * sums - mean, inverse, np.zeros_like(right), right)
        weighed = wrap_int32(normal * self._weights + self._bias)
        return saturate_int16(self._rescale(shift_right_away(weighed, 10)))


def _gate_scales(call: Call) -> dict[str, np.float32]:
    return dict(zip(GATES, map(np.float32, call.attributes.gate_scales or [0] * 4), strict=True))


def _power_of_two(cell: Operand) -> int:
    exact = math.log2(cell.scale)
    if abs(exact - round(exact)) >= 1e-3 or not -15 <= round(exact) <= -9:
        raise Unsupported(
            f"{cell.label} has scale {cell.scale:g}; it must be a power of two, 2^-15 to 2^-9"
        )
    return round(exact)


def _clip_limits(clip: float, operand: Operand) -> tuple[int, int]:
    """The clip is cut to whole steps, and no step at all means no clip."""
    steps = int(clamp(np.asarray(np.float32(clip) / operand.scale), 0, operand.type_range[1]))
    return (-steps, steps) if steps else operand.type_range


class IntegerSvdf:
    def __init__(self, call: Call, weights: Weights) -> None:
        if call.activation != "RELU":
            raise Unsupported(f"the activation is {call.activation}; on int8 it must be RELU")
        source, features, time, *_, state = call.inputs
        ratio = source.scale * features.scale / state.scale
        self._features = _Product(weights[features.role], source.zero_point, ratio)
        self._time, self._rank = weights[time.role].astype(np.int64), call.attributes.rank
        self._bias = weights.get("bias", 0)
        # LiteRT demands RELU and then does not apply it.
        rescale = double_rounded(state.scale * time.scale / call.output.scale)
        self._requantize = requantize(rescale, call.output.zero_point, call.output.type_range)

    def weigh(self, inputs: Array) -> Array:
        return saturate_int16(self._features(inputs))

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        memory = remember(states[0], weighed)
        filtered = np.einsum("bfm,fm->bf", memory, self._time)
        total = filtered.reshape(len(memory), -1, self._rank).sum(2) + self._bias
        return self._requantize(total), memory.reshape(len(memory), -1)
