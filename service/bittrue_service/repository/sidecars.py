"""The files beside a model: its configuration and its labels."""

import json
import tomllib
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, Field, StrictBool

from bittrue import InvalidInput, InvalidModel
from bittrue.ops.attributes import only_numbers
from bittrue_service.tensor_files.text import decode
from bittrue_service.wire.request_schemas import Strict, validate

Document = TypeVar("Document")

CONFIG, LABELS = "config.toml", "labels.txt"
# Those of transformers and sentence-transformers.
HUB_CONFIG, TOKENIZER, TOKENIZER_CONFIG = "config.json", "tokenizer.json", "tokenizer_config.json"
MODULES, POOLING = "modules.json", "1_Pooling/config.json"
SENTENCE_CONFIG = "sentence_bert_config.json"
SIDE_FILES = (
    *(CONFIG, LABELS, "config.pbtxt"),
    *(HUB_CONFIG, TOKENIZER, TOKENIZER_CONFIG, MODULES, POOLING, SENTENCE_CONFIG),
)

_Count = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(only_numbers)]


class ModelConfig(Strict):
    profile: str | None = None
    backend: str = "auto"
    # For requests that name none. By default, the file's first subgraph.
    signature: str | None = None
    # Zero sets no limit of the model's own.
    max_batch_size: _Count = 0
    max_queue_delay_microseconds: _Count = 0
    # For photos, as the command line's flags of these names.
    pixels: str = "auto"
    crop: StrictBool = False
    bgr: StrictBool = False
    # For text. Zero tokens leaves the length to the model's other files.
    pooling: Literal["mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens"] = (
        "mean"
    )
    normalize: StrictBool = True
    max_tokens: _Count = 0
    truncate: StrictBool = False


def read_config(path: Path | None) -> ModelConfig:
    try:
        return validate(ModelConfig, tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, InvalidInput) as error:
        raise InvalidModel(f"{CONFIG}: {error}") from None


def read_labels(path: Path | None) -> tuple[str, ...]:
    return parse_labels(_read(path))


def parse_labels(content: bytes) -> tuple[str, ...]:
    """Line n names class n, so a blank line keeps its place."""
    text = decode(content)
    return tuple(line.strip() for line in text.rstrip().split("\n")) if text else ()


def read_hub_labels(path: Path | None) -> tuple[str, ...]:
    """`id2label` of transformers' configuration, if that is what the file is."""
    try:
        names = read_json(path, dict)["id2label"]
        return parse_labels("\n".join(names[str(n)] for n in range(len(names))).encode())
    except (InvalidModel, LookupError, TypeError, UnicodeError):
        return ()


def read_json(path: Path | None, kind: type[Document]) -> Document:
    """A missing file is an empty document."""
    if path is None:
        return kind()
    try:
        document = json.loads(_read(path))
    except (ValueError, RecursionError) as error:
        raise InvalidModel(f"{path.name} is not valid JSON: {error!s:.200}") from None
    if not isinstance(document, kind):
        raise InvalidModel(f"{path.name} must hold {'a list' if kind is list else 'an object'}")
    return document


def read_text(path: Path | None) -> str:
    return decode(_read(path))


def _read(path: Path | None) -> bytes:
    if path is None:
        return b""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidModel(f"cannot read {path.name}: {error.strerror}") from None
