"""Random: noise that follows from a seed and the bytes of other tensors, and so can be repeated."""

import hashlib
from typing import Literal

import numpy as np

from bittrue.arithmetic.movement.rules import Draw
from bittrue.call import Call
from bittrue.ops.attributes import Attributes, Count
from bittrue.ops.examples import FLOAT32, MATRIX, Example, plain
from bittrue.ops.index_operands import always, sizes_in
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import ANY_TYPE, INDEXES, Operator, Slot
from bittrue.tensor import Array


class RandomAttributes(Attributes):
    distribution: Literal["normal", "uniform"] = "uniform"
    seed: Count = 0


class Random(ReferenceKernel):
    def compute(self, call: Call, *inputs: Array) -> Array:
        digest = hashlib.sha256()
        for each in inputs[1:]:
            digest.update(each.tobytes())
        seed = call.attributes.seed, int.from_bytes(digest.digest())
        generator = np.random.Generator(np.random.PCG64(seed))
        is_normal = call.attributes.distribution == "normal"
        draw = generator.standard_normal if is_normal else generator.random
        return draw(call.output.shape, np.float32)


OPERATORS = (
    Operator(
        "Random",
        (Slot("shape", INDEXES), Slot("entropy", ANY_TYPE, optional=True, repeated=True)),
        Slot("output", ("float32",)),
        lambda call: sizes_in(call.input),
        {Draw: Random},
        RandomAttributes,
        work=lambda call: 16 * sum(each.size for each in (*call.inputs, call.output)),
        mixes_samples=always,
    ),
)

EXAMPLES = {"Random": Example([plain([2, 3]), MATRIX], FLOAT32, {"distribution": "normal"})}
