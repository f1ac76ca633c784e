"""Merges neighbouring nodes into one kernel, where the tensor between them need not exist."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bittrue.backend import Step
from bittrue.call import Call, Operand
from bittrue.native.builder import Builder
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.elementwise.loop import Link, write_chain
from bittrue.native.kernels.products.attention import Layer, write_attention
from bittrue.native.kernels.products.depthwise import convolve_depthwise
from bittrue.native.kernels.products.gemm import layers as gemm
from bittrue.native.kernels.products.gemm.sink import Tail
from bittrue.ops.elementwise.base import ElementwiseKernel
from bittrue.ops.movement.pad import Pad, margins, quantized_zero
from bittrue.ops.movement.reshape import Reshape
from bittrue.ops.products.convolution import (
    Convolution,
    DepthwiseConvolution,
    HybridConvolution,
    HybridDepthwise,
)
from bittrue.ops.products.float_sum import FloatConvolution, FloatDepthwise
from bittrue.ops.products.matmul_f32 import MatMul
from bittrue.ops.products.weighted_sum import WeightedSum
from bittrue.ops.qlinear.convolution import IntegerConvolution
from bittrue.ops.reduction.softmax import Float32Softmax
from bittrue.ops.window import convolution_window
from bittrue.sizes import estimate, is_fixed, maximum, provably, same_shape

_LONGEST_CHAIN = 16
_LONGEST_CHAIN_OF_SCORES = 4
# Smaller tensors stay in the second-level cache anyway, and layers apart can share their code.
_MIN_LINE_BUFFER_BYTES = 384 * 1024
_MAX_LINE_BUFFER_WEIGHTS = 16 * 1024

# A hybrid layer is in neither: it needs its whole input, as it stands, to find the range.
_CONVOLUTIONS = Convolution | FloatConvolution
_DEPTHWISE = DepthwiseConvolution | FloatDepthwise
_TAKE_A_TAIL = _CONVOLUTIONS | _DEPTHWISE | HybridConvolution | HybridDepthwise | IntegerConvolution


@dataclass(frozen=True, eq=False)
class Unit:
    """What one kernel is generated for. `inputs` and `outputs` are the tensors of its call."""

    nodes: tuple[int, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    call: Call
    profile: str
    isa: Isa
    reference: Any
    write: Callable[..., None]
    label: str
    # What it was fused from, to fall back on.
    members: tuple["Unit", ...] = ()
    # Elementwise nodes that a convolution's results go through. It is then the first member.
    tail: Tail | None = None

    @classmethod
    def of(cls, step: Step, isa: Isa, lowering: Lowering) -> "Unit":
        how = step.key.profile, isa, step.kernel, lowering.write
        return cls((step.node,), step.inputs, step.outputs, step.call, *how, step.label)

    @property
    def is_copy(self) -> bool:
        return type(self.reference) is Reshape and not provably(self.call.output.size == 0)


def fuse(units: Sequence[Unit], needed: Set[int]) -> list[Unit]:
    """A merged unit takes the place of its last node."""
    for merge in (_padded, _chained, _with_tail, _with_producer, _attention):
        makers = {tensor: unit for unit in units for tensor in unit.outputs}
        reads = Counter(tensor for unit in units for tensor in unit.inputs)
        reads.update(needed)
        kept: list[Unit] = []
        taken: set[Unit] = set()
        for unit in reversed(units):
            if unit not in taken:
                merged = merge(unit, makers, reads)
                taken.update(merged.members if merged else ())
                kept.append(merged or unit)
        units = kept[::-1]
    return list(units)


def _padded(unit: Unit, makers: dict[int, Unit], reads: Counter[int]) -> Unit | None:
    """A Pad with the zero point becomes padding of the convolution that reads it."""
    kernel, call = unit.reference, unit.call
    if not isinstance(kernel, _CONVOLUTIONS | _DEPTHWISE) or reads[unit.inputs[0]] > 1:
        return None
    pad = makers.get(unit.inputs[0])
    if pad is None or not isinstance(pad.reference, Pad) or provably(pad.call.input.size == 0):
        return None
    value = pad.call.find("value")
    code = value.data if value else quantized_zero(pad.call.output)
    batch, *sides, depth = margins(pad.call)
    zero, limits = (
        (kernel.input_zero_point, kernel.input_limits)
        if isinstance(kernel, WeightedSum)
        else (0, None)
    )
    if code is None or code != zero or limits or not all(provably(x == 0) for x in batch + depth):
        return None
    window = convolution_window(call)
    padding = [
        (
            before + axis.before,
            after + maximum(axis.span(axis.outputs) - axis.before - axis.size, 0),
        )
        for (before, after), axis in zip(sides, (window.rows, window.columns), strict=True)
    ]
    call = replace(
        call,
        inputs=(replace(call.input, shape=pad.call.input.shape), *call.inputs[1:]),
        attributes=call.attributes.model_copy(update={"padding": tuple(padding)}),
    )
    inputs = pad.inputs[0], *unit.inputs[1:]
    return replace(
        unit, nodes=pad.nodes + unit.nodes, inputs=inputs, call=call, members=(pad, unit)
    )


def _chained(last: Unit, makers: dict[int, Unit], reads: Counter[int]) -> Unit | None:
    """Elementwise nodes of one shape keep their values of 32 bits or more in registers.

    Tensors of bytes stay: they are small, and their operators may be tables.
    """
    if not isinstance(last.reference, ElementwiseKernel):
        return None
    chain, inside = [last], Counter(last.inputs)

    def may_join(tensor: int) -> bool:
        maker = makers.get(tensor)
        return (
            maker is not None
            and maker not in chain
            and inside[tensor] == reads[tensor]
            and isinstance(maker.reference, ElementwiseKernel)
            and same_shape(maker.call.output.shape, last.call.output.shape)
            and maker.call.output.dtype.itemsize >= np.dtype(np.float32).itemsize
        )

    while len(chain) < _LONGEST_CHAIN and (joining := list(filter(may_join, inside))):
        chain.append(makers[joining[0]])
        inside.update(chain[-1].inputs)
    return _merged_chain(sorted(chain, key=lambda unit: unit.nodes)) if chain[1:] else None


def _merged_chain(chain: Sequence[Unit]) -> Unit:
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


def _with_tail(unit: Unit, makers: dict[int, Unit], reads: Counter[int]) -> Unit | None:
    """Elementwise nodes take a convolution's results while those are in registers."""
    members = unit.members or (unit,)
    if not all(
        isinstance(x.reference, ElementwiseKernel) and not x.reference.check for x in members
    ):
        return None
    chain = _merged_chain(members)
    candidates = [
        maker
        for tensor in chain.inputs
        if (maker := makers.get(tensor))
        and isinstance(maker.reference, _TAKE_A_TAIL)
        and reads[tensor] == unit.inputs.count(tensor)
        and chain.inputs.count(tensor) == 1
        and same_shape(maker.call.output.shape, unit.call.output.shape)
    ]
    if not candidates:
        return None
    maker = max(candidates, key=lambda each: each.nodes)
    inputs, operands, positions = list(maker.inputs), list(maker.call.inputs), list[int | None]()
    for tensor, operand in zip(chain.inputs, chain.call.inputs, strict=True):
        positions.append(None if tensor in maker.outputs else len(inputs))
        if tensor not in maker.outputs:
            inputs.append(tensor)
            operands.append(operand)
    tail = Tail(chain.reference, chain.call, positions)

    def write(b: Builder, isa: Isa, kernel: Any, _call: Call) -> None:
        maker.write(b, isa, kernel, maker.call, tail)

    return replace(
        maker,
        nodes=tuple(sorted(maker.nodes + unit.nodes)),
        inputs=tuple(inputs),
        outputs=unit.outputs,
        call=replace(maker.call, inputs=tuple(operands), outputs=unit.call.outputs),
        write=write,
        members=(maker, unit),
        tail=tail,
    )


