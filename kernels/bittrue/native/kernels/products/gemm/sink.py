"""Where the results of a weighted sum go, through any elementwise nodes that are fused with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Buffer, Builder, Position, Vec
from bittrue.native.isa import Isa
from bittrue.native.kernels.elementwise.loop import Link, chain_form
from bittrue.sizes import provably
from bittrue.tensor import Shape

# The tail is written out for each pixel of a tile. Beyond this it is better as a loop of its own.
_MAX_INSTRUCTIONS = 48


@dataclass(frozen=True)
class Tail:
    """`positions` are those of the chain's inputs among the kernel's. None is the weighted sum."""

    links: Sequence[Link]
    call: Call
    positions: Sequence[int | None]


class Sink:
    """It takes values of the type of the call's output, and stores them in `buffer`."""

    def __init__(self, b: Builder, isa: Isa, call: Call, tail: Tail | None) -> None:
        self.dtype, self._shape, self._form = call.output.dtype, call.output.shape, None
        self.stored_type = tail.call.output.dtype if tail else self.dtype
        if tail is None:
            return
        sources = [None if each is None else b.input(each) for each in tail.positions]
        self._form, self._operands = chain_form(b, isa, tail.links, tail.call, sources)
        before = b.code.cost
        self._apply(b.full(0, self.dtype, min(isa.lanes, self._shape[-1])), 0, 0)
        if not self._form.is_vector or b.code.cost - before > _MAX_INSTRUCTIONS:
            raise Unsupported("the nodes after the weighted sum are too long to fuse with it")

    def store(self, buffer: Buffer, offset: Position, channel: Position, values: Vec) -> None:
        """Bytes may be of several pixels."""
        buffer.store(offset, self._apply(values, offset, channel))

    def _apply(self, values: Vec, offset: Position, channel: Position) -> Vec:
        if self._form is None:
            return values

        def load(source: Buffer, shape: Shape) -> Vec:
            if provably(source.size == 1):
                return source.load(0)
            if provably(source.size == math.prod(self._shape)):
                return source.load(offset, values.lanes)
            is_by_channel = provably(source.size == shape[-1])
            if not is_by_channel or self.dtype.itemsize == 1:
                raise Unsupported("an operand after the weighted sum broadcasts another way")
            return source.load(channel, values.lanes)

        loaded = [load(source, shape) if source else values for source, shape in self._operands]
        return self._form.function(*loaded).astype(self.stored_type).repeated(values.lanes)
