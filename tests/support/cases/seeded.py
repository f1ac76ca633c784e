"""Every seeded case of an operator that does arithmetic, by operator and datatypes."""

from functools import partial

import numpy as np

from bittrue import Quantization, Tensor, TensorSpec
from support.cases import elementwise_cases, product_cases, recurrent_cases, reduction_cases
from support.cases.random_cases import Draw
from support.cases.sweeps import WEIGHTED_SUMS, Sweep

_SEQUENCE_LSTM = "UnidirectionalSequenceLSTM"
_ON_BYTES = "Add Sub Mul AveragePool2D MaxPool2D Mean Softmax Tanh Logistic Quantize Dequantize"


def _on_bytes(op, seed, dtype):
    return Draw(op, seed, dtype).case()


def _limits_near_ties(op, seed):
    """In float32 the limit over the scale is a tie, and in float64 it lies to one side."""
    activation, limit = ("RELU1", 1) if seed % 4 == 3 else ("RELU6", 6)
    scale, sweep = limit / (17.5 + 3 * seed), Sweep()
    if op == "Relu6":
        return sweep.curve(op, scale, output=(scale, 0))
    make = sweep.totals if op in WEIGHTED_SUMS else sweep.pairs
    return make(op, (scale, 1, scale), activation=activation)


def _plain_lstm(seed, dtype):
    """Four gates and nothing else, which is all that TFLite Micro takes."""
    case = recurrent_cases.lstm(_SEQUENCE_LSTM, 16 * seed, dtype.replace("int16", "int8"))
    attributes = {name: case.attributes[name] for name in ("time_major", "cell_clip")}
    inputs = list(case.inputs)
    if dtype == "int16":
        for n in (0, 18):
            fine = Quantization(inputs[n].quantization.scale / 250)
            inputs[n] = Tensor(250 * inputs[n].data.astype(np.int16), fine)
        inputs[12:16] = [
            Tensor(250 * x.data.astype(np.int64), x.quantization) for x in inputs[12:16]
        ]
    output = TensorSpec(inputs[18].data.dtype, inputs[18].quantization)
    return case.but(inputs=inputs, attributes=attributes, output=output)


def _biased_svdf(seed, dtype):
    """TFLite Micro needs a bias, at the right scale. `dtype` is that of the state."""
    case = recurrent_cases.svdf(seed, "float32" if dtype == "float32" else "int8")
    values, features, time, _, state = case.inputs
    units = len(time.data) // case.attributes["rank"]
    bias = np.random.default_rng(seed).normal(0, 0.3, units)
    if dtype == "float32":
        return case.but(inputs=[values, features, time, Tensor(np.float32(bias)), state])
    if dtype == "int8":
        time = Tensor(np.int8(time.data // 8), Quantization(8 * time.quantization.scale))
        coarse = Quantization(256 * state.quantization.scale, seed % 7 - 3)
        state = Tensor(np.int8(state.data >> 8), coarse)
    scale = time.quantization.scale * state.quantization.scale
    bias = Tensor(np.int32(bias / scale), Quantization(scale))
    return case.but(inputs=[values, features, time, bias, state])


MAKERS = {
    **{
        (op, "int8-limits"): partial(_limits_near_ties, op)
        for op in (*WEIGHTED_SUMS, "Add", "Sub", "Mul", "Relu6")
    },
    **{
        (op, dtype): partial(module.MAKERS[op], dtype=dtype)
        for module, datatypes in (
            (elementwise_cases, elementwise_cases.DATATYPES),
            (product_cases, product_cases.DTYPES),
            (reduction_cases, reduction_cases.DATATYPES),
        )
        for op, dtypes in datatypes.items()
        for dtype in dtypes
    },
    **{
        (op, f"{dtype}-ties"): partial(_on_bytes, op, dtype=dtype)
        for op in _ON_BYTES.split()
        for dtype in ("int8", "uint8")
    },
    **{(_SEQUENCE_LSTM, of): partial(_plain_lstm, dtype=of) for of in ("int8", "int16", "float32")},
    **{("SVDF", of): partial(_biased_svdf, dtype=of) for of in ("int8", "int16", "float32")},
}
