"""Range of integers, which gives a sequence its positions."""

import numpy as np

from bittrue.call import Call
from bittrue.errors import Unsupported
from bittrue.native.builder import Builder
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.ops.movement.fill import Range


def write_range(b: Builder, _isa: Isa, _kernel: Range, call: Call) -> None:
    if call.output.dtype == np.float32:
        raise Unsupported("there is no native kernel for float32")
    start, delta = b.input(0).load(0), b.input(2).load(0)
    for position in b.loop(call.output.size):
        b.output.store(position, start + b.as_vector(position).astype(delta.dtype) * delta)


LOWERINGS = (Lowering(Range, write_range),)
