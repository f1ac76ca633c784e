"""The files beside a model: config.toml and labels.txt."""

import math
import re
import tomllib
from pathlib import Path
from typing import Annotated

from charset_normalizer import from_bytes
from pydantic import BeforeValidator, Field

from bittrue import InvalidInput, InvalidModel
from bittrue.ops.attributes import only_numbers
from bittrue_service.wire.request_schemas import Strict, validate

CONFIG, LABELS = "config.toml", "labels.txt"


class ModelConfig(Strict):
    profile: str | None = None
    backend: str = "auto"
    # Zero sets no limit of the model's own.
    max_batch_size: Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(only_numbers)] = 0


def read_config(path: Path | None) -> ModelConfig:
    try:
        return validate(ModelConfig, tomllib.loads(_text(_read(path))))
    except (tomllib.TOMLDecodeError, InvalidInput) as error:
        raise InvalidModel(f"{CONFIG}: {error}") from None


def read_labels(path: Path | None) -> tuple[str, ...]:
    return parse_labels(_read(path))


def parse_labels(content: bytes) -> tuple[str, ...]:
    """Line n names class n, so a blank line keeps its place."""
    text = _text(content)
    return tuple(line.strip() for line in text.rstrip().split("\n")) if text else ()


def _text(content: bytes) -> str:
    """With Unix line ends. Short lists of labels look like noise to the default threshold."""
    found = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf)
    return re.sub(r"\r+\n|\r", "\n", str(found.best() or ""))


def _read(path: Path | None) -> bytes:
    if path is None:
        return b""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidModel(f"cannot read {path.name}: {error.strerror}") from None
