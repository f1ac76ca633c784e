"""The geometry of a window that slides over an NHWC image."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from bittrue.call import Call, Operand
from bittrue.ops.attributes import Activated, AnyCase, Count, Positive
from bittrue.ops.slicing import Box, Boxes, Crop, Slicing, cropped
from bittrue.sizes import is_fixed, maximum, provably

# What one pass of a Python loop over taps costs, in multiply-adds.
TAP_OVERHEAD = 50_000


class WindowAttributes(Activated):
    padding: (
        Annotated[Literal["SAME", "VALID"], AnyCase]
        | tuple[tuple[Count, Count], tuple[Count, Count]]
    ) = Field("VALID", description="SAME, VALID, or [[top, bottom], [left, right]]")
    strides: tuple[Positive, Positive] = Field((1, 1), description="[height, width]")

    @field_validator("padding", mode="wrap")
    @classmethod
    def _name_every_form(cls, value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        # ONNX's operators work theirs out from the image's size, which may be free.
        if type(value) is tuple and not all(type(x) is not tuple or is_fixed(*x) for x in value):
            return value
        try:
            return parse(value)
        except ValidationError:
            raise ValueError("it must be SAME, VALID, or [[top, bottom], [left, right]]") from None


@dataclass(frozen=True)
class Axis:
    """Tap `t` of output `o` reads position `o * stride + t * dilation - before` of the input."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    outputs: int

    @property
    def reach(self) -> int:
        """How many positions one window spans."""
        return (self.taps - 1) * self.dilation + 1

    def span(self, outputs: int) -> int:
        """How many positions, padding included, that many neighbouring windows span."""
        return (outputs - 1) * self.stride + self.reach

    @property
    def is_padded(self) -> bool:
        """Whether any window may reach outside the image."""
        return not (provably(self.before <= 0) and provably(self.span(self.outputs) <= self.size))

    @property
    def useful_taps(self) -> range:
        """Leaves out the taps that every window has in the padding."""
        if not is_fixed(self.size, self.outputs):
            return range(self.taps)
        first = -(((self.outputs - 1) * self.stride - self.before) // self.dilation)
        last = (self.size - 1 + self.before) // self.dilation
        return range(max(first, 0), min(last + 1, self.taps))

    def crop(self, outputs: slice) -> tuple[slice, tuple[int, int]]:
        """What those outputs read (at least one position), and its padding, perhaps negative."""
        start, span = (
            outputs.start * self.stride - self.before,
            self.span(outputs.stop - outputs.start),
        )
        first = min(max(start, 0), self.size - 1)
        stop = min(max(start + span, first + 1), self.size)
        return slice(first, stop), (first - start, start + span - stop)

    def overlaps(self) -> Iterator[tuple[int, slice, slice]]:
        """For each tap: the outputs for which it lies inside the image, and what they read."""
        for tap in self.useful_taps:
            offset = tap * self.dilation - self.before
            first = max(-(offset // self.stride), 0)
            last = min((self.size - 1 - offset) // self.stride, self.outputs - 1)
            if first <= last:
                start, stop = first * self.stride + offset, last * self.stride + offset + 1
                yield tap, slice(first, last + 1), slice(start, stop, self.stride)


@dataclass(frozen=True)
class Window:
    rows: Axis
    columns: Axis

    @classmethod
    def over(
        cls,
        image: Operand,
        attributes: WindowAttributes,
        taps: Sequence[int],
        dilations: Sequence[int] = (1, 1),
    ) -> "Window":
        image.require_rank(4, "batch, height, width, channels")
        if any(size < 1 for size in image.shape[1:]):
            raise image.invalid(f"has shape {list(image.shape)}; only the batch may be empty")
        axes = []
        for index, name in enumerate(("height", "width")):
            size, stride = image.shape[1 + index], attributes.strides[index]
            reach = (taps[index] - 1) * dilations[index] + 1
            if attributes.padding == "SAME":
                outputs = (size - 1) // stride + 1
                before = maximum((outputs - 1) * stride + reach - size, 0) // 2
                axes.append(Axis(size, taps[index], stride, dilations[index], before, outputs))
                continue
            before, after = (0, 0) if attributes.padding == "VALID" else attributes.padding[index]
            if before + size + after < reach:
                raise image.invalid(
                    f"has {name} {before + size + after} with its padding, "
                    f"less than the window's {reach}"
                )
            outputs = (before + size + after - reach) // stride + 1
            axes.append(Axis(size, taps[index], stride, dilations[index], before, outputs))
        return cls(*axes)

    @property
    def is_pointwise(self) -> bool:
        return all(
            x.taps == x.stride == 1 and provably(x.outputs == x.size)
            for x in (self.rows, self.columns)
        )

    @property
    def useful_taps(self) -> int:
        return len(self.rows.useful_taps) * len(self.columns.useful_taps)

    def overlaps(self) -> Iterator[tuple[int, int, tuple[slice, ...], tuple[slice, ...]]]:
        """For each tap: its row and column, and indexes into the NHWC output and input."""
        for row, output_rows, input_rows in self.rows.overlaps():
            for column, output_columns, input_columns in self.columns.overlaps():
                written = (slice(None), output_rows, output_columns)
                yield row, column, written, (slice(None), input_rows, input_columns)


def by_pixels(call: Call, window: Window) -> Slicing:
    """Each smaller call has some of the output's pixels, and the part of the image under them."""
    axes, depth, channels = (window.rows, window.columns), call.input.shape[3], call.output.shape[3]
    others = sum(each.size for each in call.inputs[1:])
    skipped = math.prod(min(axis.stride, axis.size) for axis in axes)
    # Every slice goes through all the taps, so it must not be small beside one window.
    one_window = depth * math.prod(min(axis.reach, axis.size) for axis in axes)
    boxes = Boxes(call.output.shape[:3], channels + skipped * depth, max(others, one_window))

    def crop(box: Box) -> Crop:
        read, padding = zip(*map(Axis.crop, axes, box[1:]), strict=True)
        return cropped(call, box, {0: (box[0], *read)}, padding=padding)

    images, *sides = (each.stop for each in boxes[0]) if boxes.count else (0, 0, 0)
    pixels = images * math.prod(min(x.span(n), x.size) for x, n in zip(axes, sides, strict=True))
    return Slicing(boxes, crop, pixels * depth + boxes.largest * channels + others)


def convolution_window(call: Call) -> Window:
    taps = call.inputs[1].shape[1:3]
    return Window.over(call.input, call.attributes, taps, call.attributes.dilations)
