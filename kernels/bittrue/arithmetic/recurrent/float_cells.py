"""LiteRT's recurrent cells on float32. With 8-bit weights they are hybrid."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from bittrue.arithmetic.activation import FLOAT_LIMITS, limited
from bittrue.arithmetic.products.hybrid import asymmetric, scaled_once, symmetric
from bittrue.arithmetic.recurrent.cell import Weights, gates_of, remember
from bittrue.arithmetic.recurrent.eigen_curves import logistic, tanh
from bittrue.arithmetic.rows import ordered_mean, ordered_sum
from bittrue.call import Call
from bittrue.tensor import Array

_PRODUCTS_AT_ONCE = 2**18


class FloatProduct:
    """Rows times several matrices, side by side. 8-bit weights get each row quantized for them.

    Float32 products are rounded, and added from the first to the last.
    """

    def __init__(self, call: Call, weights: Weights, roles: Sequence[str]) -> None:
        self.matrix, self.gates = np.concatenate([weights[role] for role in roles]), len(roles)
        self.quantize = asymmetric if call.attributes.asymmetric_quantize_inputs else symmetric
        self.scales = None
        if self.matrix.dtype.kind != "f":
            self.matrix = self.matrix.view(np.int8)
            self.scales = np.repeat([_scale(call, role) for role in roles], len(weights[roles[0]]))

    @cached_property
    def _columns(self) -> Array:
        # Sums of bytes' products are exact in float64, which has the fast matrix product.
        return self.matrix.T.astype(np.float32 if self.scales is None else np.float64, order="C")

    def __call__(self, rows: Array) -> Array:
        if self.scales is None:
            return self._in_order(rows)
        quantized, scales, zero_points = self.quantize(rows)
        sums = ((quantized - zero_points) @ self._columns).astype(np.float32)
        return scaled_once(sums, scales, self.scales)

    def _in_order(self, rows: Array) -> Array:
        if len(self.matrix) == 1:
            return ordered_sum(rows * self.matrix[0])
        result = np.empty((*rows.shape[:-1], len(self.matrix)), np.float32)
        sums = result.reshape(-1, len(self.matrix))
        flat = rows.reshape(len(sums), rows.shape[-1], 1)
        count = max(_PRODUCTS_AT_ONCE // max(self.matrix.size, 1), 1)
        for start in range(0, len(flat), count):
            # numpy adds in order along any axis but the innermost.
            products = np.multiply(flat[start : start + count], self._columns, order="C")
            sums[start : start + count] = products.sum(1, initial=0)
        return result


def _scale(call: Call, role: str) -> np.float32:
    return next(each.scale for each in call.inputs if each.role == role)


def _real(call: Call, weights: Weights, role: str) -> Array:
    """Old converters stored signed values as uint8, and no zero point counts."""
    values = weights[role]
    return values if values.dtype.kind == "f" else values.view(np.int8) * _scale(call, role)


def _activation(call: Call) -> Callable[[Array], Array]:
    if call.activation == "TANH":
        return tanh
    low, high = np.array(FLOAT_LIMITS[call.activation], np.float32)
    return lambda value: limited(value, low, high)


def _clipped(value: Array, clip: float) -> Array:
    return limited(value, np.float32(-clip), np.float32(clip)) if clip else value


class WeighingCell:
    """Its sums begin with `bias`, then take the products with each input and with the state."""

    def __init__(self, call: Call, weights: Weights, bias: Array, *sides: Sequence[str]) -> None:
        """`sides` has the matrices' roles for the input, the auxiliary input and the state."""
        self.bias, self.activation = bias, _activation(call)
        given = [roles for roles in sides if roles[0] in weights]
        *self.from_inputs, self.from_state = (FloatProduct(call, weights, x) for x in given)

    def weigh(self, *inputs: Array) -> Array:
        acc = self.bias
        for product, rows in zip(self.from_inputs, inputs, strict=True):
            acc = acc + product(rows)
        return acc


