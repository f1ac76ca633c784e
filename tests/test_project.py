"""The project as a new user meets it: the wheel, the README's commands and the docs."""

import json
import os
import re
import runpy
import shlex
import sys
import sysconfig
import zipfile

import numpy as np
import pytest
from tokenizers import Tokenizer

from bittrue_service.settings import Settings
from support.harness.server import Server
from support.oracles import onnxruntime as oracle
from support.programs import output_of, program
from support.public_models import ROOT, downloaded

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


def as_the_readme_says(topic):
    """Runs the block of one command and one call that mentions the topic. Returns the reply."""
    (block,) = (x for x in blocks(PAGES[0], "sh") if topic in x)
    command, call = map(shlex.split, block.splitlines())
    assert (command[:2], call[0]) == (["bittrue", "serve"], "curl")
    with Server(*command[2:]) as server:
        arguments = (x.replace("localhost:8000", server.until_ready().address) for x in call[1:])
        return json.loads(output_of(program("curl"), "--noproxy", "*", *arguments, cwd=ROOT))


@pytest.mark.slow
def test_the_readmes_photo():
    assert as_the_readme_says("image/png") in map(json.loads, blocks(PAGES[0], "json"))


def test_the_readmes_sentence():
    """Against ONNX Runtime, with weights that cannot saturate its kernels on a CPU without VNNI."""
    model, tokenizer = (
        downloaded("Xenova/all-MiniLM-L6-v2", name)
        for name in ("onnx/model_quantized.onnx", "tokenizer.json")
    )
    (embedding,) = as_the_readme_says("/v1/embeddings")["data"]
    encoding = Tokenizer.from_file(tokenizer).compile().encode("A kitten naps in the sun.")
    ids = np.trim_zeros(np.int64(encoding.ids))[None]
    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    exact = oracle.with_unsigned_weights(oracle.onnx.load(model)).SerializeToString()
    mean = oracle.ort.InferenceSession(exact).run(None, feeds)[0][0].mean(0)
    # The last bit of a float can flip a quantized value, so the two drift apart a little.
    assert 0.995 < mean @ embedding["embedding"] / np.linalg.norm(mean) < 1 + 1e-6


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
