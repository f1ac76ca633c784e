"""Matrix products in float32, summed in ONNX Runtime's order."""

from bittrue.arithmetic.products.matmul_fma import depth_block
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.indexing import sliced_along
from bittrue.formats.onnx.converters.shapes import squeezed, unsqueezed
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value

# Deeper products are not cut into nodes, and may then differ in their last bit.
_MOST_BLOCKS = 64


def _matmul(builder: Builder, node: SourceNode, a: Value, b: Value) -> Value:
    """The neutral operator takes one matrix for packed weights, and cuts its depth as theirs."""
    if node.has_packed_weights or b.rank != 2 or a.rank < 2:
        return builder.emit("MatMul", a, b)
    stacked = builder.with_rank(b, 3)
    if a.rank > 2:
        return builder.emit("MatMul", a, stacked)
    return squeezed(builder, builder.emit("MatMul", unsqueezed(builder, a, [1]), stacked), [1])


def product(
    builder: Builder, node: SourceNode, a: Value, b: Value, alpha: float, acc: Value | None = None
) -> Value:
    """`acc + alpha * a @ b`. The runtime scales and adds each block of the depth on its own."""
    pieces, is_plain = [(a, b)], alpha == 1 and acc is None
    if node.is_in_quantized_graph and not is_plain and b.rank > 1 and not b.stored.is_free:
        depth, block = (
            b.shape[-2],
            depth_block(b.shape if node.has_packed_weights else (1, *b.shape)),
        )
        if block < depth <= block * _MOST_BLOCKS and a.shape[-1] == depth:
            pieces = [
                (
                    sliced_along(builder, a, -1, x, x + block),
                    sliced_along(builder, b, -2, x, x + block),
                )
                for x in range(0, depth, block)
            ]
    for left, right in pieces:
        sums = _matmul(builder, node, left, right)
        if acc is None:
            acc = sums if alpha == 1 else builder.elementwise("Mul", sums, alpha)
        elif alpha == 1:
            acc = builder.elementwise("Add", sums, acc)
        else:
            acc = builder.elementwise("MultiplyAdd", sums, alpha, acc)
    assert acc is not None
    return acc


def _operands(node: SourceNode, inputs: Inputs) -> list[Value]:
    operands = []
    for value, flag in zip((inputs[0], inputs[1]), ("transA", "transB"), strict=True):
        axes = range(value.rank)
        is_swapped = node.integer(flag, 0)
        operands.append(value.transposed([*axes[:-2], *axes[-2:][::-1]] if is_swapped else axes))
    return operands


def _gemm(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    (a, b), beta = _operands(node, inputs), node.real("beta", 1.0)
    addend = inputs.get(2) if beta else None
    if addend and beta != 1:
        addend = builder.elementwise("Mul", addend, beta)
    return product(builder, node, a, b, node.real("alpha", 1.0), addend)


def _fused_matmul(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    values = []
    for value, flag in zip((inputs[0], inputs[1]), ("transBatchA", "transBatchB"), strict=True):
        axes = range(value.rank)
        values.append(
            value.transposed([*axes[1:-1], 0, axes[-1]]) if node.integer(flag, 0) else value
        )
    a, b = _operands(node, Inputs(values))
    return product(builder, node, a, b, node.real("alpha", 1.0))


CONVERTERS: Converters = {
    "MatMul": lambda b, node, x: _matmul(b, node, x[0], x[1]),
    "Gemm": _gemm,
    "com.microsoft.FusedMatMul": _fused_matmul,
}
