"""Merges the nodes of attention."""

from collections import Counter
from dataclasses import replace

import numpy as np

from bittrue.call import Operand
from bittrue.native.fusion.chains import merged_chain
from bittrue.native.kernels.products.attention import Layer, write_attention
from bittrue.native.unit import Unit
from bittrue.ops.elementwise.base import ElementwiseKernel
from bittrue.ops.products.matmul_f32 import MatMul
from bittrue.ops.reduction.softmax import Float32Softmax
from bittrue.sizes import same_shape

_LONGEST_CHAIN_OF_SCORES = 4


def attention(last: Unit, makers: dict[int, Unit], reads: Counter[int]) -> Unit | None:
    """The scores between two float32 products shrink to a block of rows."""
    shape = last.call.input.shape

    def maker_of(tensor: int) -> Unit | None:
        maker = makers.get(tensor) if reads[tensor] == 1 else None
        is_scores = maker and maker.call.output.dtype == np.float32
        return maker if maker and is_scores and same_shape(maker.call.output.shape, shape) else None

    def back_to_a_product(unit: Unit | None, room: int) -> list[Unit]:
        if unit is None or isinstance(unit.reference, MatMul):
            return [unit] if unit else []
        earlier = (back_to_a_product(maker_of(x), room - 1) for x in unit.inputs)
        found = next(filter(None, earlier), []) if room and _is_uniform(unit) else []
        return found and [*found, unit]

    softmax = maker_of(last.inputs[0]) if isinstance(last.reference, MatMul) else None
    if softmax is None or not isinstance(softmax.reference, Float32Softmax) or len(shape) < 3:
        return None
    before = back_to_a_product(maker_of(softmax.inputs[0]), _LONGEST_CHAIN_OF_SCORES)
    members = [*before, softmax, last]
    matrices = (*before[0].call.inputs, last.call.inputs[1]) if before else ()
    if not before or any(len(each.shape) < 3 for each in matrices):
        return None
    if not same_shape(last.call.output.shape[:-1], shape[:-1]):
        return None
    made, layers = {unit.outputs[0] for unit in members}, []
    outside: list[tuple[int, Operand]] = []
    for member in members:
        unit = merged_chain([member]) if isinstance(member.reference, ElementwiseKernel) else member
        operands: list[int | None] = []
        for tensor, operand in zip(unit.inputs, unit.call.inputs, strict=True):
            operands.append(None if tensor in made else len(outside))
            outside += [] if tensor in made else [(tensor, operand)]
        layers.append(Layer(unit.write, unit.reference, unit.call, operands))
    return replace(
        last,
        nodes=tuple(sorted(node for unit in members for node in unit.nodes)),
        inputs=tuple(tensor for tensor, _ in outside),
        call=replace(last.call, inputs=tuple(operand for _, operand in outside)),
        reference=layers,
        write=write_attention,
        members=tuple(members),
    )


def _is_uniform(unit: Unit) -> bool:
    """Whether it is elementwise, with no constants that differ by channel."""
    kernels = [each.reference for each in unit.members or [unit]]
    return all(
        isinstance(kernel, ElementwiseKernel) and all(x.size == 1 for x in kernel.formula.constants)
        for kernel in kernels
    )
