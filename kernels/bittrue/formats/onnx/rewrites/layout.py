"""Where the runtime keeps the channels last. A linear Resize of bytes rounds differently there."""

from bittrue.formats.onnx.source import RESIZE_CHANNELS_LAST, Name, Source

_ALWAYS_KEEPING = ("MaxPool", "Resize")
# These keep the layout only if that saves a transposition further on.
_KEEPING = (
    *_ALWAYS_KEEPING,
    *("QuantizeLinear", "DequantizeLinear", "Concat", "Pad", "Slice", "Split", "Cast"),
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Erf", "Tanh", "Sigmoid", "HardSigmoid"),
    *("Relu", "LeakyRelu", "Clip"),
    *(f"com.microsoft.QLinear{op}" for op in ("Add", "Mul", "Sigmoid", "LeakyRelu", "Concat")),
    *(f"com.microsoft.QLinear{op}" for op in ("AveragePool", "GlobalAveragePool")),
)


def mark_resizes(source: Source) -> None:
    """Every QLinearConv runs with its channels last, between two transpositions."""
    before_transposition: set[Name] = set()
    for node in reversed(source.nodes):
        leads_there = node.op in _KEEPING and not before_transposition.isdisjoint(node.outputs)
        if leads_there or node.op in ("QLinearConv", "Transpose"):
            before_transposition.update(node.inputs)
    channels_last: set[Name] = set()
    for node in source.nodes:
        operands = node.inputs[:1] if node.op == "Resize" else node.inputs
        varying = {name for name in operands if name and name not in source.constants}
        saves = node.op in _KEEPING and not before_transposition.isdisjoint(node.outputs)
        keeps = varying and varying <= channels_last and (saves or node.op in _ALWAYS_KEEPING)
        if keeps or node.op == "QLinearConv":
            channels_last.update(node.outputs)
        if keeps and node.op == "Resize" and node.text("mode", "") == "linear":
            node.op = RESIZE_CHANNELS_LAST
