"""LiteRT's recurrent cells on int8, with int16 gates and memory."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from bittrue.arithmetic.elementwise import int16_tanh_logistic
from bittrue.arithmetic.recurrent.cell import GATES, Weights, gates_of, remember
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
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call, Operand
from bittrue.errors import InvalidInput, Unsupported
from bittrue.tensor import Array

_GATE_SCALE = np.float32(2**-12)
_LANES = 16


class Product:
    """`rescale(bias + (x - zero_point) . weights)`. Weights' zero points are ignored."""

    def __init__(self, weights: Array, zero_point: int, rescale: Formula, bias: Array | int = 0):
        self.weights = weights
        self.offset = bias - zero_point * weights.sum(1, np.int64)
        self.rescale = rescale

    @cached_property
    def _columns(self) -> Array:
        # Sums of bytes' products are exact in float64, which has the fast matrix product.
        return self.weights.T.astype(np.float64)

    def __call__(self, quantized: Array) -> Array:
        return self.rescale((quantized @ self._columns).astype(np.int64) + self.offset)


@cache
def _logistic_table() -> Array:
    """An int16 is its own index, as negative ones count from the end."""
    return int16_tanh_logistic.logistic(np.arange(2**16).astype(np.int16))


@cache
def _tanh_table(integer_bits: int) -> Array:
    return int16_tanh_logistic.tanh(np.arange(2**16).astype(np.int16), integer_bits)


@dataclass(frozen=True, eq=False)
class Peephole:
    """LiteRT's vector code on x86-64 rounds ties another way than the rest of a row does."""

    weights: Array
    alone: Formula
    in_vectors: Formula

    @property
    def constants(self) -> tuple[Array, Array]:
        """For each cell, its weight and whether that vector code takes it."""
        width = len(self.weights)
        return self.weights.astype(np.int32), np.arange(width) < width - width % _LANES

    def __call__(self, cell: Array, weights: Array, is_in_vector: Array) -> Array:
        products = cell * weights
        return np.where(is_in_vector, self.in_vectors(products), self.alone(products))


