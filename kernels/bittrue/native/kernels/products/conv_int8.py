"""MNN's ConvInt8, which is a Conv2D up to its requantization."""

from dataclasses import replace

from bittrue.call import Call
from bittrue.native.builder import Builder
from bittrue.native.isa import Isa
from bittrue.native.kernel import Lowering
from bittrue.native.kernels.products.convolution import write_convolution
from bittrue.native.kernels.products.gemm.sink import Tail
from bittrue.ops.products.conv_int8 import ConvInt8


def _write(b: Builder, isa: Isa, kernel: ConvInt8, call: Call, tail: Tail | None = None) -> None:
    write_convolution(b, isa, kernel, replace(call, op="Conv2D"), tail)


LOWERINGS = (Lowering(ConvInt8, _write),)
