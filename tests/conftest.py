import gc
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


def pytest_addoption(parser):
    parser.addoption("--passed", metavar="FILE", help="leave out the tests it lists, and add to it")


def _list_of_passed(config):
    name = config.getoption("passed")
    return name and config.rootpath / name


def pytest_collection_modifyitems(config, items):
    if (file := _list_of_passed(config)) and file.exists():
        passed = set(file.read_text().splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_collection_finish():
    # Each load and unload collects garbage, which need not walk thousands of tests every time.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = _failing_skips((yield))
    if (file := _list_of_passed(item.config)) and report.when == "call" and report.passed:
        with file.open("a") as lines:
            lines.write(f"{item.nodeid}\n")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failing_skips((yield))


def _failing_skips(report):
    """CI provides everything that tests need, so a skip there is a hole in it."""
    if report.skipped and os.environ.get("BITTRUE_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI does not allow: {report.longrepr}"
    return report
