"""TFLite Micro's integer LSTM and SVDF, which CMSIS-NN follows but for a few clamps."""

import math
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from bittrue.arithmetic.elementwise.int16_tanh_logistic import (
    interpolated_logistic,
    interpolated_tanh,
)
from bittrue.arithmetic.fixed_point import Rescale, float32_ratio, float64_ratio
from bittrue.arithmetic.given import named_ratios
from bittrue.arithmetic.products.weighted_sum import short_rounded
from bittrue.arithmetic.recurrent.cell import GATES, IntegerGates, Recurrent, Weights, remember
from bittrue.arithmetic.recurrent.integer_cells import IntegerLstm, Product
from bittrue.arithmetic.rescale import requantize
from bittrue.arithmetic.rounding import INT16_MAX, INT16_MIN, clamp
from bittrue.arithmetic.rules import Datatypes, Formula, Integers, Rule
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.tensor import Array

_INT16_RANGE = INT16_MIN, INT16_MAX
_GATE_STEP, _CURVE_STEP = 2.0**-12, 2.0**-15
_MATRICES = [f"{side}_to_{gate}_weights" for side in ("input", "recurrent") for gate in GATES]
_LSTM_RATIOS = [*_MATRICES, "forget to cell", "input to cell", "the output"]


@dataclass(frozen=True)
class Library:
    """`is_cmsis`: a product is added to its sum before it saturates, and SVDF has no zero point."""

    rescale: Rescale
    is_cmsis: bool = False


def require_plain_lstm(call: Call) -> None:
    extras = [
        x.role for x in call.inputs if x.role.startswith(("cell_to", "proj")) or "norm" in x.role
    ]
    if extras or not call.find("input_to_input_weights"):
        found = f"it has {extras[0]}" if extras else "it has no input gate"
        raise Unsupported(f"{found}; the runtime takes only an LSTM with four plain gates")
    if call.activation != "TANH":
        raise Unsupported(f"the activation is {call.activation}; the runtime takes only TANH")


def _lstm_integers(call: Call) -> Integers:
    scales = {each.role: np.asarray(each.scale) for each in call.inputs if "bias" not in each.role}
    state, cell, step = scales["output_state"], scales["cell_state"], np.asarray(_CURVE_STEP)

    def from_scales() -> list[Array]:
        sources = [scales["input"]] * len(GATES) + [state] * len(GATES)
        factors = [
            (x, scales[role], _GATE_STEP) for x, role in zip(sources, _MATRICES, strict=True)
        ]
        products = [(step, cell, cell), (step, step, cell), (step, step, state)]
        return [float64_ratio(*map(np.asarray, each)) for each in (*factors, *products)]

    return Integers(named_ratios(call, _LSTM_RATIOS, from_scales), call.output.type_range)


@cache
def _curves(exponent: int) -> tuple[Array, Array, Array]:
    every, shift = np.arange(2**16).astype(np.int16), exponent + 12
    of_cell = interpolated_tanh(every, 3 << max(shift, 0), max(-shift, 0))
    return interpolated_logistic(every), interpolated_tanh(every), of_cell


