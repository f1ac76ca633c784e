"""The files beside a model: config.toml and labels.txt."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from bittrue import InvalidInput, InvalidModel
from bittrue.ops.attributes import only_numbers
from bittrue_service.wire.requests import Strict, validate

CONFIG, LABELS = "config.toml", "labels.txt"


class ModelConfig(Strict):
    profile: str | None = None
    backend: str = "auto"
    # Zero sets no limit of the model's own.
    max_batch_size: Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(only_numbers)] = 0


def read_config(path: Path | None) -> ModelConfig:
    try:
        return validate(ModelConfig, tomllib.loads(_read_text(path)))
    except (tomllib.TOMLDecodeError, InvalidInput) as error:
        raise InvalidModel(f"{CONFIG}: {error}") from None


def read_labels(path: Path | None) -> tuple[str, ...]:
    return parse_labels(_read_text(path))


def parse_labels(text: str) -> tuple[str, ...]:
    """Line n names class n, so a blank line keeps its place."""
    return tuple(line.strip() for line in text.rstrip().split("\n")) if text else ()


def decode_text(content: bytes) -> str:
    """Reads text as any editor saves it, and gives it Unix line ends."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    else:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = content.decode("cp1252", errors="replace")
    return re.sub(r"\r+\n|\r", "\n", text)


def _read_text(path: Path | None) -> str:
    if path is None:
        return ""
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise InvalidModel(f"cannot read {path.name}: {error.strerror}") from None
