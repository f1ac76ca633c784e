"""Recurrent operators."""

from collections.abc import Callable

from bittrue.arithmetic.recurrent.cell import Cell, FloatCells, IntegerGates, Recurrent, Weights
from bittrue.arithmetic.recurrent.float_cells import FloatLstm, FloatRnn, FloatSvdf
from bittrue.arithmetic.recurrent.integer_cells import IntegerLstm, IntegerSvdf
from bittrue.arithmetic.recurrent.micro_cells import Library, MicroSvdf
from bittrue.arithmetic.rescale import double_rounded
from bittrue.arithmetic.rules import BYTES, INT8_BINARY, Datatypes, Rule, Table
from bittrue.call import Call

_SUMS = 1e-5
# A state that is off in its last bit can be quantized to the next quantized value in the next step.
_REQUANTIZED_STATE = 2e-2


def _on_floats(cell: Callable[[Call, Weights], Cell], hybrid: float) -> dict[Datatypes, Rule]:
    tolerances = {"float32": _SUMS, **dict.fromkeys(BYTES, hybrid)}
    return {("float32", w, "float32"): FloatCells(cell, tolerance=t) for w, t in tolerances.items()}


def _integer_svdf(call: Call, weights: Weights) -> Cell:
    """LiteRT reads int8 memory as int16, out of bounds. Such files are made for TFLite Micro."""
    if call.inputs[-1].dtype == "int8":
        return MicroSvdf(Library(double_rounded), call, weights)
    return IntegerSvdf(call, weights)


_FLOAT_LSTM = _on_floats(FloatLstm, _REQUANTIZED_STATE)
_LSTM = {INT8_BINARY: IntegerGates(IntegerLstm), **_FLOAT_LSTM}
_RNN = _on_floats(FloatRnn, _REQUANTIZED_STATE)

RULES: Table = {
    "LSTM": _LSTM,
    "UnidirectionalSequenceLSTM": _LSTM,
    "RNN": _RNN,
    "UnidirectionalSequenceRNN": _RNN,
    "BidirectionalSequenceLSTM": _FLOAT_LSTM,
    "BidirectionalSequenceRNN": _RNN,
    "SVDF": {INT8_BINARY: Recurrent(_integer_svdf), **_on_floats(FloatSvdf, _SUMS)},
}
