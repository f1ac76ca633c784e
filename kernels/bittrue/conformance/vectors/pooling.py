"""Windows and values for the poolings, and for Mean and Sum over an image."""

import numpy as np

from bittrue.conformance.vectors.draft import Draft, Part, any_values
from bittrue.conformance.vectors.general import build_from_example
from bittrue.conformance.vectors.windows import fitting_taps, image_sizes, offer_sliding
from bittrue.tensor import Array

# This many quantized values at an end of their range add up to more than 16 bits hold.
_LONG_WINDOW = (18, 19)


def build_pooling(draft: Draft) -> None:
    image, output, attributes = draft.input(0), draft.output, draft.attributes
    is_long = draft.purpose == "long_sums" and draft.operator.name == "AveragePool2D"
    if is_long and image.shape is None and "filter_size" not in attributes:
        attributes.setdefault("padding", "VALID")
    draft.offer_activation()
    offer_sliding(draft)
    is_open = "filter_size" not in attributes
    # Only an even number of cells has ties.
    attributes.setdefault("filter_size", [2, draft.pick(2, 3)])
    if is_open:
        wanted = {"borders": (3, 3), "typical": (3, 3)}.get(
            draft.purpose, attributes["filter_size"]
        )
        attributes["filter_size"] = fitting_taps(draft, image, _LONG_WINDOW if is_long else wanted)
    batch, _, _, channels = draft.fixed_sizes(output, 4)
    sizes = image_sizes(draft, draft.parsed.filter_size)
    draft.offer_shape(image, (batch or 1, *sizes, channels or (2 if is_long else draft.pick(5, 9))))
    if image.is_coded:
        image.offer_quantization(output.quantization)
        draft.offer_zero_point(image)
        image.offer(scales=draft.output_scale(draft.any_scale()))
        output.offer(scales=image.scales, zero_points=image.zero_points)
    _offer_image(draft, image)


def build_reduction(draft: Draft) -> None:
    image, axes, output = draft.input(0), draft.input(1), draft.output
    if not image.is_coded or any(each.shape is not None for each in (image, axes, output)):
        if axes.data is not None and axes.data.size and output.shape is None:
            rank = min(max(int(np.abs(axes.data).max()) + 2, 2), draft.limits.rank)
            draft.offer_shape(image, [draft.between(2, 5) for _ in range(rank)])
        build_from_example(draft)
        return
    is_long = draft.purpose == "long_sums"
    sizes = _LONG_WINDOW if is_long else draft.pick((2, 2), (1, 2), (2, 3), (3, 5))
    sizes = (2, 2) if draft.purpose == "ties" else sizes
    draft.offer_shape(image, (1 if is_long else 3, *sizes, 4 if is_long else 23))
    axes.offer(dtype="int32", shape=(2,))
    axes.offer_values(np.array([1, 2]))
    draft.attributes.setdefault("keep_dims", draft.pick(True, False))
    gain = {"ties": 1, "saturation": 6}.get(draft.purpose, draft.rng.uniform(0.4, 0.9))
    gain /= sizes[0] * sizes[1] if draft.operator.name == "Sum" else 1
    for part in (image, output):
        draft.offer_zero_point(part)
    image.offer(scales=draft.any_scale() if output.scales is None else gain * output.scale)
    output.offer(scales=image.scale / gain)
    _offer_image(draft, image)


def _offer_image(draft: Draft, image: Part) -> None:
    if image.is_coded:
        low: int | Array
        low, high = image.range
        if draft.purpose == "long_sums":
            low = high - (high - low) // draft.rng.integers(4, 40, image.sizes[-1:])
        elif getattr(draft.parsed, "activation", "NONE") != "NONE":
            low, high = max(low, image.zero_point - 60), min(high, image.zero_point + 110)
        elif draft.purpose == "borders" and draft.operator.name == "MaxPool2D":
            # Only a border that is larger than the cells can show in their maximum.
            high = max(min(image.zero_point, 0) + 10, low + 20)
        image.offer_values(draft.rng.integers(low, high, image.sizes, endpoint=True))
    any_values(draft, image)
