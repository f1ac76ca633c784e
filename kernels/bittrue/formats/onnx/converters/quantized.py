"""The quantized operators.

With constant scales they become neutral operators, which have native kernels. Otherwise they run
under their own names, with ONNX's operands and layout.
"""

from collections.abc import Callable

import numpy as np

from bittrue.errors import InvalidInput, Unsupported
from bittrue.formats.onnx.builder import Builder
from bittrue.formats.onnx.converter import Converters, Inputs
from bittrue.formats.onnx.converters.elementwise import where
from bittrue.formats.onnx.converters.indexing import joined
from bittrue.formats.onnx.converters.reductions import along_rows, reduced
from bittrue.formats.onnx.converters.volumes import averaging_volumes, convolving_volumes
from bittrue.formats.onnx.converters.windows import convolved, pooled
from bittrue.formats.onnx.source import SourceNode
from bittrue.formats.onnx.values import Value, channels_last
from bittrue.ops import built_in_operators
from bittrue.ops.qlinear.elementwise import swaps_operands
from bittrue.tensor import DType, Quantization, TensorSpec

_RENAMED = {"transA": "trans_a", "transB": "trans_b"}
# The converters of QuantizeLinear and DequantizeLinear have applied these.
_APPLIED = ("saturate", "precision", "output_dtype")


def _as_it_is(
    builder: Builder, node: SourceNode, inputs: Inputs, *dtypes: DType, **more: bool
) -> list[Value]:
    op, outputs = node.op.rpartition(".")[2], [TensorSpec(dtype) for dtype in dtypes]
    known = built_in_operators()[op].attributes.model_fields.keys() - _APPLIED
    names = {_RENAMED.get(name, name): name for name in node.attributes}
    attributes = {new: node.attributes[old] for new, old in names.items() if new in known}
    return builder.emit_many(op, inputs.values, outputs, **attributes | more)


