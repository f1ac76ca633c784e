"""MultiplyAdd: `a * b + c` in float32, rounded once."""

from bittrue.arithmetic.elementwise.float32_fma import FmaFunction
from bittrue.ops.elementwise.base import FmaFunctionKernel, broadcast_shape
from bittrue.ops.examples import FLOAT32, FLOAT_MATRIX, Example, plain
from bittrue.ops.operator import Operator, Slot

OPERATORS = (
    Operator(
        "MultiplyAdd",
        tuple(Slot(name, ("float32",)) for name in "abc"),
        Slot("output", ("float32",)),
        broadcast_shape,
        {FmaFunction: FmaFunctionKernel},
    ),
)

EXAMPLES = {"MultiplyAdd": Example([FLOAT_MATRIX, plain([0.1], "float32"), FLOAT_MATRIX], FLOAT32)}
