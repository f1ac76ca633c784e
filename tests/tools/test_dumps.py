"""`bittrue trace` writes dumps, and `bittrue verify` reads them however they are named."""

import json
import zipfile
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest

from support.harness.command import CHAIN_NAMES, CHAIN_VALUES, chain_model, invoke, refusal, report
from support.models.graphs import write_repository
from support.models.stateful import streaming_model

QUICK = "--backend", "reference"
RIGHT = [np.int8(values).tobytes() for values in CHAIN_VALUES]
# The middle node is wrong by one, and the last is right for that.
WRONG = [RIGHT[0], np.int8([23, -2]).tobytes(), np.int8([21]).tobytes()]
HOSTILE = ("../../outside", "/tmp/[bold red]x[/]\x1b[2J\n\u202e", "日本" + "long/" * 100)


@pytest.fixture(autouse=True)
def _files():
    Path("model.tflite").write_bytes(chain_model())
    Path("x.json").write_text("[1, 2]")


def verify(files, *flags):
    write_repository(Path("dumps"), files)
    return "verify", "model.tflite", "dumps", "-i", "x.json", *QUICK, *flags


def statuses(verdict):
    return [node["status"] for node in verdict["nodes"]]


NAMINGS = {
    "underscores": ["net_dense_MatMul_net_dense_BiasAdd", "net_twice", "StatefulPartitionedCall_0"],
    "folders": CHAIN_NAMES,
    "percent": [quote(name, safe="") for name in CHAIN_NAMES],
    "lower case": ["net-dense-matmul--net-dense-biasadd", "nettwice", "statefulpartitionedcall0"],
    "first name": ["net_dense_MatMul", "net.twice", "StatefulPartitionedCall"],
    "counted": ["7_net_dense_MatMul", "08-net_twice", "9_StatefulPartitionedCall_0"],
    "tensors": ["tensor_2", "t3", "Tensor005"],
    "nodes": ["node0", "layer_1_out", "op2_output0"],
    "operators": ["00_FULLY_CONNECTED", "01_ADD", "node2_FullyConnected_0"],
    "bare tensors": ["2", "3", "5"],
    "bare nodes": ["000", "001", "002"],
    "in a folder": ["run1/node0", "run1/node1", "run1/node2"],
}


@pytest.mark.parametrize("naming", NAMINGS)
def test_ways_to_name_a_dump(naming):
    files = {f"{stem}.bin": x for stem, x in zip(NAMINGS[naming], WRONG, strict=True)}
    verdict = report(*verify(files), code=1)
    assert statuses(verdict) == ["match", "faulty", "inherited"] and verdict["ignored"] == []


def test_a_name_that_was_cut_to_fit_and_names_that_are_numbers():
    Path("model.tflite").write_bytes(chain_model(["very/" * 99 + "long", "0", "1"]))
    files = {"very_" * 50: WRONG[0], "0.bin": WRONG[1], "1.bin": WRONG[2]}
    assert statuses(report(*verify(files), code=1)) == ["match", "faulty", "inherited"]


def test_files_that_match_nothing_are_listed():
    strays = {"log.txt": "ok", "other.bin": "?", "node9.bin": "?", "node1_Conv2D.bin": "?"}
    strays |= {"tensor6.bin": "", "notes.json": '{"board": "A"}'}
    command = verify({"node0.bin": RIGHT[0], "._node1.bin": "?", **strays})
    verdict = report(*command)
    assert statuses(verdict) == ["match", "unchecked", "unchecked"]
    assert sorted(x["file"] for x in verdict["ignored"]) == [f"dumps/{x}" for x in sorted(strays)]
    printed = invoke(*command).stdout
    assert all(name in printed for name in strays) and "Checked 1 of 3" in printed


@pytest.mark.parametrize(
    ("files", "fragment"),
    [
        ({"other.bin": RIGHT[0]}, "dumps/other.bin: matches no tensor"),
        ({"node0.bin": b"123"}, "has 3 bytes, but"),
        ({"node0.json": "[0.5, 1]"}, "holds 0.5 at index 0"),
        ({"node1.bin": RIGHT[1], "tensor3.bin": WRONG[1]}, "they differ"),
        ({"0.bin": RIGHT[0]}, "--numbered-by"),
    ],
)
def test_doubt_is_an_error_and_not_a_verdict(files, fragment):
    assert fragment in refusal(*verify(files))


def test_saying_what_a_file_is():
    assert report(*verify({"0.bin": RIGHT[0]}, "--numbered-by", "node"))["match"]
    Path("out.bin").write_bytes(WRONG[2])
    named = f"{CHAIN_NAMES[2]}=out.bin"
    verdict = report("verify", "model.tflite", named, "-i", "x.json", *QUICK, code=1)
    assert statuses(verdict) == ["unchecked", "unchecked", "undetermined"]
    assert "--input" in refusal("verify", "model.tflite", named)
    lone = report("verify", "model.tflite", "out.bin", "-i", "x.json", *QUICK, code=1)
    assert lone["nodes"] == verdict["nodes"]
    write_repository(Path("ports"), {"input.bin": bytes([1, 2]), "output_0.bin": WRONG[2]})
    assert report("verify", "model.tflite", "ports", *QUICK, code=1)["nodes"] == verdict["nodes"]


