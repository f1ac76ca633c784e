"""Operators that trade blocks of an image's cells for channels, or for samples."""

import itertools
import math
from collections.abc import Iterator

from bittrue.arithmetic.rules import Move
from bittrue.call import Call
from bittrue.ops.attributes import Attributes, Positive
from bittrue.ops.examples import IMAGE, Example, codes, int8, plain
from bittrue.ops.index_operands import (
    DATA,
    SAME_TYPE,
    always,
    margins_in,
    require_least_rank,
    sizes_in,
)
from bittrue.ops.movement.copying import Arrays, Copies, Copying, Viewing
from bittrue.ops.movement.pad import quantized_zero
from bittrue.ops.operator import INDEXES, Operator, Slot
from bittrue.tensor import Array, Shape


class BlockAttributes(Attributes):
    block_size: Positive


class SpaceToDepth(Viewing):
    def view(self, call: Call, *inputs: Array) -> Array:
        (batch, height, width, _), block = call.output.shape, call.attributes.block_size
        return inputs[0].reshape(batch, height, block, width, -1).swapaxes(2, 3)


class DepthToSpace(Viewing):
    def view(self, call: Call, *inputs: Array) -> Array:
        block = call.attributes.block_size
        return inputs[0].reshape(*call.input.shape[:3], block, -1).swapaxes(2, 3)


def _divided(call: Call, size: int, divisor: int, what: str) -> int:
    if size % divisor:
        raise call.input.invalid(f"has a {what} of {size}; it must be a multiple of {divisor}")
    return size // divisor


def _deepened(call: Call) -> Shape:
    call.input.require_rank(4, "NHWC")
    (batch, height, width, depth), block = call.input.shape, call.attributes.block_size
    grid = _divided(call, height, block, "height"), _divided(call, width, block, "width")
    return batch, *grid, depth * block**2


def _widened(call: Call) -> Shape:
    call.input.require_rank(4, "NHWC")
    (batch, height, width, depth), block = call.input.shape, call.attributes.block_size
    return batch, height * block, width * block, _divided(call, depth, block**2, "depth")


def _blocking(call: Call) -> tuple[Shape, list[list[int]]]:
    """The block's sizes, and the margins of the axes that it covers."""
    block = sizes_in(call.inputs[1], least=1)
    require_least_rank(call.input, 1 + len(block))
    return block, margins_in(call.inputs[2], len(block))


def _runs(margin: int, size: int, block: int) -> Iterator[tuple[slice, slice, slice]]:
    """Cuts an axis into the end of a block, whole blocks, and the start of one.

    Each run is given as positions on the axis, as blocks, and as positions within a block.
    """
    done = 0
    while done < size:
        first, inside = divmod(margin + done, block)
        width = min(block - inside, size - done)
        count = (size - done) // block if width == block else 1
        positions = slice(done, done + count * width)
        yield positions, slice(first, first + count), slice(inside, inside + width)
        done = positions.stop


def _matching_views(call: Call, image: Array, batched: Array) -> Copies:
    """Pairs of the same cells in the image and in its blocks, which lead the batch axis."""
    block, margins = _blocking(call)
    axes = len(block)
    split = batched.reshape(*block, len(image), *batched.shape[1:])
    interleaved = (each for axis in range(axes) for each in (axes + 1 + axis, axis))
    cells = split.transpose(axes, *interleaved, *range(2 * axes + 1, split.ndim))
    cuts = (_runs(margins[n][0], image.shape[1 + n], block[n]) for n in range(axes))
    for runs in itertools.product(*cuts):
        in_blocks = cells[(slice(None), *(part for run in runs for part in run[1:]))]
        in_image = image[(slice(None), *(run[0] for run in runs))]
        yield in_image.reshape(in_blocks.shape), in_blocks


class SpaceToBatch(Copying):
    def __init__(self, call: Call, rule: Move) -> None:
        self._zero = quantized_zero(call.output)

    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        if call.output.size > call.input.size:
            yield outputs[0], self._zero
        for in_image, in_blocks in _matching_views(call, inputs[0], outputs[0]):
            yield in_blocks, in_image


class BatchToSpace(Copying):
    def copies(self, call: Call, inputs: Arrays, outputs: Arrays) -> Copies:
        return _matching_views(call, outputs[0], inputs[0])


def _batched(call: Call) -> Shape:
    (block, margins), shape = _blocking(call), call.input.shape
    grid = (
        _divided(call, size + sum(pair), step, "padded size")
        for size, pair, step in zip(shape[1:], margins, block, strict=False)
    )
    return shape[0] * math.prod(block), *grid, *shape[1 + len(block) :]


def _unbatched(call: Call) -> Shape:
    (block, crops), shape = _blocking(call), call.input.shape
    axes = zip(shape[1:], crops, block, strict=False)
    sizes = [size * step - sum(pair) for size, pair, step in axes]
    if any(size < 0 for size in sizes):
        raise call.inputs[2].invalid(f"is {crops}, which would leave the sizes {sizes}")
    return _divided(call, shape[0], math.prod(block), "batch"), *sizes, *shape[1 + len(block) :]


OPERATORS = (
    *(
        Operator(
            name, (DATA,), SAME_TYPE, rule, {Move: kernel}, BlockAttributes, keeps_quantization=True
        )
        for name, rule, kernel in (
            ("SpaceToDepth", _deepened, SpaceToDepth),
            ("DepthToSpace", _widened, DepthToSpace),
        )
    ),
    *(
        Operator(
            name,
            (DATA, Slot("block_shape", INDEXES), Slot(margins, INDEXES)),
            SAME_TYPE,
            rule,
            {Move: kernel},
            keeps_quantization=True,
            mixes_samples=always,
        )
        for name, margins, rule, kernel in (
            ("SpaceToBatchNd", "paddings", _batched, SpaceToBatch),
            ("BatchToSpaceNd", "crops", _unbatched, BatchToSpace),
        )
    ),
)

EXAMPLES = {
    "SpaceToDepth": Example([IMAGE], int8(), {"block_size": 3}),
    "DepthToSpace": Example([codes([[[[1, 2, 3, 4]]]])], int8(), {"block_size": 2}),
    "SpaceToBatchNd": Example([IMAGE, plain([2, 2]), plain([[1, 0], [0, 1]])], int8()),
    "BatchToSpaceNd": Example(
        [codes([[[1], [2]], [[3], [4]]]), plain([2]), plain([[0, 1]])], int8()
    ),
}