def neutral_if_possible(
    neutral: Callable[[Builder, SourceNode, Inputs], Value],
    result_type: Callable[[SourceNode, Inputs], DType] = lambda _node, inputs: inputs[0].dtype,
) -> Callable[[Builder, SourceNode, Inputs], Value]:
    def lower(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
        with builder.undone_if_unsupported():
            return neutral(builder, node, inputs)
        return _as_it_is(builder, node, inputs, result_type(node, inputs))[0]

    return lower


def scales_at(inputs: Inputs, position: int, axis: int | None = None) -> Quantization:
    """From the scale at that position and the zero point after it. `axis` allows several."""
    scale, zero_point = inputs[position].constant, inputs.get(position + 1)
    if scale.dtype != np.float32 or (scale.size > 1 and (axis is None or scale.ndim > 1)):
        raise Unsupported("the neutral operator does not take such scales")
    offsets = zero_point.constant.reshape(-1) if zero_point else np.zeros(1)
    if offsets.size > scale.size:
        raise Unsupported("the neutral operator does not take more zero points than scales")
    return Quantization(scale.reshape(-1), offsets, axis)


def _operand(builder: Builder, inputs: Inputs, position: int) -> Value:
    return builder.quantized(inputs[position], scales_at(inputs, position + 1))


def _convolution(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    operands = _operand(builder, inputs, 0), inputs[3], inputs.get(8)
    _require_same_type(inputs, 7)
    return convolved(
        builder, node, operands, scales_at(inputs, 4, axis=0), quantization=scales_at(inputs, 6)
    )


def _require_same_type(inputs: Inputs, zero_point: int) -> None:
    if _type_of(zero_point)(None, inputs) != inputs[0].dtype:
        raise Unsupported("the neutral operator keeps its input's datatype")


def _type_of(zero_point: int) -> Callable[[SourceNode | None, Inputs], DType]:
    return lambda _node, inputs: (inputs.get(zero_point) or inputs[0]).dtype


def _dense(
    builder: Builder, inputs: Inputs, columns: Value, bias: Value | None, output: int
) -> Value:
    if columns.rank != 2 or not columns.is_constant or (bias and bias.shape != columns.shape[1:]):
        raise Unsupported("the neutral operator takes a constant matrix, and a bias per column")
    _require_same_type(inputs, output + 1)
    weights = builder.quantized(columns.transposed((1, 0)), scales_at(inputs, 4, axis=0))
    return builder.emit(
        "FullyConnected",
        _operand(builder, inputs, 0),
        weights,
        bias,
        keep_num_dims=True,
        quantization=scales_at(inputs, output),
    )


def _matmul(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    if inputs[3].is_constant and inputs[3].rank == 2:
        return _dense(builder, inputs, inputs[3], None, 6)
    if min(inputs[0].rank, inputs[3].rank) < 2:
        raise Unsupported("the neutral operator takes no vectors")
    _require_same_type(inputs, 7)
    operands = _operand(builder, inputs, 0), _operand(builder, inputs, 3)
    return builder.emit("BatchMatMul", *operands, quantization=scales_at(inputs, 6))


def _gemm(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    node.require_default(alpha=1.0, transA=0)
    if not inputs.get(7):
        raise Unsupported("the neutral operator gives quantized values")
    columns = inputs[3].transposed((1, 0) if node.integer("transB", 0) else (0, 1))
    return _dense(builder, inputs, columns, inputs.get(6), 7)


def _gemm_type(_node: SourceNode, inputs: Inputs) -> DType:
    return (inputs.get(8) or inputs[0]).dtype if inputs.get(7) else np.dtype(np.float32)


def _integer_product(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    offsets = inputs.get(3)
    # Files repeat one zero point for each column, and every resize would check them all.
    if offsets and offsets.is_constant and offsets.shape == inputs[1].shape[-1:]:
        distinct = np.unique(offsets.constant)
        offsets = builder.constant(distinct[0]) if distinct.size == 1 else offsets
    operands = inputs[0], inputs[1], inputs.get(2), offsets
    return builder.emit("MatMulInteger", *operands, dtype=np.int32)


def scaled_product(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """MatMulIntegerToFloat: the operands, their scales, their zero points and a bias."""
    operands = Inputs([inputs[0], inputs[1], inputs.get(4), inputs.get(5)])
    sums = builder.cast(_integer_product(builder, node, operands), np.float32)
    result = builder.elementwise("Mul", sums, builder.elementwise("Mul", inputs[2], inputs[3]))
    return builder.elementwise("Add", result, inputs[6]) if inputs.get(6) else result


def dynamic_product(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    """DynamicQuantizeMatMul: float32 rows, the weights with their parameters, and a bias."""
    a, scale, zero_point = _dynamic_quantize(builder, node, inputs)
    operands = [a, inputs[1], scale, inputs[2], zero_point, inputs.get(3), inputs.get(4)]
    return scaled_product(builder, node, Inputs(operands))


def _binary(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    a, b = _operand(builder, inputs, 0), _operand(builder, inputs, 3)
    if node.op.endswith("Add") and swaps_operands(a.shape, b.shape):
        a, b = b, a
    return builder.elementwise(node.op[-3:], a, b, quantization=scales_at(inputs, 6))


def _unary(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, output = _operand(builder, inputs, 0), scales_at(inputs, 3)
    if node.op.endswith("Sigmoid"):
        return builder.elementwise("Logistic", value, quantization=output)
    if node.op.endswith("Softmax"):
        opset = node.integer("opset")
        return along_rows(builder, "Softmax", node, value, opset, quantization=output)
    alpha = node.real("alpha", 0.01)
    return builder.elementwise("LeakyRelu", value, quantization=output, alpha=alpha)


def _average(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    value, output = _operand(builder, inputs, 0), scales_at(inputs, 3)
    order = channels_last(value.rank) if node.integer("channels_last", 0) else range(value.rank)
    value = value.standing_for(order)
    if "Global" in node.op:
        result = reduced(builder, "Mean", value, range(2, value.rank), quantization=output)
    else:
        node.require_default(ceil_mode=0)
        if any(node.integers("pads", [])) or node.text("auto_pad", "").startswith("SAME"):
            node.require_default(count_include_pad=0)
        result = pooled(builder, "AveragePool2D", node, value, quantization=output)
    return result.transposed(order)


def _concat(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    pieces = [_operand(builder, inputs, position) for position in range(2, len(inputs.values), 3)]
    if not pieces:
        raise InvalidInput("there is nothing to join")
    return joined(builder, pieces, node.integer("axis"), scales_at(inputs, 0))


def _where(builder: Builder, _node: SourceNode, inputs: Inputs) -> Value:
    output = scales_at(inputs, 7)
    a, b = (
        each
        if each.stored.quantization == output
        else builder.elementwise("Quantize", each, quantization=output)
        for each in (_operand(builder, inputs, 1), _operand(builder, inputs, 4))
    )
    return where(builder, inputs[0], a, b)


def _dynamic_quantize(builder: Builder, _node: SourceNode, inputs: Inputs) -> list[Value]:
    specs, value = [TensorSpec(each) for each in ("uint8", "float32", "uint8")], inputs[0]
    quantized, *parameters = builder.emit_many("DynamicQuantizeLinear", [value.as_stored], specs)
    return [quantized.standing_for(value.order), *parameters]


def _integer_convolution(builder: Builder, node: SourceNode, inputs: Inputs) -> Value:
    order = channels_last(inputs[0].rank)
    operands = Inputs([builder.arranged(inputs[0], order), *inputs.values[1:]])
    (sums,) = _as_it_is(builder, node, operands, np.dtype(np.int32), channels_last=True)
    return sums.standing_for(order)


_MICROSOFT = {
    "QGemm": neutral_if_possible(_gemm, _gemm_type),
    "MatMulIntegerToFloat": scaled_product,
    "DynamicQuantizeMatMul": dynamic_product,
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), neutral_if_possible(_binary)),
    **dict.fromkeys(
        ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), neutral_if_possible(_unary)
    ),
    "QLinearAveragePool": averaging_volumes(neutral_if_possible(_average)),
    "QLinearGlobalAveragePool": neutral_if_possible(_average),
    "QLinearConcat": neutral_if_possible(_concat, lambda _node, x: x[2].dtype),
    "QLinearWhere": neutral_if_possible(_where, lambda _node, x: x[1].dtype),
}

CONVERTERS: Converters = {
    "QLinearConv": convolving_volumes(neutral_if_possible(_convolution, _type_of(7)), 3),
    "QLinearMatMul": neutral_if_possible(_matmul, _type_of(7)),
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _integer_product,
    "ConvInteger": convolving_volumes(_integer_convolution, 1),
    **{f"com.microsoft.{op}": converter for op, converter in _MICROSOFT.items()},
}
