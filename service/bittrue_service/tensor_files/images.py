"""Turns a picture into an image model's input."""

import io
import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bittrue import InvalidInput, TensorSpec
from bittrue.ops.slicing import Boxes
from bittrue.tensor import Array, Shape
from bittrue_service.tensor_files.fitting import is_quantized
from bittrue_service.tensor_files.reading import exactly_as, reading

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm"),
)
CODES = "codes"

# pillow knows other formats, some of which run a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "AVIF", "TIFF", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# How far both ends of a range may be off together, as a share of its width.
_NEAR = 0.1
# A fixed-point format such as Q3.4, from -8 to 8, leaves room to spare and is not fitted to data.
_FIXED_POINT_ENDS = (2, 4, 8, 16, 32)

# They are about odd metadata, which is of no concern here.
warnings.filterwarnings("ignore", module=r"PIL\.")


@dataclass(frozen=True)
class Normalization:
    """A pixel from 0 to 255 stands for `(pixel - mean) / std`, by channel or for all."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def of(self, pixels: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray((pixels - np.array(self.mean)) / np.array(self.std), np.float32)


_USUAL = {
    "0..1": Normalization((0,), (255,)),
    "-1..1": Normalization((127.5,), (127.5,)),
    "0..255": Normalization((0,), (1,)),
    "imagenet": Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}


@dataclass(frozen=True)
class Layout:
    """A size of -1 is the picture's own."""

    height: int
    width: int
    channels: int
    channels_first: bool

    @classmethod
    def of(cls, spec: TensorSpec) -> "Layout":
        shape: Shape = spec.shape or ()
        if len(shape) == 4 or (len(shape) == 3 and shape[0] == -1 and shape[2] not in _MODES):
            shape = shape[1:]
        if len(shape) == 3 and shape[2] in _MODES:
            return cls(shape[0], shape[1], shape[2], channels_first=False)
        if len(shape) == 3 and shape[0] in _MODES:
            return cls(shape[1], shape[2], shape[0], channels_first=True)
        if len(shape) == 2 and len(spec.shape or ()) == 3:
            return cls(shape[0], shape[1], 1, channels_first=False)
        raise InvalidInput(
            f"input {spec.name!r:.200} has shape {list(spec.shape or ())}, which is no image's: "
            "that would be NHWC or NCHW with 1, 3 or 4 channels, or NHW"
        )