class FloatLstm(WeighingCell):
    """`step` puts the public parts together on arrays, and the native kernel does so on vectors."""

    def __init__(self, call: Call, weights: Weights) -> None:
        self.gates, self._attributes = gates_of(call), call.attributes
        biases = [weights[f"{gate}_gate_bias"] for gate in self.gates]
        # By gate: the gains, and the bias, which layer normalization adds afterwards.
        self.norms = {
            gate: (weights[role], bias)
            for gate, bias in zip(self.gates, biases, strict=True)
            if (role := f"{gate}_layer_norm_weights") in weights
        }
        bias = np.concatenate(biases)
        sides = ([f"{x}_to_{g}_weights" for g in self.gates] for x in ("input", "aux", "recurrent"))
        super().__init__(call, weights, np.zeros_like(bias) if self.norms else bias, *sides)
        roles = {gate: f"cell_to_{gate}_weights" for gate in self.gates}
        self.peepholes = {g: _real(call, weights, r) for g, r in roles.items() if r in weights}
        self.projection = None
        if "projection_weights" in weights:
            self.projection = FloatProduct(call, weights, ["projection_weights"])
            zeros = np.zeros(len(self.projection.matrix), np.float32)
            self.projection_bias = weights.get("projection_bias", zeros)

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        state, cell = states
        acc = (weighed + self.from_state(state)).reshape(len(state), len(self.gates), -1)
        sums = dict(zip(self.gates, acc.swapaxes(0, 1), strict=True))
        cell = self.new_cell(cell, {g: self._gate(g, sums[g], cell) for g in self.gates[:-1]})
        state = self.hidden(self._gate("output", sums["output"], cell), cell)
        if self.projection:
            state = self.projected(self.projection(state), self.projection_bias)
        return state, state, cell

    def new_cell(self, cell: Array, sums: Mapping[str, Array]) -> Array:
        forget = logistic(sums["forget"])
        admit = logistic(sums["input"]) if "input" in sums else 1 - forget
        cell = forget * cell + admit * self.activation(sums["cell"])
        return _clipped(cell, self._attributes.cell_clip)

    def hidden(self, output_sums: Array, cell: Array) -> Array:
        state: Array = logistic(output_sums) * self.activation(cell)
        return state

    def projected(self, sums: Array, bias: Array) -> Array:
        return _clipped(bias + sums, self._attributes.projection_clip)

    def _gate(self, gate: str, acc: Array, cell: Array) -> Array:
        if gate in self.peepholes:
            acc = acc + self.peepholes[gate] * cell
        if gate in self.norms:
            centered = acc - ordered_mean(acc)
            acc = normalized(centered, ordered_mean(centered * centered), *self.norms[gate])
        return acc


def normalized(centered: Array, variance: Array, gains: Array, bias: Array) -> Array:
    result: Array = centered * (1 / np.sqrt(variance + np.float32(1e-8))) * gains + bias
    return result


class FloatRnn(WeighingCell):
    def __init__(self, call: Call, weights: Weights) -> None:
        sides = ["weights"], ["aux_weights"], ["recurrent_weights"]
        super().__init__(call, weights, weights["bias"], *sides)

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        state = self.activation(weighed + self.from_state(states[0]))
        return state, state


class FloatSvdf:
    def __init__(self, call: Call, weights: Weights) -> None:
        self.weigh = FloatProduct(call, weights, ["feature_weights"])
        self.time, self.rank = _real(call, weights, "time_weights"), call.attributes.rank
        self.bias = weights.get("bias", np.zeros(len(self.time) // self.rank, np.float32))
        self.activation = _activation(call)

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        memory = remember(states[0], weighed)
        filtered = ordered_sum(memory * self.time).reshape(len(memory), -1, self.rank)
        acc = ordered_sum(filtered)[..., 0] + self.bias
        return self.activation(acc), memory.reshape(len(memory), -1)
