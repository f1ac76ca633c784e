"""Operators on volumes, and those that select, sample or scatter."""

from bittrue.arithmetic.movement.rules import AddInTurn, Draw
from bittrue.arithmetic.reduction.detection import Suppress
from bittrue.arithmetic.reduction.float32_sums import Float32Reduction, Float64Sum
from bittrue.arithmetic.reduction.fourier import Butterflies
from bittrue.arithmetic.rules import Table, binary, unary

_SAMPLING = ("GridSample", "RoiAlign")
_COMBINED = ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32")

RULES: Table = {
    "Conv3D": binary(Float64Sum(tolerance=2.0**-18), ("float32",)),
    **{op: unary(Float64Sum(tolerance=2.0**-18), ("float32",)) for op in _SAMPLING},
    "Dft": unary(Butterflies(tolerance=2.0**-18), ("float32",)),
    "SumInTurn": unary(Float32Reduction(in_lanes=False, divides=False), ("float32",)),
    "NonMaxSuppression": {("float32", "int64"): Suppress()},
    **{op: unary(AddInTurn(), _COMBINED) for op in ("ScatterInto", "ScatterElements")},
    "Random": {(dtype, "float32"): Draw() for dtype in ("int32", "int64")},
}
