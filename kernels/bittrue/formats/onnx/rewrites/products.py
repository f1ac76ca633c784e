"""Rewrites of float32 matrix products."""

import numpy as np

from bittrue.formats.onnx.rewrites.patterns import find
from bittrue.formats.onnx.rewrites.wiring import Probe, Wiring
from bittrue.formats.onnx.source import MadeUp, Name, SourceNode
from bittrue.sizes import is_fixed, same_shape


def matmul_add(probe: Probe, wiring: Wiring, node: SourceNode) -> list[SourceNode] | None:
    """MatMul and Add become a Gemm, between two Reshapes if the rows have several fixed axes."""
    for match in find(wiring, node, ("Add", ("MatMul", "a", "b"), "c")):
        weights, data = wiring.shape_of_constant(match["b"]), wiring.constants.get(match["b"])
        if weights is None or len(weights) != 2 or (data is not None and data.dtype != np.float32):
            continue
        rows, bias, (depth, columns) = probe(match["a"]), probe(match["c"]), weights
        if not rows or not bias:
            continue
        gemm = node.turned_into("Gemm", [match["a"], match["b"], match["c"]])
        if len(rows) == 2:
            fitting = (columns,), (1, columns), (rows[0], 1), (rows[0], columns)
            return [gemm] if any(same_shape(bias, each) for each in fitting) else None
        if not same_shape(bias, (columns,)) or not is_fixed(*rows):
            continue
        matrix, product, before, after = (
            MadeUp(node.outputs[0], each) for each in ("rows", "gemm", "rows_shape", "shape")
        )
        wiring.constants[before] = np.array([-1, depth])
        wiring.constants[after] = np.array([*rows[:-1], columns])
        flatten = node.turned_into("Reshape", [match["a"], before])
        flatten.outputs, gemm.inputs[0], gemm.outputs = [matrix], matrix, [product]
        return [flatten, gemm, node.turned_into("Reshape", [product, after])]
    return None


def _scaling(wiring: Wiring, node: SourceNode | None) -> tuple[Name, np.float32] | None:
    """The operand and the factor, if the node multiplies or divides by one number."""
    if not node or node.op not in ("Mul", "Div") or len(node.inputs) != 2:
        return None
    for position in (0, 1) if node.op == "Mul" else (1,):
        name = node.inputs[position]
        if (number := wiring.number(name)) and wiring.constants[name].ndim <= 1:
            factor = np.float32(number)
            return node.inputs[1 - position], factor if node.op == "Mul" else 1 / factor
    return None


def scaled_matmul(wiring: Wiring, node: SourceNode) -> SourceNode | None:
    """Numbers that scale a MatMul's operands or its result become one factor on its sums."""
    product, factors = node, []
    if (after := _scaling(wiring, node)) and wiring.uses(after[0]) == 1:
        product, factors = wiring.writer(after[0], "MatMul") or node, [after[1]]
    if product.op != "MatMul":
        return None
    before = [_scaling(wiring, wiring.writers.get(name)) for name in product.inputs]
    if not (factors := [*(each[1] for each in before if each), *factors]):
        return None
    inputs = [each[0] if each else x for each, x in zip(before, product.inputs, strict=True)]
    return node.turned_into("com.microsoft.FusedMatMul", inputs, alpha=float(np.prod(factors)))
