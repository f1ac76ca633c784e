"""A copy. Reading and assigning a model's variables come to this."""

from bittrue.arithmetic.rules import Move
from bittrue.ops.examples import MATRIX, Example, int8
from bittrue.ops.indexes import DATA, SAME_TYPE
from bittrue.ops.movement import Reshape
from bittrue.ops.operator import Operator, same_shape

OPERATORS = (
    Operator("Identity", (DATA,), SAME_TYPE, same_shape, {Move: Reshape}, keeps_quantization=True),
)

EXAMPLES = {"Identity": Example([MATRIX], int8())}
