"""Mean."""

import numpy as np

from bittrue.call import Call
from bittrue.native.builder import Builder, Variable, traced
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.strided import advanced, dimensions, nest, strides_of
from bittrue.ops.reduction import Mean, reduced_axes


def write_mean(b: Builder, isa: Isa, kernel: Mean, call: Call) -> None:
    source, shape, axes = b.input(), call.input.shape, reduced_axes(call)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    summed = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    *outer, inner = dimensions(kept, strides_of(shape), strides_of(kept))
    terms, to_code = dimensions(summed, strides_of(shape)), kernel.to_code(call)
    offset_total = np.int64(-kernel.zero_point * (call.input.size // call.output.size))

    for offsets in nest(b, outer, [0, 0]):
        for index, lanes in b.vectors(inner.size, 2 * isa.lanes if inner.strides == (1, 1) else 1):
            read, written = advanced(offsets, inner, index)
            total = Variable(b.full(offset_total, np.int32, lanes))
            for (term,) in nest(b, terms, [read]):
                total.value = total.value + source.load(term, lanes)
            b.output.store(written, traced(to_code, total.value).astype(b.output.dtype))


LOWERINGS = (Lowering(Mean, write_mean),)