def read_pixels(content: bytes, origin: str, layout: Layout, crop: bool, bgr: bool) -> Array:
    """As uint8 [height, width, channels]."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    with reading(origin, "an image"):
        Image.init()
        try:
            opened = Image.open(
                io.BytesIO(content), formats=[x for x in _FORMATS if x in Image.OPEN]
            )
        except UnidentifiedImageError:
            raise ValueError(f"it is none of {', '.join(_FORMATS)}") from None
        image = _in_mode(ImageOps.exif_transpose(opened), _MODES[layout.channels])
    width = image.width if layout.width < 0 else layout.width
    height = image.height if layout.height < 0 else layout.height
    resize = ImageOps.fit if crop else Image.Image.resize
    pixels = np.asarray(resize(image, (width, height), Image.Resampling.BILINEAR))
    pixels = pixels.reshape(height, width, layout.channels)
    return pixels[..., [2, 1, 0, 3][: layout.channels]] if bgr and layout.channels > 1 else pixels


def _in_mode(image: "Image", mode: str) -> "Image":
    """Tile by tile, since pillow blends and fills with the GIL held, and in several copies."""
    from PIL import Image

    if image.mode == mode and (mode == "RGBA" or not image.has_transparency_data):
        return image
    result, tiles = Image.new(mode, image.size, None), Boxes((image.height, image.width))
    for rows, columns in map(tiles.__getitem__, range(tiles.count)):
        box = columns.start, rows.start, columns.stop, rows.stop
        result.paste(_converted(image.crop(box), mode), box)
    return result


def _converted(image: "Image", mode: str) -> "Image":
    from PIL import Image

    if image.mode.startswith("I"):
        # pillow would clip 16-bit grey to 255, where it should be scaled.
        image = Image.fromarray((np.asarray(image).clip(0, 2**16 - 1) >> 8).astype(np.uint8))
    if image.mode == "F":
        raise ValueError("its pixels are floats, of no known range. Save them as .npy")
    if image.has_transparency_data and mode != "RGBA":
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert(mode)


def guess_mapping(
    spec: TensorSpec, readers: Iterable[tuple[str, TensorSpec]], layout: Layout
) -> tuple[str, bool]:
    """The likeliest mapping, and whether the model gives evidence for it.

    `readers` has the operator and result of each node that reads the input. A converter fits the
    first quantized tensor's range to the training data, which betrays their normalization. The web
    page guesses by the same rule, in `web/models/image.js`.
    """
    results = (result for op, result in readers if op.startswith("Quantize"))
    quantized = next(results, None) if spec.dtype.kind == "f" else spec
    customary = "imagenet" if layout.channels_first and layout.channels == 3 else "0..1"
    if quantized is None or quantized.quantization is None:
        if spec.dtype.kind != "f":
            return CODES if spec.dtype.itemsize == 1 else "0..255", spec.dtype == np.uint8
        return customary, False
    codes, stated = np.iinfo(quantized.dtype), quantized.quantization
    low, high = ((x - stated.zero_points[0]) * stated.scales[0] for x in (codes.min, codes.max))
    if -low in _FIXED_POINT_ENDS and high + stated.scales[0] == -low:
        return customary, False

    def distance(name: str) -> float:
        black, white = _USUAL[name].of(np.array([[0], [255]]))
        error = abs(black.min() - low) + abs(white.max() - high)
        return float(error / (white.max() - black.min()))

    nearest = min((x for x in _USUAL if x != "imagenet" or layout.channels == 3), key=distance)
    is_near = distance(nearest) < _NEAR
    # A range that is the same for each channel spans the quantized values, with no rounding to go
    # astray.
    spans_quantized = spec.dtype.itemsize == 1 and not (is_near and nearest == "imagenet")
    return CODES if spans_quantized else nearest, is_near


def mapped(pixels: Array, mapping: str, spec: TensorSpec) -> Array:
    """Quantized values, or float32 float values that may still need quantizing."""
    if mapping == CODES:
        if spec.dtype.kind not in "iu" or spec.dtype.itemsize != 1:
            raise InvalidInput(f"--pixels {CODES} needs an 8-bit input, not {spec.dtype}")
        return pixels if spec.dtype == np.uint8 else (pixels ^ 0x80).view(np.int8)
    normalization, channels = _normalization(mapping), pixels.shape[-1]
    if not {len(normalization.mean), len(normalization.std)} <= {1, channels}:
        raise InvalidInput(f"--pixels {mapping} does not fit an input of {channels} channel(s)")
    dtype = np.dtype(np.float32) if is_quantized(spec) else spec.dtype
    return exactly_as(normalization.of(pixels), dtype, f"the image, as {mapping},")


def _normalization(mapping: str) -> Normalization:
    if mapping in _USUAL:
        return _USUAL[mapping]
    try:
        if ".." in mapping:
            low, high = map(float, mapping.split(".."))
            mean, std = [255 * low / (low - high)], [255 / (high - low)]
        else:
            mean, std = (list(map(float, part.split(","))) for part in mapping.split("/"))
        if all(map(math.isfinite, mean + std)) and all(std):
            return Normalization(tuple(mean), tuple(std))
    except (ValueError, ZeroDivisionError):
        pass
    raise InvalidInput(
        f"--pixels is {mapping!r:.80}; it must be auto, {CODES}, imagenet, a range such as -1..1, "
        "or MEAN/STD such as 127.5/127.5 or 124,116,104/58,57,57"
    )
