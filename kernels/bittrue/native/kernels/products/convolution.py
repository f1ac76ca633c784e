"""Conv2D and FullyConnected, by whichever method the cost model prefers."""

import numpy as np

from bittrue.call import Call
from bittrue.native.builder import Builder
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.products.gemm.epilogue import centered_weights
from bittrue.native.kernels.products.gemm.loops import DirectConvolution, choose_dot
from bittrue.native.kernels.products.gemm.pack_input import Geometry
from bittrue.native.kernels.products.winograd import WinogradConvolution, winograd_cost
from bittrue.ops.products.convolution import Convolution, FullyConnected
from bittrue.ops.products.weighted_sum import WeightedSum
from bittrue.ops.window import convolution_window


def write_convolution(b: Builder, isa: Isa, kernel: WeightedSum, call: Call) -> None:
    weights, geometry = centered_weights(kernel, call), _geometry(call)
    cost = (
        winograd_cost(isa, call, geometry, weights) if kernel.accumulator_type == np.int32 else None
    )
    if cost is not None and cost < choose_dot(isa, call, geometry, weights)[0]:
        WinogradConvolution(b, isa, kernel, call, geometry, weights).compute_all()
    else:
        DirectConvolution(b, isa, kernel, call, geometry, weights, b.output).compute_all()


def _geometry(call: Call) -> Geometry:
    depth, groups = call.inputs[1].shape[-1], 1
    if call.op == "Conv2D":
        depth, groups = call.input.shape[3], call.input.shape[3] // depth
        window = convolution_window(call)
        if not window.is_pointwise:
            return Geometry(call.input.shape[0], window, depth, groups)
    return Geometry.column(1, call.input.size // depth, depth, groups)


LOWERINGS = (Lowering(Convolution, write_convolution), Lowering(FullyConnected, write_convolution))