class MicroLstm(IntegerLstm):
    """Built from the runtime's own FullyConnected, Logistic, Tanh and Mul on int16."""

    def __init__(self, library: Library, call: Call, weights: Weights) -> None:
        require_plain_lstm(call)
        state, cell = call.inputs[-2:]
        self.gates, self.time_major = GATES, call.attributes.time_major
        self.peepholes, self.norms, self.projection = {}, {}, None
        self._exponent = round(math.log2(cell.scale))
        if not -30 <= self._exponent <= -1:
            raise Unsupported(f"{cell.label} has scale {cell.scale:g}; it must be 2^-30 to 2^-1")
        ratios, cells = _lstm_integers(call).ratios, cell.shape[-1]
        rescale = short_rounded if call.input.dtype == np.int16 else library.rescale

        def product(first: int, zero_point: int, bias: Array | int) -> Product:
            own = slice(first, first + len(GATES))
            formulas = [rescale(ratio) for ratio in ratios[own]]
            constants = zip(*(each.constants for each in formulas), strict=True)
            by_row = Formula(formulas[0].function, tuple(np.repeat(x, cells) for x in constants))
            matrix = np.concatenate([weights[role] for role in _MATRICES[own]])
            return Product(matrix, zero_point, by_row, bias)

        biases = np.concatenate([weights[f"{gate}_gate_bias"] for gate in GATES])
        self.from_input = product(0, call.input.zero_point, biases)
        self.from_state = product(len(GATES), state.zero_point, 0)
        kept, added, hidden = map(library.rescale, ratios[-3:])
        self._kept, self._added = requantize(kept, 0, _INT16_RANGE), added
        if not library.is_cmsis:
            self._added = requantize(added, 0, _INT16_RANGE)
            self.from_state.rescale = requantize(self.from_state.rescale, 0, _INT16_RANGE)
        self.hidden = requantize(hidden, state.zero_point, state.type_range)
        steps = int(
            min(float(np.float32(call.attributes.cell_clip)) / float(cell.scale), INT16_MAX)
        )
        self._cell_limits = (-steps, steps) if call.attributes.cell_clip else _INT16_RANGE

    @property
    def curves(self) -> tuple[Array, Array, Array]:
        return _curves(self._exponent)

    def new_cell(self, cell: Array, forget: Array, admit: Array | None, candidate: Array) -> Array:
        assert admit is not None
        acc = self._kept(forget * cell) + self._added(admit * candidate)
        return clamp(acc, *self._cell_limits).astype(np.int32)


def _svdf_integers(call: Call) -> Integers:
    source, features, time, *_, state = call.inputs
    factors = (source, features, state), (state, time, call.output)

    def from_scales() -> list[Array]:
        return [float32_ratio(*(np.asarray(x.scale) for x in each)) for each in factors]

    ratios = named_ratios(call, ["the state", "the output"], from_scales)
    return Integers(ratios, call.output.type_range)


class MicroSvdf:
    """Its state is int8 or int16, and the activation is never applied."""

    def __init__(self, library: Library, call: Call, weights: Weights) -> None:
        source, features, time, *_, state = call.inputs
        to_state, to_output = map(library.rescale, _svdf_integers(call).ratios)
        clamped = requantize(to_state, 0, state.type_range)
        self._features = Product(weights[features.role], source.zero_point, clamped)
        self._zero_point = 0 if library.is_cmsis else state.zero_point
        self._time, self._rank = weights[time.role].astype(np.int64), call.attributes.rank
        self._bias = weights.get("bias", 0)
        self._requantize = requantize(to_output, call.output.zero_point, call.output.type_range)

    def weigh(self, inputs: Array) -> Array:
        # The zero point comes after the clamp, so the state can wrap.
        return self._features(inputs) + self._zero_point

    def step(self, weighed: Array, *states: Array) -> tuple[Array, ...]:
        memory = remember(states[0], weighed)
        filtered = np.einsum("bfm,fm->bf", memory.astype(np.int64) - self._zero_point, self._time)
        acc = filtered.reshape(len(memory), -1, self._rank).sum(2) + self._bias
        return self._requantize(acc.astype(np.int32)), memory.reshape(len(memory), -1)


def integer_cells(library: Library) -> dict[str, dict[Datatypes, Rule]]:
    lstm = partial(MicroLstm, library)
    return {
        "UnidirectionalSequenceLSTM": {
            ("int8", "int8", "int8"): IntegerGates(lstm, integers=_lstm_integers),
            ("int16", "int8", "int16"): Recurrent(lstm, integers=_lstm_integers),
        },
        "SVDF": {
            ("int8", "int8", "int8"): Recurrent(
                partial(MicroSvdf, library), integers=_svdf_integers
            )
        },
    }
