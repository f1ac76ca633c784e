import os

import pytest
from threadpoolctl import threadpool_limits

from support.engines import ENGINES, using
from support.tiers import slow

# Tests run in one process per CPU, where more threads only spin against each other.
threadpool_limits(1, "blas")
# Tests must compile what they test, and leave nothing in the home folder.
os.environ["BITTRUE_CACHE_DIR"] = "off"


@pytest.fixture(params=ENGINES)
def backend(request):
    """Runs a test on the reference backend, then on the native one with each instruction set."""
    with using(request.param) as name:
        yield name


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch):
    """A developer's BITTRUE_* variables must not configure the code under test."""
    for name in list(os.environ):
        if name.startswith("BITTRUE_") and not name.startswith(("BITTRUE_TEST_", "BITTRUE_ISA")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BITTRUE_CACHE_DIR", "off")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("slow"):
        slow()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failing_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failing_skips((yield))


def _failing_skips(report):
    """CI provides everything that tests need, so a skip there is a hole in it."""
    if report.skipped and os.environ.get("BITTRUE_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI does not allow: {report.longrepr}"
    return report
