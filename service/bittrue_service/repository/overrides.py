"""What a load request may send in place of the repository's files. It is kept in memory only."""

import difflib
import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bittrue import InvalidInput
from bittrue.api.selection import BACKENDS
from bittrue.formats import SUFFIXES
from bittrue_service.repository.sidecars import LABELS, ModelConfig, parse_labels
from bittrue_service.wire.decode import decode_base64
from bittrue_service.wire.request_schemas import validate

_DELAY = "max_queue_delay_microseconds"
_MODEL_FILE = re.compile(
    rf"file:(\d{{1,9}})/[^/]+(?:{'|'.join(map(re.escape, SUFFIXES))})", re.ASCII
)


@dataclass(frozen=True)
class Overrides:
    # Keys of config.toml. Those left out keep the file's values.
    config: Mapping[str, Any] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    # A model file's content for each version.
    files: Mapping[str, bytes] = field(default_factory=dict)


def parse_overrides(parameters: Mapping[str, Any]) -> Overrides:
    files, labels = {}, tuple[str, ...]()
    for key, value in parameters.items():
        if key == f"file:{LABELS}":
            labels = parse_labels(_decode(key, value))
        elif match := _MODEL_FILE.fullmatch(key):
            files[str(int(match[1]))] = _decode(key, value)
        elif key.startswith("file:"):
            raise InvalidInput(
                f"the parameter {key!r:.80} must be like 'file:1/model.tflite' or 'file:{LABELS}'"
            )
    if files and "config" not in parameters:
        raise InvalidInput("a load that sends files needs the parameter 'config' too; '{}' will do")
    config = _config(parameters["config"]) if "config" in parameters else {}
    return Overrides(config, labels, files)


def _decode(key: str, value: Any) -> bytes:
    """gRPC carries bytes, and JSON base64."""
    if isinstance(value, bytes):
        return value
    try:
        return decode_base64(value)
    except (ValueError, TypeError, AttributeError):
        raise InvalidInput(f"the parameter {key!r:.80} is not base64 text") from None


def _config(text: Any) -> dict[str, Any]:
    """Takes config.toml's keys, or what the config route returns. Triton's others are ignored."""
    try:
        given = json.loads(text)
        chosen = {key: given[key] for key in ModelConfig.model_fields if key in given.keys()}  # noqa: SIM118
        # In Triton's form, that key names a whole engine.
        if chosen.get("backend") not in BACKENDS:
            chosen.pop("backend", None)
        if delay := given.get("dynamic_batching", {}).get(_DELAY):
            # Protobuf's JSON spells a uint64 as a string.
            chosen.setdefault(_DELAY, int(delay))
        for key, value in given.get("parameters", {}).items():
            if key in ("profile", "backend"):
                chosen[key] = value["string_value"]
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError, OverflowError):
        raise InvalidInput(
            f"the parameter 'config' is {text!r:.80}; it must be a model configuration as JSON text"
        ) from None
    for key in given.keys() - ModelConfig.model_fields.keys():
        if meant := difflib.get_close_matches(key[:80].lower(), ModelConfig.model_fields, 1, 0.8):
            raise InvalidInput(
                f"the configuration has the key {key!r:.80}; did you mean {meant[0]!r}?"
            )
    if "version_policy" in given:
        logging.getLogger("bittrue").warning("version_policy has no effect in a load's config")
    return validate(ModelConfig, chosen, "the configuration").model_dump(exclude_unset=True)
