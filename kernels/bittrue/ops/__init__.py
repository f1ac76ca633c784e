"""The operators: a file per family, with schemas, shape rules and numpy reference kernels."""

from bittrue.ops import convolution, elementwise, movement, pooling, reduction, softmax
from bittrue.ops.operator import Operator

BUILT_IN_OPERATORS: tuple[Operator, ...] = (
    *convolution.OPERATORS,
    *elementwise.OPERATORS,
    *pooling.OPERATORS,
    *reduction.OPERATORS,
    *softmax.OPERATORS,
    *movement.OPERATORS,
)
