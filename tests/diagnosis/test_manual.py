"""The examples on the pages about diagnosis run, and print what the pages say."""

import re
import shlex
from contextlib import chdir

import pytest

from bittrue.conformance.faults.catalog import FAULTS
from support.harness.server import Server
from support.programs import output_of, program
from support.public_models import ROOT


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running.until_ready()


@pytest.mark.parametrize("page", ["finding-a-divergence.md", "operator-testing.md"])
def test_examples(server, page, tmp_path, capsys):
    text = (ROOT / "docs" / page).read_text("utf-8").replace("localhost:8000", server.address)
    for call in re.findall(r"```sh\ncurl ([^`]* -o [^`]*)```", text):
        output_of(program("curl"), "--noproxy", "*", *shlex.split(call), cwd=tmp_path)
    ((code, printed),) = re.findall(r"```python\n([^`]*)```\s*```text\n([^`]*)```", text)
    with chdir(tmp_path):
        exec(code, {})
    assert capsys.readouterr().out.split() == printed.split()


def test_every_fault_is_listed():
    text = (ROOT / "docs/finding-a-divergence.md").read_text("utf-8")
    assert all(f"`{each.name}`" in text and f"`{each.kind}`" in text for each in FAULTS.values())
