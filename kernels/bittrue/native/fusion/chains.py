"""Merges elementwise nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bittrue.call import Operand
from bittrue.native.kernels.elementwise.loop import Link, write_chain
from bittrue.native.unit import Unit
from bittrue.ops.elementwise.base import ElementwiseKernel
from bittrue.sizes import same_shape

_LONGEST_CHAIN = 16


def chained(last: Unit, makers: dict[int, Unit], reads: Counter[int]) -> Unit | None:
    """Elementwise nodes of one shape keep their values of 32 bits or more in registers.

    Tensors of bytes stay: they are small, and their operators may be tables. Each chain that
    reads dequantized bytes dequantizes them itself, so that it too may become a table.
    """
    if not isinstance(last.reference, ElementwiseKernel):
        return None
    chain, inside = [last], Counter(last.inputs)

    def may_join(tensor: int) -> bool:
        maker = makers.get(tensor)
        return (
            maker is not None
            and maker not in chain
            and (inside[tensor] == reads[tensor] or converts_bytes(maker, "Dequantize"))
            and isinstance(maker.reference, ElementwiseKernel)
            and same_shape(maker.call.output.shape, last.call.output.shape)
            and maker.call.output.dtype.itemsize >= np.dtype(np.float32).itemsize
        )

    while len(chain) < _LONGEST_CHAIN and (joining := list(filter(may_join, inside))):
        chain.append(makers[joining[0]])
        inside.update(chain[-1].inputs)
    return merged_chain(sorted(chain, key=lambda unit: unit.nodes)) if chain[1:] else None


def converts_bytes(unit: Unit, op: str) -> bool:
    """From or to float32, with one scale."""
    if unit.call.op != op or type(unit.reference) is not ElementwiseKernel:
        return False
    narrow, wide = sorted((unit.call.input, unit.call.output), key=lambda x: x.dtype.itemsize)
    return narrow.dtype.itemsize == 1 and wide.dtype == np.float32 and narrow.scales.size == 1


def merged_chain(chain: Sequence[Unit]) -> Unit:
    made = [unit.outputs[0] for unit in chain]
    # A tensor may be read in two shapes. Symbolic ones are told apart by their text.
    outside: dict[tuple[int, str], Operand] = {}
    uses = []
    for unit in chain:
        shapes = unit.reference.input_shapes(unit.call)
        uses.append(list(zip(unit.inputs, shapes, strict=True)))
        for (tensor, shape), operand in zip(uses[-1], unit.call.inputs, strict=True):
            if tensor not in made:
                outside.setdefault((tensor, str(shape)), replace(operand, shape=shape))

    def value(tensor: int, shape: tuple[int, ...]) -> int:
        if tensor in made:
            return len(outside) + made.index(tensor)
        return list(outside).index((tensor, str(shape)))

    links = [
        Link(unit.reference, unit.call, [value(*each) for each in used])
        for unit, used in zip(chain, uses, strict=True)
    ]
    return replace(
        chain[-1],
        nodes=tuple(node for unit in chain for node in unit.nodes),
        inputs=tuple(tensor for tensor, _ in outside),
        call=replace(chain[-1].call, inputs=tuple(outside.values())),
        reference=links,
        write=write_chain,
        members=tuple(chain),
    )
