"""A small language for vector loops. Running a kernel's Python once writes its LLVM IR.

    for offset, lanes in b.vectors(count, 32):   # a loop in the generated code
        output.store(offset, np.maximum(source.load(offset, lanes), 0))

Plain `range` loops run while generating, and so unroll. Every index carries its bounds, so each
load and store is proved to stay inside its buffer. A bound in terms of free sizes that does not
hold for all of them is checked when the kernel is entered.
"""

from bittrue.native.builder.buffer import Buffer
from bittrue.native.builder.function import Builder, Inlined, Variable
from bittrue.native.builder.index import Index, Position, greatest, least
from bittrue.native.builder.vector import Vec, concatenate, traced

__all__ = [
    "Buffer",
    "Builder",
    "Index",
    "Inlined",
    "Position",
    "Variable",
    "Vec",
    "concatenate",
    "greatest",
    "least",
    "traced",
]
