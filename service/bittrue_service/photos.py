"""Prepares JPEG and PNG files for an image model, with the command line's own steps."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bittrue import InvalidInput, InvalidModel, LimitExceeded, TensorSpec
from bittrue.memory import claim, reserved
from bittrue.runtime.executor import Executor
from bittrue.runtime.thread_pool import check_stop
from bittrue.tensor import Array, Shape
from bittrue_service.repository.sidecars import ModelConfig
from bittrue_service.settings import Settings
from bittrue_service.tensor_files import images
from bittrue_service.tensor_files.fitting import fitted
from bittrue_service.tensor_files.reading import Stored, reading

_FORMATS = ("JPEG", "PNG")
# pillow takes four bytes a pixel for each copy: as decoded, upright, and in the model's mode.
_BYTES_PER_PIXEL = 12
# Normalizing goes through float64.
_BYTES_PER_VALUE = 24


class Preparation:
    """For one input. Constructing it raises InvalidInput if the input's shape is no image's."""

    def __init__(self, executor: Executor, spec: TensorSpec, config: ModelConfig) -> None:
        self._stored_shape, self._config = spec.shape or (), config
        self._spec = replace(spec, shape=spec.shape_signature)
        self._layout = images.Layout.of(self._spec)
        self.mapping = config.pixels.strip().lower()
        if self.mapping == "auto":
            graph = executor.graph
            index = next(each for each in graph.inputs if graph.tensors[each].name == spec.name)
            nodes = (x for x in graph.nodes if index in x.inputs and x.outputs)
            readers = ((x.op, graph.tensors[x.outputs[0]]) for x in nodes)
            self.mapping, _ = images.guess_mapping(spec, readers, self._layout)

    @classmethod
    def check_mapping(cls, executor: Executor, config: ModelConfig) -> None:
        for spec in executor.inputs.specs.values():
            with suppress(InvalidInput):
                photos = cls(executor, spec, config)
                try:
                    images.mapped(
                        np.zeros((1, 1, photos._layout.channels), np.uint8), photos.mapping, spec
                    )
                except InvalidInput as error:
                    why = str(error).replace("--pixels", "pixels")
                    raise InvalidModel(f"its configuration: {why}") from None

    @property
    def has_free_size(self) -> bool:
        return -1 in (self._layout.height, self._layout.width)

    def shape_for(self, label: str, shape: Shape) -> Shape:
        """What a BYTES tensor will become. A free size is the model file's own until then."""
        if shape[1:] not in ((), (1,)) or not shape or not shape[0]:
            raise InvalidInput(f"{label} has shape {list(shape)}; photos need [N], with N over 0")
        if shape[0] == 1:
            return self._stored_shape
        wanted, layout = self._spec.shape or (), self._layout
        if wanted[0] != -1 or wanted == (layout.height, layout.width, layout.channels):
            raise InvalidInput(f"{label} has {shape[0]} photos; the model takes one at a time")
        return shape[0], *self._stored_shape[1:]

    def prepare(self, label: str, files: Sequence[bytes], settings: Settings) -> Array:
        """Quantized values, or float32 ones that may still need quantizing."""
        layout, config = self._layout, self._config
        uploads = [_Upload(f"photo {n} of {label}", file) for n, file in enumerate(files)]
        sizes = [each.checked_size(settings.max_photo_pixels) for each in uploads]
        pixels = sum(count for count, _ in sizes)
        if self.has_free_size and pixels * layout.channels > settings.max_elements:
            raise LimitExceeded(
                f"{label} has {pixels * layout.channels:,} elements once decoded; "
                f"the limit is {settings.max_elements:,} (--max-elements)"
            )
        samples = []
        for upload, (_, decoded_bytes) in zip(uploads, sizes, strict=True):
            check_stop()
            with reserved(decoded_bytes):
                decoded = images.read_pixels(
                    upload.content, upload.name, layout, config.crop, config.bgr
                )
            # As float32 at most, once alone and once in the batch.
            claim(8 * decoded.size)
            with reserved(_BYTES_PER_VALUE * decoded.size * (self.mapping != images.CODES)):
                values = images.mapped(decoded, self.mapping, self._spec)
            values = values.transpose(2, 0, 1) if layout.channels_first else values
            samples.append(fitted(Stored(upload.name, values), self._spec, takes_float32=True))
            if samples[-1].shape != samples[0].shape:
                raise InvalidInput(f"{upload} differs in size from photo 0, so they form no batch")
        return np.concatenate(samples)


@dataclass(frozen=True)
class _Upload:
    name: str
    content: bytes

    def __str__(self) -> str:
        return self.name

    def checked_size(self, limit: int) -> tuple[int, int]:
        """Its pixels, and the bytes that decoding takes, from the header alone."""
        from PIL import Image, UnidentifiedImageError

        with reading(self.name, "an image"):
            try:
                image = Image.open(io.BytesIO(self.content), formats=_FORMATS)
                width, height = image.size
            except UnidentifiedImageError:
                raise ValueError(f"it is no JPEG or PNG, and begins {self.content[:8]!r}") from None
            except Image.DecompressionBombError:
                # pillow's own bound is above any that the flag allows.
                width, height = limit + 1, 1
        if width * height > limit:
            raise LimitExceeded(
                f"{self} is over the limit of {limit:,} pixels (--max-photo-pixels)"
            )
        # Every row has a pointer, and resizing takes weights for each row and each column.
        return width * height, _BYTES_PER_PIXEL * width * height + 64 * (width + height)
