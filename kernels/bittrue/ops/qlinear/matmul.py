"""ONNX's quantized matrix products."""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from bittrue.arithmetic.products.saturating_pairs import SaturatingPairs
from bittrue.arithmetic.rules import BYTES, Accumulate
from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.ops.attributes import Attributes, Real
from bittrue.ops.examples import MATRIX, Example, plain
from bittrue.ops.operator import Slot
from bittrue.ops.products import convolution, matmul
from bittrue.ops.qlinear.adapter import (
    Adapter,
    Translation,
    adapted,
    coded,
    coded_slots,
    named,
    parameter_slots,
    viewed,
    zero_point_slot,
)
from bittrue.ops.qlinear.elementwise import INT8, as_operands, parameters, result_slot
from bittrue.tensor import Quantization, Shape, Tensor, TensorSpec


class QGemmAttributes(Attributes):
    alpha: Real = Field(1.0, description="Multiplies the sum, bias included")
    trans_a: bool = False
    trans_b: bool = False


class IntegerProduct(Adapter):
    def __init__(self, call: Call, rule: Accumulate) -> None:
        super().__init__(_multiply, call, rule)


def _multiply(call: Call) -> Translation:
    """As numpy's matmul: a vector is a row on the left and a column on the right."""
    b_rank = len(next(each for each in call.inputs if each.role == "b").shape)
    a, b = coded(call, "a"), coded(call, "b", -1 if b_rank > 1 else None)
    is_row, is_column = len(a.shape) == 1, b_rank == 1
    inputs = [
        viewed(a, lambda x: x[None] if is_row else x),
        viewed(b, lambda x: x[:, None] if is_column else x),
    ]

    def reshape(shape: Shape) -> Shape:
        *batches, rows, columns = shape
        return *batches, *[rows] * (not is_row), *[columns] * (not is_column)

    operator = named(matmul.OPERATORS, "BatchMatMul")
    return Translation(operator, inputs, coded(call, "y"), reshape=reshape)


def _gemm(call: Call) -> Translation:
    attributes = call.attributes
    for operand in call.inputs:
        if operand.role in ("a", "b"):
            operand.require_rank(2, "a matrix")
    a = viewed(coded(call, "a"), lambda x: x.T if attributes.trans_a else x)
    b = coded(call, "b", 0 if attributes.trans_b else 1)
    if attributes.alpha <= 0:
        raise Unsupported(f"alpha is {attributes.alpha:g}; it must be positive")
    with np.errstate(over="ignore"):
        scaled = Quantization(np.float32(attributes.alpha) * a.scale, a.zero_point)
    by_row = Quantization(b.scales.reshape(-1), b.zero_points.reshape(-1), 0)
    weights = replace(viewed(b, lambda x: x if attributes.trans_b else x.T), quantization=by_row)
    inputs = [replace(a, quantization=scaled), weights]

    if bias := call.find("c"):
        if len(bias.shape) > 1 and bias.size > bias.shape[-1]:
            raise Unsupported(f"{bias.label} has shape {list(bias.shape)}; it must have one row")
        columns = weights.shape[0] if bias.size == 1 else bias.size
        inputs.append(viewed(bias, lambda x: np.broadcast_to(x.reshape(-1), columns)))
    wanted = call.input.dtype if call.find("y_scale") else np.dtype(np.float32)
    if call.output.dtype != wanted:
        raise call.output.invalid(
            f"is {call.output.dtype}; it must be {call.input.dtype} with y_scale, float32 without"
        )
    operator = named(convolution.OPERATORS, "FullyConnected")
    return Translation(operator, inputs, coded(call, "y"), {"keep_num_dims": True})


OPERATORS = (
    adapted(
        "QLinearMatMul",
        (*coded_slots("a"), *coded_slots("b"), *parameter_slots("y")),
        result_slot("y"),
        _multiply,
        Accumulate,
    ),
    replace(
        adapted(
            "MatMulInteger",
            (Slot("a", BYTES), Slot("b", BYTES), zero_point_slot("a"), zero_point_slot("b")),
            Slot("y", ("int32",)),
            _multiply,
            Accumulate,
        ),
        kernels={Accumulate: IntegerProduct, SaturatingPairs: partial(Adapter, _multiply)},
    ),
    adapted(
        "QGemm",
        (
            *coded_slots("a"),
            *coded_slots("b"),
            Slot("c", ("int32",), optional=True),
            Slot("y_scale", ("float32",), optional=True),
            zero_point_slot("y"),
        ),
        Slot("y", (*BYTES, "float32")),
        _gemm,
        Accumulate,
        QGemmAttributes,
    ),
)

_WEIGHTS = plain([[3], [-1], [2]], "int8")
_FACTORS = [*as_operands(MATRIX), *as_operands(_WEIGHTS)]

EXAMPLES = {
    "QLinearMatMul": Example([*_FACTORS, *parameters(1)], INT8),
    "MatMulInteger": Example(
        [Tensor(MATRIX.data), _WEIGHTS, plain(1, "int8")], TensorSpec("int32")
    ),
    "QGemm": Example([*_FACTORS, plain([3]), *parameters(1)], INT8),
}
