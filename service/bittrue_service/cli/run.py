"""`bittrue run`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np

from bittrue import InvalidInput
from bittrue.tensor import Array
from bittrue_service.cli import results
from bittrue_service.cli.command import Report
from bittrue_service.cli.destination import Destination, check_free
from bittrue_service.cli.inputs import Files, Reading, gather, input_lines
from bittrue_service.cli.target import Choice, Model, ModelName, Server, heading, opened, option
from bittrue_service.cli.terminal import Screen, number, progress, type_of
from bittrue_service.tensor_files.saving import as_json, json_safe
from bittrue_service.wire import Json
from bittrue_service.wire.datatypes import NAMES

# A request of a long batch: well within a server's default limits, and a step of progress.
_CHUNK_BYTES = 2**22
_CLASSES_SHOWN, _VALUES_SHOWN = 5, 8


def run(
    model: ModelName,
    choice: Choice,
    reading: Reading,
    destination: Destination,
    server: Server,
    files: Files = None,
    top: Annotated[
        int | None, option("Classes to show for each sample; 5 for a classifier", min=0)
    ] = None,
    labels: Annotated[Path | None, option("A file that names one class a line")] = None,
    dequantize: Annotated[
        bool, option("Give floats, not quantized values", "--dequantize")
    ] = False,
    min_score: Annotated[float, option("The lowest score of a box that is shown")] = 0.4,
    draw: Annotated[
        Path | None, option("Write the picture with its boxes or mask to this .png file")
    ] = None,
) -> Report:
    """Run a model. Several files for one input form a batch."""
    if draw and draw.suffix.lower() != ".png":
        raise InvalidInput(f"--draw is {str(draw)!r:.200}; it must be a .png file")
    check_free(draw, destination.force)
    with opened(model, server, choice) as target:
        inputs = gather(target, files, reading)
        document, outputs = _infer(target, inputs.arrays)
        meant = results.meanings_of(target, outputs, labels, is_ranked=bool(top))
        origins = results.origins(target, inputs)
        document["top"] = [
            {"from": origins.get(each["sample"])} | each
            for result in meant
            if result["kind"] == "classes" and top != 0
            for each in results.top_classes(target, result, outputs, top or _CLASSES_SHOWN)
        ]
        found, masks = results.located(meant, outputs, min_score)
        document |= {
            key: [{"from": origins.get(x["sample"])} | x for x in each]
            for key, each in found.items()
        }
        if draw:
            crop = bool(reading.for_model(target).crop)
            results.draw_picture(draw, target, inputs, crop, found, masks)
        if dequantize:
            outputs = {
                name: results.dequantized(target, values, target.outputs[name], target.profile)
                for name, values in outputs.items()
            }
        destination.save(target, {}, outputs)
    # Values that went to a file are not printed as well.
    listed = [
        summary(name, values) | ({} if destination.output else as_json(name, values))
        for name, values in outputs.items()
    ]
    document |= {"inputs": inputs.describe(), "outputs": listed, "drawn": draw and str(draw)}
    return Report(document | {"saved": destination.output and str(destination.output)}, _draw)


def summary(name: str, values: Array) -> Json:
    fields = {"name": name, "datatype": NAMES[values.dtype], "shape": list(values.shape)}
    ends = (
        [json_safe(x.item()) for x in (values.min(), values.max())] if values.size else [None] * 2
    )
    return fields | {"min": ends[0], "max": ends[1]}


def _infer(model: Model, arrays: Mapping[str, Array]) -> tuple[Json, dict[str, Array]]:
    requests: list[Mapping[str, Array]] = [arrays]
    if most := model.config["max_batch_size"]:
        counts = {name: len(values) for name, values in arrays.items()}
        samples = max(counts.values())
        size = sum(x.nbytes for x in arrays.values()) // max(samples, 1)
        step = min(most, max(_CHUNK_BYTES // max(size, 1), 1))
        # Unequal batches go as they are, for the server to refuse in its own words.
        if samples > step and min(counts.values()) == samples:
            starts = range(0, samples, step)
            requests = [{name: x[n : n + step] for name, x in arrays.items()} for n in starts]
    answers = []
    with progress("Running", len(requests) if requests[1:] else None) as advance:
        for request in requests:
            answers.append(model.client.infer(model.name, request, **model.options))
            advance(1)
    outputs = {
        name: np.concatenate([each[name] for each in answers]) if answers[1:] else values
        for name, values in answers[0].items()
    }
    return answers[0].reply, outputs


def _draw(result: Json, screen: Screen) -> None:
    screen.say(heading(result), *input_lines(result["inputs"]))

    def first_values(output: Json) -> str:
        more = " ..." if math.prod(output["shape"]) > _VALUES_SHOWN else ""
        return " ".join(map(number, output["data"][:_VALUES_SHOWN])) + more

    screen.table(
        ("~Output", "Type", ">Min", ">Max", "~Values"),
        (
            (
                x["name"],
                type_of(x),
                number(x["min"]),
                number(x["max"]),
                first_values(x) if "data" in x else "",
            )
            for x in result["outputs"]
        ),
    )
    top = result["top"]
    several = [key for key in ("output", "from") if len({each[key] for each in top}) > 1]
    screen.table(
        ("~Output", "+Sample", ">Class", ">Score", "~Label"),
        (
            [each[key] if key in several and not rank else "" for key in ("output", "from")]
            + [x["index"], number(x["score"]), x["label"] or ""]
            for each in top
            for rank, x in enumerate(each["classes"])
        ),
    )
    screen.table(
        ("+Sample", ">Class", ">Score", ">Top", ">Left", ">Bottom", ">Right", "~Label"),
        (
            [_sample(each, result["detections"]), x["index"]]
            + [f"{float(value):.2f}" for value in (x["score"], *x["box"])]
            + [x["label"] or ""]
            for each in result["detections"]
            for x in each["boxes"]
        ),
    )
    if result["detections"] and not any(each["boxes"] for each in result["detections"]):
        screen.say("No box reaches --min-score.")
    screen.table(
        ("+Sample", ">Class", ">Pixels", "~Label"),
        (
            [_sample(each, result["masks"]), x["index"], f"{x['share']:.1%}", x["label"] or ""]
            for each in result["masks"]
            for x in each["classes"]
        ),
    )
    if result["drawn"]:
        screen.say(f"Drew it in {result['drawn']}")
    if result["saved"]:
        screen.say(f"Saved to {result['saved']}")


def _sample(entry: Json, entries: Sequence[Json]) -> str:
    return str(entry["from"] or entry["sample"]) if entries[1:] else ""