def _with_producer(unit: Unit, makers: dict[int, Unit], reads: Counter[int]) -> Unit | None:
    """A large tensor between a convolution and a depthwise one shrinks to a line buffer of rows."""
    if not isinstance(unit.reference, _DEPTHWISE) or reads[unit.inputs[0]] > 1:
        return None
    maker, between = makers.get(unit.inputs[0]), unit.call.input
    if maker is None or not isinstance(maker.reference, _CONVOLUTIONS):
        return None
    window, own = convolution_window(maker.call), convolution_window(unit.call).rows
    # Row by row, a convolution loses Winograd's method, and reads its weights for each row.
    is_cheap = maker.call.inputs[1].size <= _MAX_LINE_BUFFER_WEIGHTS
    if not is_cheap or not (window.is_pointwise or window.rows.stride > 1):
        return None
    if estimate(between.nbytes) < _MIN_LINE_BUFFER_BYTES or 4 * own.span(2) > estimate(
        between.shape[1]
    ):
        return None
    # The line buffer numbers its pixels anew, so an operand of the whole size would not line up.
    if any(x.size > between.shape[3] for x in maker.call.inputs[2:] if is_fixed(x.size)):
        return None
    if not is_fixed(*(x.size for x in maker.call.inputs[1:])):
        return None

    def layer(b: Builder, isa: Isa, of: Unit, shift: int) -> gemm.Layer:
        if of.tail is None:
            return gemm.layer_of(b, isa, of.reference, of.call)
        positions = [None if x is None else x + shift for x in of.tail.positions]
        tail = replace(of.tail, positions=positions)
        return gemm.layer_of(b, isa, of.reference, of.members[0].call, tail)

    def write(b: Builder, isa: Isa, _kernel: Any, _call: Call) -> None:
        depthwise = layer(b, isa, unit, len(maker.inputs) - 1)
        convolve_depthwise(depthwise, depthwise.weights[0], layer(b, isa, maker, 0))

    return replace(
        unit,
        nodes=tuple(sorted(maker.nodes + unit.nodes)),
        inputs=maker.inputs + unit.inputs[1:],
        call=replace(unit.call, inputs=maker.call.inputs + unit.call.inputs[1:]),
        write=write,
        members=(maker, unit),
    )


def _attention(last: Unit, makers: dict[int, Unit], reads: Counter[int]) -> Unit | None:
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
        unit = (
            _merged_chain([member]) if isinstance(member.reference, ElementwiseKernel) else member
        )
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
