"""What a release offered, and what users stored with it. Each folder is named for its commit."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bittrue
from bittrue_service import read_vectors
from released import interface
from support.harness.command import report
from support.harness.server import serving

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/interface.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def today():
    with serving() as demo:
        return json.loads(json.dumps(interface.describe(demo)))


def recorded(release, section):
    return json.loads((release / "interface.json").read_text("utf-8"))[section]


def test_functions_take_the_calls_that_they_took(release, today):
    for name, old in recorded(release, "python").items():
        assert name in today["python"]
        if old is not None:
            new = today["python"][name]
            positional = [each for each in old if not each.startswith("*")]
            assert new[: len(positional)] == positional, name
            assert set(old) <= set(new), name
            assert all("=" in each for each in set(new) - set(old)), name


@pytest.mark.parametrize("section", ["flags", "routes", "requests", "replies", "operators"])
def test_nothing_is_gone(release, today, section):
    now = today[section]
    for name, old in recorded(release, section).items():
        # A kernel that one profile had may have come to them all.
        everywhere = now.get(f"{name.partition(' in ')[0]} in any profile", ())
        assert set(old) <= {*now.get(name, ()), *(everywhere if " in " in name else ())}, name


@pytest.mark.parametrize("name", ["vectors.json", "vectors.npz", "vectors.zip"])
def test_exported_vectors_open_and_hold(release, name):
    cases = read_vectors(release / name).cases
    assert len(cases) == 2
    for case in cases:
        specs = [bittrue.TensorSpec(x.data.dtype, x.quantization) for x in case.outputs]
        (result,) = bittrue.run_op("Conv2D", case.inputs, specs, case.attributes, "xnnpack")
        assert len(np.unique(result.data)) > 2
        np.testing.assert_array_equal(result.data, case.outputs[0].data, strict=True)
    assert report("verify", release / name)["match"]


@pytest.mark.parametrize("name", ["trace", "trace-raw", "trace.npz", "trace.json"])
def test_a_saved_trace_opens_whole(release, name):
    model = release / "repository/plain.tflite"
    verdict = report("verify", model, release / name, "--profile", "xnnpack")
    assert [node["status"] for node in verdict["nodes"]] == ["match"] * 4
    assert report("verify", model, release / name, code=1)["first_divergence"]["node"] == 0


def test_a_repository_opens_whole(release, tmp_path):
    body = json.loads((release / "trace.json").read_text("utf-8"))
    expected = next(x["data"] for x in body["outputs"] if x["name"] == "probabilities")
    best = int(np.argmax(expected))
    body["outputs"] = [{"name": "probabilities", "parameters": {"classification": 1}}]
    with serving(shutil.copytree(release / "repository", tmp_path / "models")) as client:
        index = client.post("/v2/repository/index").json()
        assert {(x["name"], x["version"], x["state"]) for x in index} == {
            ("plain", "1", "READY"),
            ("utf16", "1", "READY"),
            ("windows", "2", "READY"),
        }
        for name in ("utf16", "windows"):
            reply = client.post(f"/v2/models/{name}/infer", json=body).json()
            assert reply["parameters"] == {"profile": "xnnpack", "backend": "reference"}
            assert reply["outputs"][0]["data"] == [f"{expected[best]}:{best}:café n°{best}"]
            assert client.get(f"/v2/models/{name}/config").json()["max_batch_size"] == 4
