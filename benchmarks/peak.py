"""The machine's limit, and how much of it a model asks for."""

import math

import numpy as np

import bittrue
from bittrue.call import Call, Operand
from bittrue.native.builder import Builder, Variable
from bittrue.native.isa import current_isa
from bittrue.native.program import lone_program
from bittrue.native.routine import Source
from bittrue.tensor import Array

_PASSES = 100_000
_PIXELS, _VECTORS = 4, 2


class Peak:
    """An engine that is a bare loop of the exact dot product, on operands that stay in cache."""

    def __init__(self) -> None:
        isa = current_isa()
        dot, lanes = isa.dot(np.ones(1, np.int8)), isa.lanes
        pixels = max(_PIXELS, isa.registers // 4)
        self._source = np.ones(16 * (pixels + _VECTORS) * lanes, np.int32)
        self._result = np.empty(pixels * _VECTORS * lanes, np.int32)
        source, result = (Operand("", x.dtype, x.shape) for x in (self._source, self._result))
        call = Call("", (source,), (result,), None)
        b = Builder(call)
        totals = [Variable(b.full(0, np.int32, lanes)) for _ in range(pixels * _VECTORS)]
        for _ in b.loop(_PASSES // 16):
            for step in b.unrolled(16, 4):
                start = step * ((pixels + _VECTORS) * lanes)
                loaded = [b.input().load(start + n * lanes, lanes) for n in range(_VECTORS)]
                for pixel in range(pixels):
                    values = b.input().load(start + (_VECTORS + pixel) * lanes, lanes)
                    for total, weights in zip(totals[pixel * _VECTORS :], loaded, strict=False):
                        total.value = dot.accumulate(total.value, values, weights)
        for number, total in enumerate(totals):
            b.output.store(number * lanes, total.value)
        self._program = lone_program(Source.of(b, call), isa)
        self.multiply_adds = _PASSES * len(totals) * lanes * dot.depth

    def __call__(self) -> list[Array]:
        self._program.run([self._source, self._result], 1)
        return [self._result]


def multiply_adds(model: bittrue.Model, inputs: dict[str, Array]) -> int:
    """The products in a model of integer layers, as their definitions count them. Else 0."""
    shapes = [inputs[spec.name].shape for spec in model.inputs]
    steps = model._executor.prepared.infer(shapes).steps.values()
    products = [(_products(step.call), step.call.input.dtype.kind) for step in steps]
    # Float32 layers have another peak.
    is_mixed = any(count and kind == "f" for count, kind in products)
    return 0 if is_mixed else sum(count for count, _ in products)


def _products(call: Call) -> int:
    match call.op:
        case "Conv2D" | "ConvInteger" | "FullyConnected":
            return call.output.size * math.prod(call.inputs[1].shape[1:])
        case "DepthwiseConv2D":
            return call.output.size * math.prod(call.inputs[1].shape[1:3])
        case "MatMulInteger" | "BatchMatMul":
            return call.output.size * call.input.shape[-1]
        case "UnidirectionalSequenceLSTM":
            matrices = sum(x.size for x in call.inputs if x.role.endswith("weights"))
            return math.prod(call.input.shape[:2]) * matrices
    return 0