def test_an_input_given_twice_must_agree():
    files = {"input.bin": bytes([1, 2]), "node0.bin": RIGHT[0]}
    assert report(*verify(files))["match"]
    assert "dumps/input.bin and --input" in refusal(*verify(files | {"input.bin": bytes([1, 3])}))


def test_forcing_tells_of_an_earlier_runs_tensors():
    trace = "trace", "model.tflite", "-o", "dumps", "--force", *QUICK
    assert invoke(*trace).stderr == invoke(*trace, "--seed", 1).stderr == ""
    assert "still holds 2 tensors" in invoke(*trace, "--tensor", "node1").stderr
    assert len(list(Path("dumps").iterdir())) == 4
    assert "must be a folder" in refusal("run", "model.tflite", "-o", "mask.png")


def test_names_that_sanitise_alike_are_not_guessed():
    Path("model.tflite").write_bytes(chain_model(["a/b", "a:b", "c"]))
    assert "could be 'a/b' or 'a:b'" in refusal(*verify({"a_b.bin": RIGHT[0]}))


@pytest.mark.parametrize(
    "names",
    [CHAIN_NAMES, HOSTILE, ("file", "arr_0", "FILE"), ("/conv/Conv_output_0", "C:/x", "//y")],
    ids=range(4),
)
@pytest.mark.parametrize("target", [["a/b"], ["a/b", "--raw"], ["a/b.npz"], ["a/b.json"]], ids=str)
def test_verify_reads_what_trace_writes(names, target):
    Path("model.tflite").write_bytes(chain_model(names))
    invoke("trace", "model.tflite", "x.json", *QUICK, "-o", *target)
    verdict = report("verify", "model.tflite", target[0], *QUICK)
    assert statuses(verdict) == ["match"] * 3 and verdict["ignored"] == []
    assert report("run", "model.tflite", target[0], *QUICK)["outputs"][0]["data"] == [20]
    written = {x for x in Path().rglob("*") if x.is_file()} - {Path("model.tflite"), Path("x.json")}
    assert all(Path(target[0]) in (x, x.parent) for x in written)
    if target[0].endswith("npz"):
        members = zipfile.ZipFile(target[0]).namelist()
        assert not any(".." in name or name.startswith(("/", "C:")) for name in members)


def test_what_trace_writes():
    for target in ("dumps", "t.npz", "t.json"):
        invoke("trace", "model.tflite", "x.json", *QUICK, "-o", target)
    expected = [[[1, 2]], *CHAIN_VALUES]
    assert [np.load(x).tolist() for x in sorted(Path("dumps").iterdir())] == expected
    assert [np.load("t.npz")[name].tolist() for name in ("in:0", *CHAIN_NAMES)] == expected
    assert json.loads(Path("t.json").read_text())["outputs"][1]["data"] == [22, -2]
    invoke("trace", "model.tflite", "x.json", *QUICK, "--tensor", "node1", "-o", "one.bin")
    assert Path("one.bin").read_bytes() == RIGHT[1]


def test_nothing_is_overwritten_unasked_or_through_a_link():
    trace = "trace", "model.tflite", *QUICK
    assert "x.json exists" in refusal(*trace, "-o", "x.json")
    Path("dumps").mkdir()
    Path("dumps/node001_net_twice.npy").symlink_to("../x.json")
    assert "is not empty" in refusal(*trace, "-o", "dumps")
    invoke(*trace, "-o", "dumps", "--force")
    assert Path("x.json").read_text() == "[1, 2]"


def test_free_sizes(models):
    Path("x.json").write_text("[5, 6, 7]")
    invoke("trace", models / "echo_int16.tflite", "x.json", "-o", "free", "--raw")
    assert report("verify", models / "echo_int16.tflite", "free")["match"]


def test_names_stay_text():
    Path("model.tflite").write_bytes(chain_model([*HOSTILE[:2], ":smile:"]))
    Path("labels.txt").write_text("[link=x]a\x1b]0;title\x07")
    invoke("trace", "model.tflite", "-o", "dumps", *QUICK)
    Path("dumps/[red]\x1b[2J.bin").write_text("?")
    for arguments in (["inspect", "--tensors"], ["trace"], ["verify", "dumps"]):
        printed = invoke(arguments[0], "model.tflite", *arguments[1:], *QUICK).stdout
        assert r"/tmp/[bold red]x[/]\x1b[2J\n\u202e" in printed and ":smile:" in printed
        assert printed.replace("\n", "").isprintable()
    assert "\x1b" not in refusal("run", "model.tflite", "dumps/[red]\x1b[2J.bin", *QUICK)


def test_a_state_is_an_input_only_where_it_is_marked_as_one():
    Path("model.tflite").write_bytes(streaming_model())
    Path("x.json").write_text('{"x": [1], "past": [2, 3]}')
    for target in ("t", "t.npz", "t.json"):
        traced = report("trace", "model.tflite", "x.json", "-o", target, *QUICK)
        assert traced["outputs"][-1]["max"] == 2 + 2 * 3 + 3 * 1
        assert report("verify", "model.tflite", target, *QUICK)["match"]
    # From the first state, [5, 7], the input 1 leads to [7, 1].
    Path("x.json").write_text("[1]")
    assert report(*verify({"past.bin": bytes([7, 1])}))["match"]
    report(*verify({"past.bin": bytes([5, 7])}), code=1)
