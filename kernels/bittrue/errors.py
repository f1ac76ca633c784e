"""The closed set of failures."""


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
