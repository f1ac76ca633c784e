"""Matrix products in float32."""

from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value


def _gemm(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    def scaled(value: Value, attribute: str) -> Value:
        factor = node.real(attribute, 1.0)
        return value if factor == 1 else builder.elementwise("Mul", value, factor)

    def operand(value: Value, flag: str) -> Value:
        axes = range(value.rank)
        return value.transposed([*axes[:-2], *axes[-2:][::-1]]) if node.integer(flag, 0) else value

    a, b = operand(inputs[0], "transA"), operand(inputs[1], "transB")
    product = scaled(builder.emit("MatMul", a, b), "alpha")
    if (addend := inputs.get(2)) and node.real("beta", 1.0):
        return builder.elementwise("Add", product, scaled(addend, "beta"))
    return product


CONVERTERS: Converters = {
    "MatMul": lambda b, _node, x: b.emit("MatMul", x[0], x[1]),
    "Gemm": _gemm,
}
