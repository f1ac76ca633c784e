"""Random calls of the recurrent operators. The states are fed, so they start anywhere."""

from functools import partial

import numpy as np

from bittrue import Quantization, Tensor, TensorSpec
from support.case import Case, spec, tensor

# "hybrid" is float32 with int8 weights, and "hybrid_uint8" stores the same bytes as uint8.
FLOATS = ("float32", "hybrid", "hybrid_uint8")
ACTIVATIONS = ("TANH", "TANH", "RELU", "RELU6", "RELU1", "NONE")


class _Draw:
    def __init__(self, seed, dtype):
        self.rng, self.dtype = np.random.default_rng(seed), dtype

    def size(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def flip(self):
        return bool(self.size(0, 1))

    def reals(self, shape, spread=1.0):
        return Tensor(self.rng.normal(0, spread, shape).astype(np.float32))

    def codes(self, shape, largest, dtype="int8", zero_point=0):
        """They cover the whole range, which stands for about +-`largest`."""
        limits = np.iinfo(dtype)
        values = self.rng.integers(limits.min, limits.max, shape, endpoint=True)
        scale = largest / limits.max * self.rng.uniform(0.7, 1.4)
        return tensor(values, scale, zero_point, dtype)

    def values(self, shape, largest):
        if self.dtype == "int8":
            return self.codes(shape, largest, zero_point=self.size(-30, 30))
        return self.reals(shape, largest / 2)

    def weights(self, shape, integer="int8"):
        largest = 1.5 / np.sqrt(shape[-1]) if len(shape) == 2 else 0.5
        if self.dtype == "float32":
            return self.reals(shape, largest / 2)
        codes = self.codes(shape, largest, integer if self.dtype == "int8" else "int8")
        # The vectorized hybrid kernels rely on converters never writing -128.
        data = np.maximum(codes.data, -127) if self.dtype in FLOATS else codes.data
        return Tensor(data.view("uint8") if "uint8" in self.dtype else data, codes.quantization)

    def bias(self, size):
        if self.dtype == "int8":
            return tensor(self.rng.integers(-4000, 4000, size), 1e-4, dtype="int32")
        return self.reals(size, 0.3)

    def sequence(self, op):
        """The input's leading sizes, the batch, and the attributes that every cell has."""
        batch, steps = self.size(1, 3), self.size(1, 6)
        # With NONE, LiteRT's LSTM reads a buffer that it has not written.
        attributes = {"activation": ACTIVATIONS[self.size(0, 4 if "LSTM" in op else 5)]}
        attributes["asymmetric_quantize_inputs"] = self.flip()
        if "Sequence" not in op:
            return (batch,), batch, attributes
        attributes["time_major"] = self.flip()
        return (steps, batch) if attributes["time_major"] else (batch, steps), batch, attributes


def lstm(op, seed, dtype):
    """The seed's lowest four bits choose the variant."""
    draw, is_integer = _Draw(seed, dtype), dtype == "int8"
    coupled, peephole, projection, normalized = (bool(seed >> bit & 1) for bit in range(4))
    leading, batch, attributes = draw.sequence(op)
    features, cells = draw.size(1, 20), draw.size(6, 40)
    width = draw.size(3, cells) if projection else cells

    def gates(make, count=4, given=True):
        return [make() if given and not (coupled and n == 0) else None for n in range(count)]

    def gains():
        return draw.codes(cells, 1.5, "int16") if is_integer else draw.reals(cells)

    state, cell = draw.values((batch, width), 1), draw.reals((batch, cells))
    if is_integer:
        codes = draw.rng.integers(-6000, 6000, (batch, cells))
        cell = tensor(codes, 2.0 ** draw.size(-15, -9), dtype="int16")
        if projection or draw.flip():
            hidden = {"hidden_scale": draw.rng.uniform(0.005, 0.01)}
            attributes |= hidden | {"hidden_zero_point": draw.size(-20, 20)}
        if normalized:
            attributes["gate_scales"] = tuple(draw.rng.uniform(1e-4, 1e-3, 4))
    for clip in ("cell_clip", "projection_clip"):
        attributes[clip] = draw.rng.uniform(0.4, 1.5) * draw.flip()
    inputs = [
        draw.values((*leading, features), 2),
        *gates(lambda: draw.weights((cells, features))),
        *gates(lambda: draw.weights((cells, width))),
        *gates(lambda: draw.weights((cells,), "int16"), 3, peephole),
        *gates(lambda: draw.bias(cells)),
        draw.weights((width, cells)) if projection else None,
        draw.bias(width) if projection and draw.flip() else None,
        state,
        cell,
        *gates(gains, 4, normalized),
    ]
    return Case(
        op, inputs, TensorSpec(state.data.dtype, state.quantization), attributes, (0, 18, 19)
    )


def rnn(op, seed, dtype):
    draw = _Draw(seed, dtype)
    leading, batch, attributes = draw.sequence(op)
    features, units = draw.size(1, 20), draw.size(4, 24)
    inputs = [
        draw.values((*leading, features), 2),
        draw.weights((units, features)),
        draw.weights((units, units)),
        draw.bias(units),
        draw.values((batch, units), 1),
    ]
    return Case(op, inputs, TensorSpec("float32"), attributes, (0, 4))


def svdf(seed, dtype):
    draw = _Draw(seed, dtype)
    leading, batch, attributes = draw.sequence("SVDF")
    features, units, rank, memory = (draw.size(1, high) for high in (20, 12, 3, 10))
    filters = units * rank
    time, state = draw.weights((filters, memory)), draw.reals((batch, filters * memory))
    output = TensorSpec("float32")
    if dtype == "int8":
        # Small enough that the sums stay within 32 bits.
        time = Tensor(8 * time.data.astype(np.int16), Quantization(time.quantization.scale / 8))
        state = draw.codes(state.data.shape, 2, "int16")
        output, attributes = spec(draw.rng.uniform(0.02, 0.05), draw.size(-30, 30)), {}
    inputs = [
        draw.values((*leading, features), 2),
        draw.weights((filters, features)),
        time,
        draw.bias(units) if draw.flip() else None,
        state,
    ]
    return Case("SVDF", inputs, output, attributes | {"rank": rank}, (0, 4))


def bidirectional(op, seed, dtype):
    """The seed chooses the variant of LSTM, and the auxiliary input: none, its own, or weighed."""
    draw, is_lstm = _Draw(seed, dtype), "LSTM" in op
    leading, batch, attributes = draw.sequence(op)
    attributes["merge_outputs"] = draw.flip()
    coupled, peephole, projection = (bool(seed >> bit & 1) for bit in range(3))
    features = draw.size(1, 20)
    # LiteRT steps through the auxiliary input as if it were as wide as the input.
    aux_features = draw.size(1, 20) if seed % 3 == 2 and is_lstm else features

    def gates(shape, count=4):
        make = draw.weights if isinstance(shape, tuple) else draw.bias
        if not is_lstm:
            return [make(shape)]
        return [None if coupled and n == 0 else make(shape) for n in range(count)]

    weights, states, aux = [], [], []
    cells = draw.size(2, 9) * 4
    width = draw.size(3, cells) if is_lstm and projection else cells
    for _ in range(2):
        weights += gates((cells, features)) + gates((cells, width))
        if is_lstm:
            weights += (gates((cells,), 3) if peephole else [None] * 3) + gates(cells)
            weights += (
                [draw.weights((width, cells)), draw.bias(width)] if projection else [None] * 2
            )
            states += [draw.values((batch, width), 1), draw.reals((batch, cells))]
        else:
            weights += [draw.bias(cells), draw.values((batch, cells), 1)]
        aux += [x if seed % 3 == 2 else None for x in gates((cells, aux_features))]
    if is_lstm:
        attributes |= {clip: 0.8 * draw.flip() for clip in ("cell_clip", "projection_clip")}
    aux_input = draw.values((*leading, aux_features), 2) if seed % 3 else None
    inputs = [draw.values((*leading, features), 2), *weights, *states, aux_input, *aux]
    outputs = [TensorSpec("float32")] * (2 - attributes["merge_outputs"] + (4 if is_lstm else 2))
    varying = (0, 35, 36, 37, 38, 39) if is_lstm else (0, 4, 8, 9)
    return Case(op, inputs, outputs, attributes, varying[: None if aux_input else -1])


BIDIRECTIONAL = ("BidirectionalSequenceLSTM", "BidirectionalSequenceRNN")
MAKERS = {
    **{op: partial(lstm, op) for op in ("LSTM", "UnidirectionalSequenceLSTM")},
    **{op: partial(rnn, op) for op in ("RNN", "UnidirectionalSequenceRNN")},
    "SVDF": svdf,
}
