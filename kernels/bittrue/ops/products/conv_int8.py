"""MNN's ConvInt8 and DepthwiseConvInt8: convolutions with a clamp and a float32 bias."""

from dataclasses import replace

from bittrue.arithmetic.rules import Accumulate
from bittrue.call import Call
from bittrue.ops.elementwise.float_to_int8 import Int8Limits
from bittrue.ops.examples import BIAS, FILTER, IMAGE, Example, int8
from bittrue.ops.index_operands import require_shape
from bittrue.ops.operator import Operator, Slot
from bittrue.ops.products import convolution
from bittrue.ops.products.convolution import Convolution, DepthwiseConvolution
from bittrue.ops.products.weighted_sum import BIAS_SLOT, WEIGHTS
from bittrue.tensor import Shape

_INT8 = ("int8",)


class ConvInt8Attributes(Int8Limits, convolution.DepthwiseAttributes):
    pass


class ConvInt8(Convolution):
    """A class of its own, since native code tells a Conv2D from a FullyConnected by name."""


def _variant(name: str, of: str, kernel: type[ConvInt8 | DepthwiseConvolution]) -> Operator:
    base = next(each for each in convolution.OPERATORS if each.name == of)

    def shape(call: Call) -> Shape | list[Shape]:
        for bias in call.inputs[2:]:
            require_shape(bias, (call.inputs[2].size,))
        return base.output_shape(call)

    inputs = (
        Slot("input", _INT8),
        replace(WEIGHTS, datatypes=_INT8),
        replace(BIAS_SLOT, datatypes=("int32",), optional=False),
        Slot("float_bias", ("float32",), optional=True),
    )
    return Operator(
        name,
        inputs,
        Slot("output", _INT8),
        shape,
        {Accumulate: kernel},
        ConvInt8Attributes,
        keyed_inputs=2,
        work=lambda call: base.work(replace(call, op=of)),
    )


OPERATORS = (
    _variant("ConvInt8", "Conv2D", ConvInt8),
    _variant("DepthwiseConvInt8", "DepthwiseConv2D", DepthwiseConvolution),
)

EXAMPLES = {
    each.name: Example([IMAGE, FILTER, BIAS], int8(1), {"padding": "SAME"}) for each in OPERATORS
}
