"""Logs as one JSON object a line, so that users' text can never pose as a line of its own."""

import json
import logging
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import orjson

_log = logging.getLogger("bittrue")


class JsonFormatter(logging.Formatter):
    """A record's `fields`, passed through `extra`, become keys of the line."""

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return _line(record.created, record.levelno, record.getMessage(), fields)


class _JsonHandler(logging.StreamHandler):  # type: ignore[type-arg]
    pass


def configure_logging(level: str) -> None:
    handler = _JsonHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    _log.setLevel(level.upper())
    logging.captureWarnings(capture=True)


def log_request(level: int, fields: Mapping[str, object]) -> None:
    """Making a record takes as long as a small model, so it is left out if nobody would see it."""
    handlers = _log.handlers + logging.root.handlers
    if len(handlers) != 1 or not isinstance(handler := handlers[0], _JsonHandler):
        _log.log(level, "request", extra={"fields": fields})
        return
    # As with a handler, a log that cannot be written fails no request.
    with suppress(OSError, ValueError, AttributeError):
        handler.stream.write(_line(time.time(), level, "request", fields) + "\n")
        handler.stream.flush()


def _line(now: float, level: int, message: str, fields: Mapping[str, object]) -> str:
    stamp = f"{_to_the_second(int(now))}.{int(now % 1 * 1000):03}+00:00"
    line = {"time": stamp, "level": logging.getLevelName(level).lower(), "message": message}
    whole = {**line, **fields}
    # Only the slower encoder escapes what is not ASCII, such as a terminal's control characters.
    with suppress(TypeError):
        if (text := orjson.dumps(whole).decode()).isascii() and "\x7f" not in text:
            return text
    return json.dumps(whole, separators=(",", ":"))


@lru_cache(maxsize=1)
def _to_the_second(now: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now))
