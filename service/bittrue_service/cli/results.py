"""A model's outputs as a person reads them: top classes, boxes and masks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bittrue import InvalidInput, Tensor, TensorSpec
from bittrue.tensor import Array
from bittrue_service.cli import pictures
from bittrue_service.cli.inputs import Inputs
from bittrue_service.cli.target import Model
from bittrue_service.cli.terminal import warn
from bittrue_service.diagnosis.meaning import fitting_labels, meanings
from bittrue_service.tensor_files import images
from bittrue_service.tensor_files.fitting import is_quantized
from bittrue_service.tensor_files.saving import json_safe
from bittrue_service.wire import Json


def _is_vector(model: Model, values: Array) -> bool:
    sample = values.shape[1:] if model.config["max_batch_size"] else values.shape
    return values.dtype.kind != "b" and sum(size != 1 for size in sample) == 1 and values.size > 0


def meanings_of(
    model: Model, outputs: Mapping[str, Array], path: Path | None, is_ranked: bool
) -> list[Json]:
    """--top and --labels make a set of classes of any vector."""
    from bittrue_service.repository.sidecars import parse_labels

    labels = parse_labels(path.read_bytes()) if path else ()
    found = meanings(model.graph, labels) if path else model.graph
    # The graph has the sizes that the file was saved with.
    results: list[Json] = [
        each
        for each in found["results"]
        if each["kind"] != "classes" or each["count"] in outputs[each["outputs"]["scores"]].shape
    ]
    taken = {name for each in results for name in each["outputs"].values()}
    for name, values in outputs.items():
        if (path or is_ranked) and name not in taken and _is_vector(model, values):
            count = values[0].size if model.config["max_batch_size"] else values.size
            fitting = fitting_labels(labels, count)
            if fitting or is_ranked or not results:
                results.append(
                    {
                        "kind": "classes",
                        "count": count,
                        "outputs": {"scores": name},
                        "labels": fitting,
                    }
                )
    if path and not results:
        raise InvalidInput("--labels needs an output with one score for each class")
    if path and not any(each["labels"] for each in results):
        classes = results[0]["count"]
        raise InvalidInput(f"{path} has {len(labels)} labels, but there are {classes} classes")
    if not path and found["warning"]:
        warn(f"the model's {found['warning']}")
    return results


def origins(model: Model, inputs: Inputs) -> dict[int, str]:
    parts = next(iter(inputs.parts.values()), []) if model.config["max_batch_size"] else []
    names = [
        f"{part.origin}[{n}]" if len(part.values) > 1 else part.origin
        for part in parts
        for n in range(len(part.values))
    ]
    return dict(enumerate(names))


def top_classes(model: Model, result: Json, outputs: Mapping[str, Array], count: int) -> list[Json]:
    name, labels = result["outputs"]["scores"], dict(enumerate(result["labels"]))
    values = outputs[name]
    is_batched = model.config["max_batch_size"] or (values.ndim > 1 and values[0].size > 1)
    rows = values.reshape(len(values) if is_batched else 1, -1)
    # Both reverse the order without overflow, so the lower index wins a tie.
    order = np.argsort(-rows if rows.dtype.kind == "f" else ~rows, kind="stable")[:, :count]
    best = np.take_along_axis(rows, order, axis=1)
    scores = dequantized(model, best, model.outputs[name], None)
    found = []
    for sample, ranked in enumerate(order.tolist()):
        classes = [
            {"index": index, "label": labels.get(index) or None}
            | {"value": json_safe(best[sample, rank].item())}
            | {"score": json_safe(scores[sample, rank].item())}
            for rank, index in enumerate(ranked)
        ]
        found.append({"output": name, "sample": sample, "classes": classes})
    return found


def dequantized(model: Model, values: Array, spec: TensorSpec, profile: str | None) -> Array:
    if not is_quantized(spec):
        return values
    inputs, outputs = [Tensor(values, spec.quantization)], [TensorSpec("float32")]
    return model.client.run_op("Dequantize", inputs, outputs, profile=profile)[0].data


def located(
    results: Sequence[Json], outputs: Mapping[str, Array], least: float
) -> tuple[dict[str, list[Json]], list[Array]]:
    found: dict[str, list[Json]] = {"detections": [], "masks": []}
    masks: list[Array] = []
    for result in results:
        if result["kind"] == "detections":
            samples = enumerate(pictures.detections(result, outputs, least))
            found["detections"] += [{"sample": n, "boxes": boxes} for n, boxes in samples]
        elif result["kind"] == "mask":
            for n, mask in enumerate(pictures.mask_of(result, outputs)):
                found["masks"].append({"sample": n, "classes": pictures.shares(result, mask)})
                masks.append(mask)
    return found, masks


def draw_picture(
    path: Path,
    model: Model,
    inputs: Inputs,
    is_cropped: bool,
    found: Mapping[str, list[Json]],
    masks: Sequence[Array],
) -> None:
    given = [(name, x) for name, parts in inputs.parts.items() for x in parts if x.is_picture]
    if len(given) != 1 or not (found["detections"] or masks):
        raise InvalidInput("--draw needs one picture as the input, and a model of boxes or a mask")
    ((name, part),) = given
    layout = images.Layout.of(model.inputs[name])
    aspect = (
        layout.width / layout.height
        if is_cropped and min(layout.width, layout.height) > 0
        else None
    )
    boxes = [box for each in found["detections"] for box in each["boxes"]]
    pictures.draw(path, Path(part.origin), aspect, boxes, masks[0] if masks else None)
