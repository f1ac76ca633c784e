"""Conv2D and FullyConnected, by whichever method the cost model prefers."""

from typing import Any

from bittrue.call import Call
from bittrue.native.builder import Builder
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.products.gemm.layers import Layer, layer_of
from bittrue.native.kernels.products.gemm.loops import DirectConvolution, choose_dot
from bittrue.native.kernels.products.gemm.pack_input import Geometry
from bittrue.native.kernels.products.gemm.sink import Tail
from bittrue.native.kernels.products.packed_hybrid import has_four_bits, write_four_bit_layer
from bittrue.native.kernels.products.packed_matmul import write_weight_only
from bittrue.native.kernels.products.winograd import WinogradConvolution
from bittrue.native.kernels.products.winograd_schemes import cheapest_schemes
from bittrue.ops.products.convolution import (
    Convolution,
    FullyConnected,
    HybridConvolution,
    HybridFullyConnected,
)
from bittrue.ops.products.float_sum import FloatConvolution, FloatFullyConnected
from bittrue.ops.window import convolution_window


def write_convolution(
    b: Builder, isa: Isa, kernel: Any, call: Call, tail: Tail | None = None
) -> None:
    convolve(layer_of(b, isa, kernel, call, tail))


def write_dense(b: Builder, isa: Isa, kernel: Any, call: Call) -> None:
    """Weights that have few bits keep them."""
    if isinstance(kernel, HybridFullyConnected) and has_four_bits(call.inputs[1].constant):
        write_four_bit_layer(b, isa, kernel, call)
    elif not (isinstance(kernel, FloatFullyConnected) and write_weight_only(b, isa, kernel, call)):
        write_convolution(b, isa, kernel, call)


def convolve(layer: Layer) -> None:
    geometry, weights = _geometry(layer), layer.filters
    schemes = None
    if layer.order is None and geometry.window.useful_taps > 1:
        schemes = cheapest_schemes(layer, geometry, choose_dot(layer, geometry, weights)[0])
    if schemes:
        WinogradConvolution(layer, geometry, schemes).compute_all()
    else:
        DirectConvolution(layer, geometry, weights, layer.b.output).compute_all()


def _geometry(layer: Layer) -> Geometry:
    call, depth, groups = layer.call, layer.filters.shape[-1], 1
    if call.op == "Conv2D":
        images, height, width, channels = call.input.shape
        depth, groups, window = channels, channels // depth, convolution_window(call)
        if not window.is_pointwise:
            return Geometry(images, window, depth, groups).upright().thinned()
        if layer.is_by_image:
            return Geometry.column(images, height * width, depth, groups)
    return Geometry.column(1, call.input.size // depth, depth, groups)


LOWERINGS = (
    *(Lowering(x, write_convolution) for x in (Convolution, FloatConvolution, HybridConvolution)),
    *(
        Lowering(x, write_dense)
        for x in (FullyConnected, FloatFullyConnected, HybridFullyConnected)
    ),
)
