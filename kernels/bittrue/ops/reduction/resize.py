"""ResizeBilinear and ResizeNearestNeighbor, on NHWC images."""

from collections.abc import Sequence
from functools import cache

from pydantic import Field

from bittrue.arithmetic.reduction.decoded import DecodedBilinear
from bittrue.arithmetic.reduction.resize import Bilinear, nearest_positions
from bittrue.arithmetic.rules import Move
from bittrue.call import Call
from bittrue.errors import InvalidInput, LimitExceeded
from bittrue.ops.attributes import Attributes
from bittrue.ops.examples import IMAGE, Example, int8, plain
from bittrue.ops.kernel import ReferenceKernel
from bittrue.ops.operator import INDEXES, Operator, Slot
from bittrue.ops.slicing import BYTES_PER_ELEMENT, Box, Boxes, Sliced
from bittrue.registry import Task
from bittrue.tensor import Array, Shape

# The runtime's positions have 10 fraction bits in an int32.
_LONGEST_SIDE = 2**20


class ResizeAttributes(Attributes):
    align_corners: bool = Field(False, description="The corner pixels' centers coincide")
    half_pixel_centers: bool = Field(False, description="A pixel's center is at its index + 0.5")


class ResizeBilinear:
    def __init__(self, call: Call, rule: Bilinear) -> None:
        if call.attributes.align_corners and call.attributes.half_pixel_centers:
            raise InvalidInput("align_corners and half_pixel_centers are both set; choose one")
        self.rule = rule

    def resize(self, call: Call) -> Task:
        boxes, rule = Boxes(call.output.shape[:3], 4 * call.output.shape[3]), self.rule
        axes = cache(lambda: (rule.taps(call, 1), rule.taps(call, 2)))

        def compute(box: Box, inputs: Sequence[Array]) -> Array:
            image, (rows, columns) = inputs[0][box[0]], axes()
            top, bottom, weight = (each[box[1], None] for each in rows)
            left, right = (
                rule.vertical(image[:, top, column], image[:, bottom, column], weight[..., None])
                for column in (columns.first[box[2]], columns.second[box[2]])
            )
            return rule.horizontal(left, right, columns.weight[box[2], None])

        elements = 2 * boxes.largest * call.output.shape[3] + sum(call.output.shape[1:3])
        return Sliced(boxes, compute, BYTES_PER_ELEMENT * elements)


class DecodedResize(ResizeBilinear):
    def __init__(self, call: Call, rule: DecodedBilinear) -> None:
        super().__init__(call, rule.derive(call))


class ResizeNearestNeighbor(ReferenceKernel):
    def working_bytes(self, call: Call) -> int:
        return 2 * call.output.nbytes + BYTES_PER_ELEMENT * sum(call.output.shape[1:3])

    def compute(self, call: Call, *inputs: Array) -> Array:
        return inputs[0][:, nearest_positions(call, 1)[:, None], nearest_positions(call, 2)]


def _resized(call: Call) -> Shape:
    image, size = call.inputs
    image.require_rank(4, "batch, height, width, channels")
    if 0 in image.shape[1:3]:
        raise image.invalid(f"has shape {list(image.shape)}; it has no pixel to resize")
    if size.shape != (2,):
        raise size.invalid(f"has shape {list(size.shape)}; it must be [2]: height and width")
    height, width = size.constant.tolist()
    if height < 1 or width < 1:
        raise size.invalid(f"is {[height, width]}; both must be positive")
    if side := next((x for x in (height, width, *image.shape[1:3]) if x > _LONGEST_SIDE), 0):
        raise LimitExceeded(f"an image has a side of {side:,}; the limit is {_LONGEST_SIDE:,}")
    return image.shape[0], height, width, image.shape[3]


def _bilinear_work(call: Call) -> int:
    # Native code weighs two whole rows of the source for each row of the result.
    weighed = call.input.size // call.input.shape[1] * call.output.shape[1]
    return 8 * call.output.size + 2 * weighed


_INPUTS = Slot("input"), Slot("size", INDEXES)
_OUTPUT = Slot("output", like_input=True)

OPERATORS = (
    Operator(
        "ResizeBilinear",
        _INPUTS,
        _OUTPUT,
        _resized,
        {Bilinear: ResizeBilinear, DecodedBilinear: DecodedResize},
        ResizeAttributes,
        work=_bilinear_work,
        keeps_quantization=True,
    ),
    Operator(
        "ResizeNearestNeighbor",
        _INPUTS,
        _OUTPUT,
        _resized,
        {Move: ResizeNearestNeighbor},
        ResizeAttributes,
        keeps_quantization=True,
    ),
)

EXAMPLES = {each.name: Example([IMAGE, plain([4, 5])], int8()) for each in OPERATORS}
