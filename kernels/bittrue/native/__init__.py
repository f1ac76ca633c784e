"""The native backend: vector code generated through llvmlite for this CPU."""

from bittrue.native.kernel import Lowering
from bittrue.native.kernels import (
    convolution,
    depthwise,
    elementwise,
    movement,
    pooling,
    reduction,
    softmax,
)

# By the reference kernel's class. Every profile whose rule leads to that class gets native code.
LOWERINGS: dict[object, Lowering] = {
    lowering.reference_type: lowering
    for family in (convolution, depthwise, elementwise, movement, pooling, reduction, softmax)
    for lowering in family.LOWERINGS
}
