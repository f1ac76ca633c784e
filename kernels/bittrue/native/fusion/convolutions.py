"""Merges a convolution with the nodes before and after it."""

from collections import Counter
from dataclasses import replace
from typing import Any

from bittrue.arithmetic.quantize import decode
from bittrue.call import Call
from bittrue.native.builder import Builder
from bittrue.native.fusion.chains import converts_bytes, merged_chain
from bittrue.native.isa import Isa
from bittrue.native.kernels.products.bracketed import (
    Multiples,
    Settling,
    rounds_to_nearest,
    write_estimate,
)
from bittrue.native.kernels.products.depthwise import convolve_depthwise
from bittrue.native.kernels.products.gemm import layers as gemm
from bittrue.native.kernels.products.gemm.sink import Tail
from bittrue.native.unit import Unit
from bittrue.ops.elementwise.base import ElementwiseKernel
from bittrue.ops.movement.pad import Pad, margins, quantized_zero
from bittrue.ops.products.convolution import (
    Convolution,
    DepthwiseConvolution,
    HybridConvolution,
    HybridDepthwise,
)
from bittrue.ops.products.float_sum import FloatConvolution, FloatDepthwise
from bittrue.ops.products.weighted_sum import WeightedSum
from bittrue.ops.qlinear.convolution import IntegerConvolution
from bittrue.ops.window import convolution_window
from bittrue.sizes import estimate, is_fixed, maximum, provably, same_shape

# Smaller tensors stay in the second-level cache anyway, and layers apart can share their code.
_MIN_LINE_BUFFER_BYTES = 384 * 1024
_MAX_LINE_BUFFER_WEIGHTS = 16 * 1024

# A hybrid layer is in neither: it needs its whole input, as it stands, to find the range.
_CONVOLUTIONS = Convolution | FloatConvolution
_DEPTHWISE = DepthwiseConvolution | FloatDepthwise
_TAKE_A_TAIL = _CONVOLUTIONS | _DEPTHWISE | HybridConvolution | HybridDepthwise | IntegerConvolution


def padded(unit: Unit, makers: dict[int, Unit], reads: Counter[int]) -> Unit | None:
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


def with_tail(unit: Unit, makers: dict[int, Unit], reads: Counter[int]) -> Unit | None:
    """Elementwise nodes take a convolution's results while those are in registers."""
    members = unit.members or (unit,)
    if not all(
        isinstance(x.reference, ElementwiseKernel) and not x.reference.check for x in members
    ):
        return None
    chain = merged_chain(members)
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


def with_producer(unit: Unit, makers: dict[int, Unit], reads: Counter[int]) -> Unit | None:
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


def bracketed(unit: Unit, makers: dict[int, Unit], reads: Counter[int]) -> list[Unit]:
    """A float32 convolution of dequantized bytes, and its Quantize, become two other units."""
    if not converts_bytes(unit, "Quantize"):
        return []
    members, maker = [unit], makers.get(unit.inputs[0])
    while maker and maker.is_copy:
        members.insert(0, maker)
        maker = makers.get(maker.inputs[0])
    if maker is None or not isinstance(maker.reference, FloatConvolution):
        return []
    call, source = maker.call, makers.get(maker.inputs[0])
    while source and (source.is_copy or source.call.op == "Transpose"):
        source = makers.get(source.inputs[0])
    if source is None or not converts_bytes(source, "Dequantize") or call.activation != "NONE":
        return []
    # Another runtime's Dequantize may give values that are no multiples of its scale.
    if source.reference.formula.function is not decode:
        return []
    if any(reads[each.inputs[0]] > 1 for each in members):
        return []
    if (
        any(x.data is None for x in call.inputs[1:])
        or call.inputs[1].shape[3] != call.input.shape[3]
    ):
        return []
    quantize, grid = unit.reference.formula, unit.call.output
    order = maker.reference.rule.order(call)
    if order.starts_at_bias or not (order.is_fused and rounds_to_nearest(quantize, grid)):
        return []
    if (multiples := Multiples.of(source.call.input, call)) is None:
        return []

    def settle(b: Builder, isa: Isa, *_: object) -> None:
        layer = gemm.FloatLayer(b, isa, maker.reference, call, None)
        Settling(layer, maker.reference, quantize, grid).write(b.input(len(call.inputs)))

    # Both stand for all these nodes, so that nothing else ever sees the estimate.
    both = replace(maker, nodes=maker.nodes + tuple(each.nodes[0] for each in members))
    return [
        replace(
            both,
            reference=multiples,
            write=write_estimate,
            members=(maker,),
            relies_on=source.nodes,
        ),
        replace(
            both,
            inputs=maker.inputs + maker.outputs,
            outputs=unit.outputs,
            call=replace(call, inputs=call.inputs + unit.call.inputs, outputs=unit.call.outputs),
            reference=None,
            write=settle,
            members=(maker, *members),
        ),
    ]
