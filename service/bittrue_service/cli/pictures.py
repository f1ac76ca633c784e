"""A detector's boxes and a segmentation's mask, as tables and drawn on the picture."""

import colorsys
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bittrue.tensor import Array
from bittrue_service.tensor_files import images
from bittrue_service.tensor_files.saving import json_safe, write
from bittrue_service.wire import Json

_LONGEST_SIDE = 1280
_MASK_OPACITY = 0.55


def detections(result: Json, outputs: Mapping[str, Array], least: float) -> list[list[Json]]:
    """By sample. A box is top, left, bottom and right, as shares of the picture."""
    boxes, classes, scores, counts = (
        outputs[result["outputs"][part]] for part in ("boxes", "classes", "scores", "count")
    )
    return [
        [
            {"index": int(index), "label": _label(result, int(index)), "score": json_safe(score)}
            | {"box": list(map(json_safe, box))}
            for box, index, score in zip(
                *(x[n].tolist() for x in (boxes, classes, scores)), strict=True
            )
            if score >= least and score > 0
        ]
        for n in range(counts.size)
    ]


def mask_of(result: Json, outputs: Mapping[str, Array]) -> Array:
    """Each pixel's class, as [sample, row, column]."""
    values = outputs[result["outputs"]["mask"]]
    if result["axis"] is not None:
        return np.asarray(values.argmax(result["axis"]))
    return values.reshape(len(values), *(size for size in values.shape[1:] if size != 1))


def shares(result: Json, mask: Array) -> list[Json]:
    classes, counts = np.unique(mask, return_counts=True)
    found = sorted(zip(counts.tolist(), classes.tolist(), strict=True), key=lambda x: -x[0])
    return [
        {"index": int(index), "label": _label(result, int(index)), "share": count / mask.size}
        for count, index in found
    ]


def draw(
    target: Path, source: Path, aspect: float | None, boxes: Sequence[Json], mask: Array | None
) -> None:
    """With `aspect`, the model saw only the picture's middle, of that width over height."""
    from PIL import Image, ImageDraw, ImageFont, ImageOps

    whole = images.Layout(-1, -1, 3, channels_first=False)
    picture = Image.fromarray(
        images.read_pixels(source.read_bytes(), str(source), whole, crop=False, bgr=False)
    )
    if aspect:
        height = min(picture.height, picture.width / aspect)
        picture = ImageOps.fit(picture, (max(round(height * aspect), 1), max(round(height), 1)))
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if mask is not None:
        classes, places = np.unique(mask, return_inverse=True)
        colours = [(*_colour(int(x)), round(255 * _MASK_OPACITY * bool(x))) for x in classes]
        layer = Image.fromarray(np.array(colours, np.uint8)[places.reshape(mask.shape)])
        layer = layer.resize(picture.size, Image.Resampling.NEAREST)
        picture.paste(layer, mask=layer)
    pen, unit = ImageDraw.Draw(picture), max(max(picture.size) // 300, 2)
    font = ImageFont.load_default(6 * unit)
    for each in reversed(boxes):
        corners = np.nan_to_num(np.array(each["box"], float)).clip(0, 1).reshape(2, 2)
        (left, top), (right, bottom) = np.sort(corners[:, ::-1], 0) * picture.size
        colour, name = _colour(each["index"]), each["label"] or f"class {each['index']}"
        pen.rectangle((left, top, right, bottom), outline=colour, width=unit)
        place, text = (left + unit, top + unit), f"{name} {float(each['score']):.0%}"
        pen.rectangle(pen.textbbox(place, text, font), colour)
        pen.text(place, text, "black", font)
    picture.save(buffer := io.BytesIO(), "PNG")
    write(target, buffer.getvalue())


def _label(result: Json, index: int) -> str | None:
    return (result["labels"][index] or None) if 0 <= index < len(result["labels"]) else None


def _colour(index: int) -> tuple[int, ...]:
    """The golden angle keeps neighbouring classes apart."""
    return tuple(round(255 * x) for x in colorsys.hls_to_rgb(index * 137.5 % 360 / 360, 0.6, 0.9))