class IntegerLstm:
    """Every ratio of scales is rounded to float32 before it is split.

    `step` puts the public parts together on arrays, and the native kernel does so on vectors.
    """

    def __init__(self, call: Call, weights: Weights) -> None:
        self.gates, attributes = gates_of(call), call.attributes
        operands = {each.role: each for each in call.inputs}
        state, cell = operands["output_state"], operands["cell_state"]
        self._exponent = _power_of_two(cell)
        self.time_major = getattr(attributes, "time_major", True)
        cells = len(weights["forget_gate_bias"])
        is_normalized = "forget_layer_norm_weights" in weights
        if is_normalized and not all(_gate_scales(call)[gate] for gate in self.gates):
            raise InvalidInput("layer normalization on int8 needs a gate_scale for each gate")
        steps = _gate_scales(call) if is_normalized else dict.fromkeys(GATES, _GATE_SCALE)

        def product(side: str, source: Operand, bias: Array | int) -> Product:
            roles = {gate: f"{side}_to_{gate}_weights" for gate in self.gates}
            ratios = [operands[role].scale * source.scale / steps[g] for g, role in roles.items()]
            matrix = np.concatenate([weights[role] for role in roles.values()])
            return Product(
                matrix, source.zero_point, double_rounded(np.repeat(ratios, cells)), bias
            )

        biases = np.concatenate([weights[f"{gate}_gate_bias"] for gate in self.gates])
        self.from_input = product("input", call.input, 0 if is_normalized else biases)
        self.from_state = product("recurrent", state, 0)
        self.peepholes: dict[str, Peephole] = {}
        self.norms: dict[str, LayerNorm] = {}
        for gate in self.gates:
            if peephole := operands.get(f"cell_to_{gate}_weights"):
                ratio = np.float32(2.0**self._exponent * float(peephole.scale) / float(steps[gate]))
                self.peepholes[gate] = Peephole(
                    weights[peephole.role][: state.shape[-1]],
                    double_rounded(ratio),
                    upward_rounded(ratio),
                )
            if norm := operands.get(f"{gate}_layer_norm_weights"):
                bias = weights[f"{gate}_gate_bias"]
                self.norms[gate] = LayerNorm(weights[norm.role], norm.scale, bias)

        scale, zero_point = np.float32(attributes.hidden_scale or 0), attributes.hidden_zero_point
        projection = operands.get("projection_weights")
        if attributes.hidden_scale is None:
            if projection:
                raise InvalidInput("a projection on int8 needs the attribute hidden_scale")
            scale, zero_point = call.output.scale, call.output.zero_point
        # Before a projection LiteRT subtracts the zero point, and then adds it back.
        zero_point = -zero_point if projection else zero_point
        rescale = double_rounded(np.float32(np.float64(2.0**-30) / scale))
        self.hidden = requantize(rescale, zero_point, (-128, 127))
        self.projection = None
        if projection:
            ratio = projection.scale * scale / state.scale
            bias = weights.get("projection_bias", np.zeros((), np.int32))
            self.projection = Product(
                weights[projection.role], zero_point, double_rounded(ratio), bias
            )
        self._output_zero_point = state.zero_point
        self._cell_limits = _clip_limits(attributes.cell_clip, cell)
        self._projection_limits = _clip_limits(attributes.projection_clip, call.output)

    @property
    def curves(self) -> tuple[Array, Array, Array]:
        """Tables by int16: the logistic function, tanh of a gate and tanh of the memory."""
        return _logistic_table(), _tanh_table(3), _tanh_table(15 + self._exponent)

    def weigh(self, inputs: Array) -> Array:
        return saturate_int16(self.from_input(inputs))

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        state, cell = states
        acc = saturate_int16(weighed + self.from_state(state))
        by_gate = acc.reshape(len(acc), len(self.gates), -1).swapaxes(0, 1)
        sums = dict(zip(self.gates, by_gate, strict=True))
        logistic, gate_tanh, cell_tanh = self.curves
        forget = logistic[self._gate("forget", sums, cell)]
        admit = logistic[self._gate("input", sums, cell)] if "input" in sums else None
        cell = self.new_cell(cell, forget, admit, gate_tanh[self._gate("cell", sums, cell)])
        state = self.hidden(logistic[self._gate("output", sums, cell)] * cell_tanh[cell])
        if self.projection:
            state = self.projected_value(self.projection(state))
        return state, state, cell

    def new_cell(self, cell: Array, forget: Array, admit: Array | None, candidate: Array) -> Array:
        admit = INT16_MAX - forget if admit is None else admit
        added = shift_right_away(admit * candidate, 30 + self._exponent)
        return clamp(shift_right_away(forget * cell, 15) + added, *self._cell_limits)

    def projected_value(self, projected: Array) -> Array:
        return clamp(projected + self._output_zero_point, *self._projection_limits)

    def _gate(self, gate: str, sums: dict[str, Array], cell: Array) -> Array:
        acc = sums[gate]
        if gate in self.peepholes:
            acc = saturate_int16(acc + self._peephole(self.peepholes[gate], cell))
        return self.norms[gate](acc) if gate in self.norms else acc

    def _peephole(self, peephole: Peephole, cell: Array) -> Array:
        """LiteRT takes a row to be as long as the output, so a projection hides some cells."""
        width = len(peephole.weights)
        result = np.zeros(cell.shape, np.int64)
        rows = (1, len(cell), width) if self.time_major else (len(cell), 1, width)
        seen, target = (x.reshape(rows[0], -1)[:, : rows[1] * width] for x in (cell, result))
        target[...] = peephole(seen.reshape(rows), *peephole.constants).reshape(target.shape)
        return result


class LayerNorm:
    def __init__(self, weights: Array, scale: np.float32, bias: Array) -> None:
        self.constants = weights, bias
        multiplier, exponent = split_flushing(scale)
        if exponent > 12:
            raise Unsupported(f"layer normalization weights have the scale {scale:g}, above 4096")
        self._rescale = fixed_point(double_rounding, multiplier, exponent + 12)
        self._least_variance = max(1, int(np.float32(10000) * scale))

    def __call__(self, sums: Array) -> Array:
        moments = (each.sum(1, keepdims=True) for each in (sums, sums * sums))
        return self.normalize(sums, self.statistics(*moments), *self.constants)

    def statistics(self, acc: Array, squares: Array) -> tuple[Array, ...]:
        """From a row's int64 sums: its mean, cut toward zero, and one over its deviation."""
        count = len(self.constants[0])
        magnitude = 1024 * np.abs(acc) // count
        mean = np.where(acc < 0, -magnitude, magnitude)
        variance = (squares * (2**20 // count) - mean * mean) >> 20
        return mean, *inverse_root(np.where(variance < 1, self._least_variance, variance))

    def normalize(
        self, sums: Array, statistics: tuple[Array, ...], weights: Array, bias: Array
    ) -> Array:
        mean, inverse, right = statistics
        normal = double_rounding(1024 * sums - mean, inverse, np.zeros_like(right), right)
        weighed = wrap_int32(normal * weights + bias)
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
        self._features = Product(weights[features.role], source.zero_point, double_rounded(ratio))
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
        acc = filtered.reshape(len(memory), -1, self._rank).sum(2) + self._bias
        return self._requantize(acc), memory.reshape(len(memory), -1)
