"""The closed set of failures."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that bittrue raises."""


class InvalidInput(Error):
    """A tensor, attribute or option breaks a rule."""


class InvalidModel(Error):
    """A model file is unreadable, damaged or inconsistent."""


class Unsupported(Error):
    """The request is legal, but no kernel or reader covers it."""


class LimitExceeded(Error):
    """The request would take more memory or work than is allowed."""


@contextmanager
def prefixed(place: str) -> Iterator[None]:
    """Puts `place` in front of the message of any error raised inside."""
    try:
        yield
    except Error as error:
        kind = Unsupported if isinstance(error, Unsupported) else type(error)
        raise kind(f"{place}{error}") from None
