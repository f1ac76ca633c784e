"""The project as a new user meets it: the wheel, the README's commands and the docs."""

import json
import os
import re
import runpy
import shlex
import sys
import sysconfig
import zipfile

import pytest

from bittrue_service.settings import Settings
from support.harness.server import Server
from support.programs import output_of, program
from support.public_models import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture
def installed(tmp_path):
    """Options that start a server from a built wheel, or from an install that CI has made."""
    if command := os.environ.get("BITTRUE_TEST_COMMAND"):
        return {"command": [command], "cwd": tmp_path}
    output_of(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "wheel")
    path = os.pathsep.join([str(tmp_path / "wheel"), sysconfig.get_path("purelib")])
    # Without `site`, the path file of the editable install is not read.
    command = sys.executable, "-S", "-m", "bittrue_service"
    return {"command": command, "cwd": tmp_path, "env": {"PYTHONPATH": path}}


@pytest.mark.slow
def test_the_documented_calls_work_outside_the_checkout(installed):
    calls = [
        (page.name, *match)
        for page in PAGES
        for match in re.findall(
            r"```sh\n(curl [^`]*)```\s*```json\n([^`]*)```", page.read_text("utf-8")
        )
    ]
    assert calls[0][0] == "README.md"
    with Server(**installed) as server:
        server.until_ready()
        for page, call, reply in calls:
            arguments = shlex.split(
                call.replace("\\\n", "").replace("localhost:8000", server.address)
            )
            printed = output_of(program("curl"), "--noproxy", "*", *arguments[1:])
            assert json.loads(printed) == json.loads(reply), page


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, "pycon")], ids=lambda x: x.name)
def test_python_examples(page, tmp_path):
    """In a process of their own, since an example may register kernels."""
    (tmp_path / "session.txt").write_text("\n".join(blocks(page, "pycon")), "utf-8")
    output_of(sys.executable, "-m", "doctest", tmp_path / "session.txt", cwd=ROOT)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_operator_table_is_current():
    generated = runpy.run_path(ROOT / "scripts/write_operator_table.py")["page"]()
    assert (ROOT / "docs/operators.md").read_text("utf-8") == generated, "run `make docs`"


def test_every_setting_is_documented():
    text = (ROOT / "docs/serving.md").read_text("utf-8")
    for name in Settings.model_fields.keys() - {"models"}:
        assert f"`--{name.replace('_', '-')}`" in text
