"""`bittrue run`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np

from bittrue import InvalidInput, Tensor, TensorSpec
from bittrue.tensor import Array
from bittrue_service.cli.command import Report
from bittrue_service.cli.destination import Destination
from bittrue_service.cli.inputs import Files, Inputs, Reading, gather, input_lines
from bittrue_service.cli.target import Choice, Model, ModelName, Server, heading, opened, option
from bittrue_service.cli.terminal import Screen, number, progress, type_of
from bittrue_service.tensor_files.fitting import is_quantized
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
        int | None, option("Classes to show for each sample; 5 for a lone vector output", min=0)
    ] = None,
    labels: Annotated[Path | None, option("A file that names one class a line")] = None,
    dequantize: Annotated[bool, option("Give real values, not codes", "--dequantize")] = False,
) -> Report:
    """Run a model. Several files for one input form a batch."""
    with opened(model, server, choice) as target:
        inputs = gather(target, files, reading)
        document, outputs = _infer(target, inputs.arrays)
        if top is None:
            top = _CLASSES_SHOWN if labels or len(outputs) == 1 else 0
        vectors = {name: x for name, x in outputs.items() if _is_vector(target, x)}
        if labels and not vectors:
            raise InvalidInput("--labels needs an output with one score for each class")
        classes = _classes(target, inputs, vectors, top, labels) if top else []
        if dequantize:
            outputs = {
                name: _real(target, values, target.outputs[name], target.profile)
                for name, values in outputs.items()
            }
        destination.save(target, {}, outputs)
    # Values that went to a file are not printed as well.
    listed = [
        summary(name, values) | ({} if destination.output else as_json(name, values))
        for name, values in outputs.items()
    ]
    document |= {"inputs": inputs.describe(), "outputs": listed, "top": classes}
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


def _is_vector(model: Model, values: Array) -> bool:
    sample = values.shape[1:] if model.config["max_batch_size"] else values.shape
    return values.dtype.kind != "b" and sum(size != 1 for size in sample) == 1 and values.size > 0


def _classes(
    model: Model, inputs: Inputs, vectors: Mapping[str, Array], count: int, labels: Path | None
) -> list[Json]:
    is_batched, found = bool(model.config["max_batch_size"]), []
    parts = next(iter(inputs.parts.values()), [])
    origins = [
        f"{part.origin}[{n}]" if len(part.values) > 1 else part.origin
        for part in (parts if is_batched else ())
        for n in range(len(part.values))
    ]
    for name, values in vectors.items():
        rows = values.reshape(len(values) if is_batched else 1, -1)
        # Both reverse the order without overflow, so the lower index wins a tie.
        order = np.argsort(-rows if rows.dtype.kind == "f" else ~rows, kind="stable")[:, :count]
        codes = np.take_along_axis(rows, order, axis=1)
        scores = _real(model, codes, model.outputs[name], None)
        if labels:
            names = _labels_in(labels, rows.shape[1], must_fit=len(vectors) == 1)
        else:
            names = _own_labels(model, inputs, name, rows.shape[1])
        for sample, ranked in enumerate(order.tolist()):
            classes = [
                {"index": index, "label": names.get(index) or None}
                | {"value": json_safe(codes[sample, rank].item())}
                | {"score": json_safe(scores[sample, rank].item())}
                for rank, index in enumerate(ranked)
            ]
            origin = origins[sample] if origins else None
            found.append({"output": name, "sample": sample, "from": origin, "classes": classes})
    return found


def _real(model: Model, codes: Array, spec: TensorSpec, profile: str | None) -> Array:
    if not is_quantized(spec):
        return codes
    inputs, outputs = [Tensor(codes, spec.quantization)], [TensorSpec("float32")]
    return model.client.run_op("Dequantize", inputs, outputs, profile=profile)[0].data


def _labels_in(path: Path, classes: int, must_fit: bool) -> dict[int, str]:
    from bittrue_service.repository.sidecars import parse_labels

    labels: Sequence[str] = parse_labels(path.read_bytes())
    # TensorFlow's lists start with a class that other frameworks' models lack.
    if len(labels) == classes + 1 and labels[0].lower().strip("_") in ("background", "dummy"):
        labels = labels[1:]
    if len(labels) != classes and must_fit:
        raise InvalidInput(f"{path} has {len(labels)} labels, but there are {classes} classes")
    return dict(enumerate(labels)) if len(labels) == classes else {}


def _own_labels(model: Model, inputs: Inputs, output: str, classes: int) -> dict[int, str]:
    """The protocol gives a model's labels only with classes, so one sample asks for them all."""
    if classes > 2**16:
        return {}
    first = slice(1 if model.config["max_batch_size"] else None)
    sample = {name: x[first] if x.ndim else x for name, x in inputs.arrays.items()}
    reply = model.client.infer(model.name, sample, output, classification=classes, **model.options)
    fields = (text.split(":", 2) for text in reply[output].flat)
    return {int(each[1]): each[2] for each in fields if each[2:]}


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
    if result["saved"]:
        screen.say(f"Saved to {result['saved']}")
