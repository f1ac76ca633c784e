"""LiteRT's recurrent cells on float32. With 8-bit weights they are hybrid."""

from collections.abc import Callable, Sequence

import numpy as np

from bittrue.arithmetic.activation import FLOAT_LIMITS, limited
from bittrue.arithmetic.elementwise.float32 import nearest
from bittrue.arithmetic.elementwise.lookup import nearest_tanh
from bittrue.arithmetic.products.hybrid import asymmetric, scaled_once, symmetric
from bittrue.arithmetic.recurrent.cell import Weights, gates_of, remember
from bittrue.arithmetic.rows import ordered_mean, ordered_sum
from bittrue.call import Call
from bittrue.tensor import Array

_logistic = nearest(lambda value: 1 / (1 + np.exp(-value)))


class _Product:
    """Rows times several matrices, side by side. 8-bit weights get each row quantized for them."""

    def __init__(self, call: Call, weights: Weights, roles: Sequence[str]) -> None:
        matrix = np.concatenate([weights[role] for role in roles])
        self._quantize = asymmetric if call.attributes.asymmetric_quantize_inputs else symmetric
        self._scales = None
        if matrix.dtype.kind != "f":
            scales = [_scale(call, role) for role in roles]
            matrix, self._scales = matrix.view(np.int8), np.repeat(scales, len(weights[roles[0]]))
        self._matrix = matrix.T.astype(np.float64)

    def __call__(self, rows: Array) -> Array:
        if self._scales is None:
            return self._times_matrix(rows)
        quantized, scales, zero_points = self._quantize(rows)
        return scaled_once(self._times_matrix(quantized - zero_points), scales, self._scales)

    def _times_matrix(self, rows: Array) -> Array:
        sums: Array = (rows @ self._matrix).astype(np.float32)
        return sums


def _scale(call: Call, role: str) -> np.float32:
    return next(each.scale for each in call.inputs if each.role == role)


def _real(call: Call, weights: Weights, role: str) -> Array:
    """Old converters stored signed values as uint8, and no zero point counts."""
    values = weights[role]
    return values if values.dtype.kind == "f" else values.view(np.int8) * _scale(call, role)


def _activation(call: Call) -> Callable[[Array], Array]:
    if call.activation == "TANH":
        return nearest_tanh
    low, high = np.array(FLOAT_LIMITS[call.activation], np.float32)
    return lambda value: limited(value, low, high)


def _clipped(value: Array, clip: float) -> Array:
    return limited(value, np.float32(-clip), np.float32(clip)) if clip else value


class FloatLstm:
    def __init__(self, call: Call, weights: Weights) -> None:
        self._weights, self._attributes = weights, call.attributes
        self._gates, self._activation = gates_of(call), _activation(call)
        self._from_input, self._from_state = (
            _Product(call, weights, [f"{side}_to_{gate}_weights" for gate in self._gates])
            for side in ("input", "recurrent")
        )
        biases = np.concatenate([weights[f"{gate}_gate_bias"] for gate in self._gates])
        # Layer normalization adds the bias afterwards.
        self._biases = np.float32(0) if "forget_layer_norm_weights" in weights else biases
        roles = {gate: f"cell_to_{gate}_weights" for gate in self._gates}
        self._peepholes = {g: _real(call, weights, r) for g, r in roles.items() if r in weights}
        self._projection = None
        if "projection_weights" in weights:
            self._projection = _Product(call, weights, ["projection_weights"])

    def weigh(self, inputs: Array) -> Array:
        weighed: Array = self._biases + self._from_input(inputs)
        return weighed

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        state, cell = states
        acc = (weighed + self._from_state(state)).reshape(len(state), len(self._gates), -1)
        sums = dict(zip(self._gates, acc.swapaxes(0, 1), strict=True))
        forget = _logistic(self._gate("forget", sums, cell))
        admit = _logistic(self._gate("input", sums, cell)) if "input" in sums else 1 - forget
        cell = forget * cell + admit * self._activation(self._gate("cell", sums, cell))
        cell = _clipped(cell, self._attributes.cell_clip)
        state = _logistic(self._gate("output", sums, cell)) * self._activation(cell)
        if self._projection:
            state = self._weights.get("projection_bias", 0) + self._projection(state)
            state = _clipped(state, self._attributes.projection_clip)
        return state, state, cell

    def _gate(self, gate: str, sums: dict[str, Array], cell: Array) -> Array:
        acc = sums[gate]
        if gate in self._peepholes:
            acc = acc + self._peepholes[gate] * cell
        if (gains := self._weights.get(f"{gate}_layer_norm_weights")) is not None:
            centered = acc - ordered_mean(acc)
            inverse = 1 / np.sqrt(ordered_mean(centered * centered) + np.float32(1e-8))
            acc = centered * inverse * gains + self._weights[f"{gate}_gate_bias"]
        return acc


class FloatRnn:
    def __init__(self, call: Call, weights: Weights) -> None:
        self._from_input = _Product(call, weights, ["weights"])
        self._from_state = _Product(call, weights, ["recurrent_weights"])
        self._bias, self._activation = weights["bias"], _activation(call)

    def weigh(self, inputs: Array) -> Array:
        weighed: Array = self._bias + self._from_input(inputs)
        return weighed

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        state = self._activation(weighed + self._from_state(states[0]))
        return state, state


class FloatSvdf:
    def __init__(self, call: Call, weights: Weights) -> None:
        self._features = _Product(call, weights, ["feature_weights"])
        self._time, self._rank = _real(call, weights, "time_weights"), call.attributes.rank
        self._bias, self._activation = weights.get("bias", 0), _activation(call)

    def weigh(self, inputs: Array) -> Array:
        return self._features(inputs)

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        memory = remember(states[0], weighed)
        filtered = ordered_sum(memory * self._time).reshape(len(memory), -1, self._rank)
        acc = ordered_sum(filtered)[..., 0] + self._bias
        return self._activation(acc), memory.reshape(len(memory), -1)
