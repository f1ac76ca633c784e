"""Reads one version of a model, with its side files."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from bittrue import Error, InvalidInput, InvalidModel, TensorSpec
from bittrue.conformance.layout import Layout
from bittrue.runtime.thread_pool import WorkerPool
from bittrue.spill import read_spilled
from bittrue_service.diagnosis.meaning import fitting_labels, meanings
from bittrue_service.diagnosis.reports import graph_report
from bittrue_service.embeddings.encoder import TextEncoder
from bittrue_service.photos import Preparation
from bittrue_service.repository.hub import log_choice
from bittrue_service.repository.layout import Source
from bittrue_service.repository.overrides import Overrides
from bittrue_service.repository.reshape import Reshape
from bittrue_service.repository.served import ServedModel
from bittrue_service.repository.sidecars import (
    CONFIG,
    HUB_CONFIG,
    LABELS,
    TOKENIZER,
    ModelConfig,
    read_config,
    read_hub_labels,
    read_labels,
)
from bittrue_service.repository.triton import PBTXT, ListedTensor
from bittrue_service.wire.datatypes import NAMES
from bittrue_service.wire.request_schemas import validate

_log = logging.getLogger("bittrue")


def from_disk(source: Source, overrides: Overrides, pool: WorkerPool) -> ServedModel:
    if source.problem:
        raise InvalidModel(source.problem)
    try:
        content = read_spilled(source.file)
    except OSError as error:
        raise InvalidModel(f"cannot read {source.file.name!r}: {error.strerror}") from None
    config = _config(source).model_copy(update=overrides.config)
    labels = overrides.labels or read_labels(source.side_file(LABELS))
    model = ServedModel(
        source.name, source.version, content, config, labels, pool, source.file.parent
    )
    log_choice(source.file.name, source.passed_over)
    if not overrides.labels:
        model.output_labels = {**model.output_labels, **_output_labels(source, model)}
    if model.output_labels and len(model.default.outputs.specs) == 1:
        # The page and the command line show only the model's own labels.
        (model.labels,), model.output_labels = model.output_labels.values(), {}
    if source.triton.is_batched is not None:
        model.state_batching(source.triton.is_batched)
    model.input_reshapes = _reshapes(model, source.triton.inputs, model.default.inputs.find)
    model.output_reshapes = _reshapes(model, source.triton.outputs, model.default.outputs.find)
    if source.side_file(TOKENIZER):
        try:
            model.text = TextEncoder(source.side_file, config, model.default)
        except Error as error:
            # Its tensor routes still serve.
            model.text = type(error)(f"model {model.name!r} gives no embeddings: {error}")
            _warn(model, "%s", model.text)
    return _checked(model)


def from_upload(name: str, version: str, overrides: Overrides, pool: WorkerPool) -> ServedModel:
    content, config = overrides.files[version], ModelConfig(**overrides.config)
    return _checked(ServedModel(name, version, content, config, overrides.labels, pool))


def _config(source: Source) -> ModelConfig:
    own = read_config(source.side_file(CONFIG)).model_dump(exclude_unset=True)
    try:
        return validate(ModelConfig, {**source.triton.settings, **own})
    except InvalidInput as error:
        raise InvalidModel(f"{PBTXT}: {error}") from None


def _output_labels(source: Source, model: ServedModel) -> Mapping[str, tuple[str, ...]]:
    labels, outputs = {}, model.default.outputs
    if not model.labels and not model.output_labels and "logits" in outputs.specs:
        labels["logits"] = read_hub_labels(source.side_file(HUB_CONFIG))
    for output, name in source.triton.label_files.items():
        if (file := source.side_file(name)) is None:
            raise InvalidModel(f"{PBTXT}: the label_filename {name!r:.200} is missing")
        try:
            labels[outputs.find(output).name] = read_labels(file)
        except InvalidInput as error:
            raise InvalidModel(f"{PBTXT}: {error}") from None
    return labels


def _reshapes(
    model: ServedModel, listed: Iterable[ListedTensor], find: Callable[[str], TensorSpec]
) -> dict[str, Reshape]:
    """Also warns of what the model file contradicts."""
    reshapes = {}
    for tensor in listed:
        try:
            spec = find(tensor.name)
        except InvalidInput as error:
            _warn(model, "%s: %s", PBTXT, error)
            continue
        label, signature = f"{PBTXT}: {tensor.name!r:.200}", spec.shape_signature or ()
        if tensor.datatype not in ("", own := NAMES[spec.dtype]):
            _warn(model, "%s is %s, but the model's is %s", label, tensor.datatype, own)
        if not tensor.reshape:
            continue
        if spec.quantization and spec.quantization.axis is not None:
            _warn(model, "%s is quantized per channel, so its reshape has no effect", label)
        elif tensor.reshape.fits(signature):
            reshapes[spec.name] = tensor.reshape
        else:
            why = f"it does not fit both its dims and the model's {list(signature)}"
            _warn(model, "%s has a reshape with no effect: %s", label, why)
    return reshapes


def _checked(model: ServedModel) -> ServedModel:
    """Reports mistakes in the side files now, and not at the first request."""
    outputs = model.default.outputs.specs
    # A detector's or a segmentation's classes are no axis of an output, but its graph tells them.
    is_doubtful = model.labels and not _fits(model.labels, outputs.values())
    if is_doubtful and meanings(graph_report(Layout(model.default)), model.labels)["warning"]:
        listed = ", ".join(f"{x.name!r:.80} {list(x.shape or ())}" for x in outputs.values())
        _warn(model, "%d labels fit no output: %.500s", len(model.labels), listed)
    for name, labels in model.output_labels.items():
        if labels and not _fits(labels, [outputs[name]]):
            _warn(model, "%d labels do not fit their output, %.200r", len(labels), name)
    if model.config.pixels != "auto":
        Preparation.check_mapping(model.default, model.config)
    return model


def _fits(labels: Sequence[str], outputs: Iterable[TensorSpec]) -> bool:
    shapes = [spec.shape or (1,) for spec in outputs]
    return any(fitting_labels(labels, size) for x in shapes for size in (x[-1], math.prod(x)))


def _warn(model: ServedModel, message: str, *values: object) -> None:
    fields = {"model": model.name, "version": model.version}
    _log.warning(message, *values, extra={"fields": fields})
