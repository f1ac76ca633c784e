"""Triton's config.pbtxt."""

import importlib.util
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from bittrue import InvalidModel
from bittrue_service.repository.reshape import Reshape
from bittrue_service.repository.sidecars import read_text

PBTXT = "config.pbtxt"

# The model file states these too, so nothing is lost when they are not used.
_DESCRIPTIVE = ("name", "platform", "backend")
_TENSOR_FIELDS = ("name", "data_type", "dims", "reshape", "format", "label_filename")
_HONOURED = (
    "version_policy",
    "max_batch_size",
    "default_model_filename",
    "dynamic_batching.max_queue_delay_microseconds",
    *(f"{side}.{name}" for side in ("input", "output") for name in _TENSOR_FIELDS),
)


@dataclass(frozen=True)
class ListedTensor:
    name: str
    # In the protocol's spelling, or empty.
    datatype: str
    reshape: Reshape | None


@dataclass(frozen=True)
class TritonConfig:
    # As keys of config.toml.
    settings: Mapping[str, int] = field(default_factory=dict)
    # Whether the first axis is the batch. None leaves that to the model file.
    is_batched: bool | None = None
    model_file: str = ""
    # By output.
    label_files: Mapping[str, str] = field(default_factory=dict)
    latest: int | None = None
    specific: tuple[int, ...] | None = None
    inputs: tuple[ListedTensor, ...] = ()
    outputs: tuple[ListedTensor, ...] = ()
    # Why no model file in its folder stands for the model.
    unsupported: str = ""
    ignored: tuple[str, ...] = ()

    def versions_among(self, present: Iterable[int]) -> list[int]:
        """Those that the policy serves. A specific one is listed even if it is missing."""
        if self.specific is not None:
            return sorted(set(self.specific))
        return sorted(sorted(set(present), reverse=True)[: self.latest])


def read_triton_config(path: Path | None, name: str) -> TritonConfig:
    if path is None:
        return TritonConfig()
    config, unknown = _parse(read_text(path))
    policy, delay = config.version_policy, config.dynamic_batching.max_queue_delay_microseconds
    settings = {"max_batch_size": config.max_batch_size, "max_queue_delay_microseconds": delay}
    ignored = [x for x in _fields_set(config) if x not in (*_HONOURED, *_DESCRIPTIVE)]
    ignored += ["name"] * (config.name not in ("", name))
    inputs, outputs = (
        tuple(_listed(x, config.max_batch_size > 0) for x in side)
        for side in (config.input, config.output)
    )
    is_stated = config.max_batch_size or inputs or any(x.reshape for x in outputs)
    return TritonConfig(
        settings={key: value for key, value in settings.items() if value},
        # With no tensors listed, Triton too completes a size of 0 from the model file.
        is_batched=config.max_batch_size > 0 if is_stated else None,
        model_file=config.default_model_filename,
        label_files={x.name: x.label_filename for x in config.output if x.label_filename},
        latest=policy.latest.num_versions or 1 if policy.HasField("latest") else None,
        specific=tuple(policy.specific.versions) if policy.HasField("specific") else None,
        inputs=inputs,
        outputs=outputs,
        unsupported=_unsupported(config),
        ignored=(*dict.fromkeys(ignored), *unknown),
    )


def _listed(tensor: Any, is_batched: bool) -> ListedTensor:
    batch = (-1,) * is_batched
    reshape = Reshape((*batch, *tensor.dims), (*batch, *tensor.reshape.shape))
    types = {number: name for name, number in _schema().DataType.items() if number}
    datatype = types.get(tensor.data_type, "").removeprefix("TYPE_")
    return ListedTensor(tensor.name, datatype, reshape if tensor.HasField("reshape") else None)


def _unsupported(config: Any) -> str:
    if config.platform == "ensemble" or config.HasField("ensemble_scheduling"):
        return "it is an ensemble, which is not supported; call its models in turn"
    if config.backend in ("python", "dali", "vllm"):
        return f"its backend is {config.backend!r}, which runs a program and is not supported"
    return ""


def _parse(text: str) -> tuple[Any, list[str]]:
    """A newer Triton's fields do not stop a model. The parser names only the first of them."""
    from google.protobuf import text_format

    message = _schema().ModelConfig
    try:
        try:
            return text_format.Parse(text, message()), []
        except text_format.ParseError as unknown:
            config = text_format.Parse(text, message(), allow_unknown_field=True)
            return config, [f"unknown fields ({unknown!s:.200})"]
    except (text_format.ParseError, RecursionError) as error:
        raise InvalidModel(f"{PBTXT}: {error!s:.300}") from None


def _fields_set(config: Any) -> Iterator[str]:
    for descriptor, value in config.ListFields():
        if (name := descriptor.name) in ("input", "output", "dynamic_batching"):
            parts = [value] if name == "dynamic_batching" else value
            yield from (f"{name}.{inner.name}" for x in parts for inner, _ in x.ListFields())
        else:
            yield name


@cache
def _schema() -> Any:
    """Loaded by its path, because importing `tritonclient.grpc` needs grpcio, which is optional."""
    package = importlib.util.find_spec("tritonclient")
    assert package and package.origin
    path = Path(package.origin).parent / "grpc/model_config_pb2.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
