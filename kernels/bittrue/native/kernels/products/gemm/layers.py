"""What sets quantized, hybrid and float32 layers apart. They all run in the same loops."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from bittrue.arithmetic.products.float_sum import Order
from bittrue.arithmetic.rules import Formula
from bittrue.call import Call
from bittrue.native.builder import Buffer, Builder, Position, Variable, Vec, traced
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.common.row_quantizer import fit_row, quantize_vector
from bittrue.native.kernels.products.gemm.accumulator import Chunks, may_overflow
from bittrue.native.kernels.products.gemm.channels import Channels
from bittrue.native.kernels.products.gemm.epilogue import Ends, Epilogue, Sums, Traced
from bittrue.native.kernels.products.gemm.filters import Filters
from bittrue.native.kernels.products.gemm.sink import Sink, Tail
from bittrue.ops.products.float_sum import FloatWeightedSum
from bittrue.ops.products.weighted_sum import HybridWeightedSum, WeightedSum
from bittrue.tensor import Array, DType


@dataclass(frozen=True)
class Row:
    """Some of the input. `convert` makes the values that are multiplied from those stored."""

    stored: Buffer
    convert: Callable[[Vec], Vec] = lambda values: values

    def load(self, offset: Position, lanes: int) -> Vec:
        return self.convert(self.stored.load(offset, lanes))


class Layer(ABC):
    """`filters` have the shape of their operand."""

    filters: Filters
    # Of the values that are multiplied.
    value_type: DType
    # Only a float32 sum has one.
    order: Order | None = None
    # Whether each image, or each row, is quantized on its own.
    is_by_image = is_by_row = False

    def __init__(
        self, b: Builder, isa: Isa, call: Call, tail: Tail | None, input_position: int
    ) -> None:
        self.b, self.isa, self.call, self._position = b, isa, call, input_position
        self.sink = Sink(b, isa, call, tail)

    @cached_property
    def weights(self) -> Array:
        """All the filters at once, for the kinds of layer that have few."""
        return self.filters[:]

    @property
    def input(self) -> Buffer:
        return self.b.input(self._position)

    @property
    def zero(self) -> int | Vec:
        """The value that stands for 0."""
        return 0

    @property
    def stored_zero(self) -> int | Vec:
        return self.zero

    def begin(self, image: Position) -> Iterator[None]:
        """Comes before an image's rows are read. It is a loop of one pass if `zero` has changed."""
        return iter(())

    def row(self, stored: Buffer, number: Position, inside: str | None) -> Row:
        """`inside` is the condition that it is no row of padding, where it may be one."""
        return Row(stored)

    def chunks(self, filters: Filters) -> Chunks | None:
        return None

    def epilogue(self, filters: Filters, dot: Dot, channels: Channels, output: Buffer) -> Epilogue:
        """`filters` has one channel's weights in each row."""
        ends = self._ends(filters, dot, channels)
        return Epilogue(self.b, self.isa, channels, ends, self.sink, output)

    @abstractmethod
    def _ends(self, filters: Filters, dot: Dot, channels: Channels) -> Ends: ...


class QuantizedLayer(Layer):
    """`zero_point` is one that the input has beside the kernel's, known only at run time."""

    def __init__(
        self,
        b: Builder,
        isa: Isa,
        kernel: WeightedSum,
        call: Call,
        tail: Tail | None = None,
        zero_point: Vec | None = None,
    ) -> None:
        super().__init__(b, isa, call, tail, kernel.input_position)
        self.kernel, self._zero_point, self.value_type = kernel, zero_point, call.input.dtype
        self.filters = Filters(call.inputs[1].constant, kernel.weight_zero_point)

    @property
    def zero(self) -> int | Vec:
        own = self.kernel.input_zero_point
        return own if self._zero_point is None else self._zero_point + own

    def row(self, stored: Buffer, number: Position, inside: str | None) -> Row:
        if self.kernel.input_limits is None:
            return Row(stored)
        # No limit applies to the zero point in a row of padding.
        own, widest = (
            self.b.constant(np.array(each, stored.dtype))
            for each in (self.kernel.input_limits, self.call.input.type_range)
        )
        limits = self.b.choose(inside, own, widest) if inside else own
        return Row(stored, lambda values: traced(np.clip, values, limits.load(0), limits.load(1)))

    def chunks(self, filters: Filters) -> Chunks | None:
        if not may_overflow(self.kernel, filters):
            return None
        return Chunks.for_weights_up_to(max(map(abs, filters.range)))

    def _ends(self, filters: Filters, dot: Dot, channels: Channels) -> Ends:
        sums = Sums.of(filters, self.kernel, self.call, dot)
        start, rescale = sums.requantized(self.b, self.isa, self.kernel, channels, self.sink.dtype)
        if self._zero_point is None:
            return Ends(start, rescale)
        return Ends(start, rescale, (self._zero_point, filters.sums))


