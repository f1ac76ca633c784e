"""Attention: MatMul, elementwise nodes, Softmax and MatMul, a block of rows at a time.

Each node's own kernel runs on the block, so the bits are the same. The scores stay in cache, and
their memory grows with the length, not with its square.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bittrue.call import Call, Operand
from bittrue.native.builder import Buffer, Builder, Inlined, Position, least
from bittrue.native.isa import Isa
from bittrue.native.kernels.common.strided import even_share, is_one, matrix_number
from bittrue.sizes import ceil_div, maximum

# Two blocks of scores fit the first-level cache, unless that leaves too few rows to fill tiles.
_BLOCK_ELEMENTS, _MIN_ROWS = 2**12, 24


@dataclass(frozen=True)
class Layer:
    """`operands` are positions among the fused inputs. None is the result of the layer before."""

    write: Callable[[Builder, Isa, Any, Call], None]
    reference: Any
    call: Call
    operands: Sequence[int | None]


def write_attention(b: Builder, isa: Isa, layers: Sequence[Layer], _call: Call) -> None:
    *batch, rows, length = layers[0].call.output.shape
    height = even_share(rows, maximum(_BLOCK_ELEMENTS // length, _MIN_ROWS))
    blocks = ceil_div(rows, height)
    scores = [b.scratch(np.float32, height * length) for _ in range(2)]

    def block(
        whole: Buffer, operand: Operand, matrix: Position, top: Position | None
    ) -> tuple[Buffer, Operand]:
        """The rows from `top` on of an operand that broadcasts, or with None all of them."""
        shape = (1,) * (len(batch) + 2 - len(operand.shape)) + operand.shape
        own_rows, width = shape[-2:]
        start = matrix_number(matrix, tuple(batch), shape) * (own_rows * width)
        if top is not None and not is_one(own_rows):
            start, own_rows = start + top * width, height
        # The leading 1 keeps a right operand from being taken for weights.
        return whole.window(start, own_rows * width), replace(operand, shape=(1, own_rows, width))

    for part in b.parts(math.prod(batch) * blocks):
        matrix, number = divmod(part, blocks)
        top = least(number * height, rows - height)
        for depth, layer in enumerate(layers):
            call, inputs = layer.call, []
            for position, (source, operand) in enumerate(
                zip(layer.operands, call.inputs, strict=True)
            ):
                if source is None:
                    inputs.append(
                        (scores[1 - depth % 2], replace(operand, shape=(1, height, length)))
                    )
                else:
                    is_right = call.op == "MatMul" and position == 1
                    inputs.append(
                        block(b.input(source), operand, matrix, None if is_right else top)
                    )
            output, result = scores[depth % 2], replace(call.output, shape=(1, height, length))
            if layer is layers[-1]:
                output, result = block(b.output, call.output, matrix, top)
            buffers, operands = zip(*inputs, strict=True)
            inner = replace(call, inputs=operands, outputs=(result,))
            layer.write(Inlined(b, buffers, output), isa, layer.reference, inner)
