"""`make test` runs the quick tests. `make test-all` adds those that call `slow`."""

import os

import pytest


def slow():
    """For a long test, or one that needs public models, a download or a system program.

    As a mark, it is `pytest.mark.slow`.
    """
    if os.environ.get("BITTRUE_TEST_QUICK"):
        pytest.skip("`make test-all` runs it")