class HybridLayer(Layer):
    """Its input is quantized while it is staged."""

    value_type = np.dtype(np.int8)

    def __init__(
        self, b: Builder, isa: Isa, kernel: HybridWeightedSum, call: Call, tail: Tail | None
    ) -> None:
        super().__init__(b, isa, call, tail, 0)
        self._kernel, self.filters = kernel, Filters(call.inputs[1].constant)
        self.is_by_row = kernel.is_by_row(call)
        self.is_by_image, self._length = not self.is_by_row, kernel.row_length(call)
        self._image = Variable(b.full(-1, np.int32))
        # The gain, the scale and the zero point: of the image, or of each row.
        dtypes = np.float32, np.float32, np.int32
        self._of_image = [Variable(b.full(0, each)) for each in dtypes]
        rows = call.input.size // self._length if self.is_by_row else 0
        self._of_rows = [b.scratch(each, rows) for each in dtypes]

    @property
    def zero(self) -> Vec:
        return self._of_image[2].value

    @property
    def stored_zero(self) -> int:
        return 0

    def begin(self, image: Position) -> Iterator[None]:
        number = self.b.as_vector(image)
        for _ in self.b.when(number != self._image.value) if self.is_by_image else ():
            self._image.value = number
            values = self.input.window(image * self._length, self._length)
            for variable, value in zip(self._of_image, self._fit(values), strict=True):
                variable.value = value
            yield None

    def row(self, stored: Buffer, number: Position, inside: str | None) -> Row:
        if self.is_by_row:
            for buffer, value in zip(self._of_rows, self._fit(stored), strict=True):
                buffer.store(number, value)
        gain, _, zero_point = self._grid(number)
        quantize = partial(quantize_vector, self.b, self._kernel.steps.quantize, self._length)
        return Row(stored, lambda values: quantize(values, gain, zero_point))

    def _fit(self, values: Buffer) -> list[Vec]:
        return fit_row(self.b, self.isa, self._kernel.steps.quantize, values)

    def _grid(self, row: Position) -> list[Vec]:
        if self.is_by_row:
            return [each.load(row) for each in self._of_rows]
        return [each.value for each in self._of_image]

    def _ends(self, filters: Filters, dot: Dot, channels: Channels) -> Ends:
        sums, kernel = filters.sums.astype(np.int32), self._kernel
        constants = sums, kernel.weight_scales, *_bias(self.call)
        fma: Any = self.isa.fused_multiply_add
        formula = Formula(partial(kernel.finish, self.call, fma=fma), constants)
        rescale = Traced(self.b, formula, channels, self.sink.dtype, lambda n: self._grid(n)[1:])
        return Ends(sums * -dot.offset(self.value_type), rescale)


class FloatLayer(Layer):
    value_type = np.dtype(np.float32)
    order: Order

    def __init__(
        self, b: Builder, isa: Isa, kernel: FloatWeightedSum, call: Call, tail: Tail | None
    ) -> None:
        super().__init__(b, isa, call, tail, kernel.input_position)
        self._kernel, self.order = kernel, kernel.rule.order(call)
        self.filters = Filters(call.inputs[1].constant)

    def _ends(self, filters: Filters, dot: Dot, channels: Channels) -> Ends:
        bias, starts_at_bias = _bias(self.call), self.order.starts_at_bias
        formula = Formula(partial(self._kernel.finish, self.call), () if starts_at_bias else bias)
        rescale = Traced(self.b, formula, channels, self.sink.dtype)
        if starts_at_bias and bias:
            return Ends(bias[0], rescale)
        is_chained = self.order.has_chains(filters.shape[1])
        # Chains begin with 0. Adding the first one to -0 changes nothing.
        return Ends(np.full(1, -0.0 if is_chained else 0, np.float32), rescale, None, is_chained)


def _bias(call: Call) -> tuple[Array, ...]:
    return tuple(each.constant.reshape(-1) for each in call.inputs[2:])


def layer_of(b: Builder, isa: Isa, kernel: Any, call: Call, tail: Tail | None = None) -> Layer:
    if isinstance(kernel, FloatWeightedSum):
        return FloatLayer(b, isa, kernel, call, tail)
    if isinstance(kernel, HybridWeightedSum):
        return HybridLayer(b, isa, kernel, call, tail)
    return QuantizedLayer(b, isa, kernel, call, tail)
