"""The examples in docs/command-line.md, docs/client.md and docs/operators/recurrent.md."""

import doctest
import re
import shlex
import shutil

import numpy as np

import bittrue
from bittrue_service.repository.layout import DEMO
from support.harness.command import invoke
from support.models.stateful import streaming_model
from support.public_models import ROOT


def test_the_command_lines():
    shutil.copytree(DEMO / "digits", "digits")
    page = (ROOT / "docs/command-line.md").read_text("utf-8")
    session = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    steps = re.findall(r"\$ bittrue (.*)\n([^$]*)(?:\$ echo \$\?\n(\d+)\n)?", session)
    assert len(steps) == session.count("$ bittrue") > 0
    for line, shown, code in steps:
        printed = invoke(*shlex.split(line), code=int(code or 0)).stdout
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(shown, printed, flags), printed


def test_the_clients_scripts(server, capsys):
    page = (ROOT / "docs/client.md").read_text("utf-8")
    examples = re.findall(r"```python\n([^`]*)```\s*```text\n([^`]*)```", page)
    assert len(examples) == page.count("```python") > 0
    for script, shown in examples:
        assert '"http://localhost:8000"' in script
        exec(script.replace('"http://localhost:8000"', f"{server.url!r}, api_key='secret'"), {})
        assert capsys.readouterr().out == shown


def test_feeding_a_state_back():
    page = (ROOT / "docs/operators/recurrent.md").read_text("utf-8")
    (script,) = re.findall(r"```python\n([^`]*)```", page)
    model = bittrue.load(streaming_model(), backend="reference")
    names = {"model": model, "frames": np.int8([1, 2, 3]).reshape(3, 1, 1)}
    exec(script, names)
    assert names["result"]["y"].tolist() == [[1 * 1 + 2 * 2 + 3 * 3]]
