"""Recurrent operators."""

from dataclasses import replace

import tflite

from bittrue.formats.tflite.schema import ACTIVATION, Builtin, Option

_ACTIVATIONS = {**(ACTIVATION.names or {}), tflite.ActivationFunctionType.TANH: "TANH"}
_CELL = (
    replace(ACTIVATION, names=_ACTIVATIONS),
    Option("asymmetric_quantize_inputs", ("AsymmetricQuantizeInputs",)),
)
_LSTM = (*_CELL, Option("cell_clip", ("CellClip",)), Option("projection_clip", ("ProjClip",)))
_TIME_MAJOR = Option("time_major", ("TimeMajor",))
_BOTH_WAYS = (_TIME_MAJOR, Option("merge_outputs", ("MergeOutputs",)))

BUILTINS = (
    Builtin(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        "BidirectionalSequenceLSTM",
        "BidirectionalSequenceLSTMOptions",
        (*_LSTM, *_BOTH_WAYS),
        states=(35, 36, 37, 38),
    ),
    Builtin(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        "BidirectionalSequenceRNN",
        "BidirectionalSequenceRNNOptions",
        (*_CELL, *_BOTH_WAYS),
        states=(4, 8),
    ),
    Builtin(
        "LSTM",
        "LSTM",
        "LSTMOptions",
        _LSTM,
        states=(18, 19),
        has_intermediates=True,
    ),
    Builtin(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        "UnidirectionalSequenceLSTM",
        "UnidirectionalSequenceLSTMOptions",
        (*_LSTM, _TIME_MAJOR),
        states=(18, 19),
        has_intermediates=True,
    ),
    Builtin("RNN", "RNN", "RNNOptions", _CELL, states=(4,)),
    Builtin(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        "UnidirectionalSequenceRNN",
        "SequenceRNNOptions",
        (*_CELL, _TIME_MAJOR),
        states=(4,),
    ),
    Builtin("SVDF", "SVDF", "SVDFOptions", (*_CELL, Option("rank", ("Rank",))), states=(4,)),
)
