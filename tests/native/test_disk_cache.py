"""The disk cache saves compiling, and whatever is wrong with it never changes a result."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import bittrue
from bittrue import Quantization, Tensor
from bittrue.native import compiled_graph, disk_cache
from bittrue.native.driver import driver
from support.case import assert_same
from support.cases.random_cases import Draw
from support.engines import ISAS, using
from support.oracles import litert

CASE = Draw("Conv2D", 1).case(depth=8, channels=9, activation="NONE")


@pytest.fixture
def folder(monkeypatch, tmp_path):
    driver()
    monkeypatch.setenv("BITTRUE_CACHE_DIR", str(tmp_path / "a cache"))
    return tmp_path / "a cache" / f"code-{os.geteuid()}"


def compiles(case=CASE, profile=None):
    """Whether loading generated code. The result must be right either way."""
    with mock.patch.object(compiled_graph, "generate", wraps=compiled_graph.generate) as generate:
        model = bittrue.load(case.model(), profile)
    expected = case.run(profile) if profile else litert.run_case(case)
    assert_same(model.run(case.feeds)["output"], expected)
    return generate.called


def test_a_second_load_generates_nothing_and_the_files_are_private(folder):
    assert [compiles(), compiles()] == [True, False]
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.iterdir())]
    assert modes == [0o700, 0o600]


def with_input(position, **changes):
    fields = {
        "data": CASE.inputs[position].data,
        "quantization": CASE.inputs[position].quantization,
    }
    inputs = list(CASE.inputs)
    inputs[position] = Tensor(**fields | changes)
    return CASE.but(inputs=inputs)


def test_all_that_decides_the_code_is_in_the_key(folder, monkeypatch):
    weights, source = CASE.inputs[1].data.copy(), CASE.inputs[0]
    weights.flat[-1] ^= 64
    moved = Quantization(source.quantization.scale, source.quantization.zero_point ^ 1)
    assert compiles()
    for other in (
        with_input(1, data=weights),
        with_input(2, data=CASE.inputs[2].data + 50),
        with_input(0, quantization=moved),
        with_input(0, data=np.tile(source.data, (1, 2, 1, 1))),
        CASE.but(attributes=CASE.attributes | {"activation": "RELU"}),
    ):
        assert compiles(other)
    assert compiles(profile="xnnpack")
    for name in ISAS:
        with using(name):
            compiles()
    assert len(list(folder.iterdir())) == 6 + len(ISAS)
    with mock.patch.object(compiled_graph, "target_name", return_value="another CPU"):
        assert compiles()
    assert not compiles()
    monkeypatch.setattr(disk_cache, "_version", lambda: b"another release")
    assert compiles()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:20],
        lambda content: content[:-1],
        lambda content: content + b"\0",
        lambda content: bytes(len(content)),
        lambda content: content[:900] + bytes([content[900] ^ 1]) + content[901:],
    ],
    ids=["empty", "cut early", "cut late", "longer", "zeros", "one bit"],
)
def test_a_damaged_file_is_replaced(folder, damage):
    compiles()
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_sound_file_under_another_name_is_not_taken(folder):
    compiles(profile="xnnpack")
    (other,) = folder.iterdir()
    compiles()
    (own,) = set(folder.iterdir()) - {other}
    other.replace(own)
    assert compiles()


@pytest.mark.parametrize("fault", ["open folder", "open file", "foreign", "link", "pipe"])
def test_what_another_user_could_have_written_is_not_run(folder, fault, monkeypatch):
    compiles()
    (file,) = folder.iterdir()
    if fault == "foreign":
        folder.rename(folder.with_name("code-12345"))
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    elif fault == "link":
        folder.symlink_to(folder.rename(folder.with_name("elsewhere")))
    elif fault == "pipe":
        file.unlink()
        os.mkfifo(file, 0o600)
    else:
        (folder if fault == "open folder" else file).chmod(0o777)
    assert compiles()


def test_a_cache_that_cannot_be_written_costs_only_time(folder, monkeypatch):
    with mock.patch.object(os, "replace", side_effect=OSError(28, "No space left on device")):
        assert compiles()
    assert list(folder.iterdir()) == []
    (folder / "a file").touch()
    monkeypatch.setenv("BITTRUE_CACHE_DIR", str(folder / "a file"))
    assert [compiles(), compiles()] == [True, True]


def test_where_the_cache_is_by_default_and_how_it_is_switched_off(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", "relative, and so ignored")
    monkeypatch.setenv("BITTRUE_CACHE_DIR", " Off ")
    assert compiles() and not list(tmp_path.iterdir())
    monkeypatch.delenv("BITTRUE_CACHE_DIR")
    assert compiles() and list(tmp_path.glob("home/.cache/bittrue/*/*.code"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "common"))
    assert compiles() and list(tmp_path.glob("common/bittrue/*/*.code"))


def test_the_files_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        disk_cache.write(key, [key.encode() * 1000])
        os.utime(folder / disk_cache._file_name(key), (age, age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    assert disk_cache.read("a") == [b"a" * 1000]
    disk_cache.write("d", [b"d" * 1000])
    assert [key for key in "abcd" if disk_cache.read(key)] == ["a", "c", "d"]
    assert (folder / "notes.txt").exists()


def test_a_reader_among_writers_sees_only_whole_files(folder):
    def write_and_read(number):
        disk_cache.write("key", [bytes([number]) * 300_000, b""])
        first, second = disk_cache.read("key")
        return len(first), len(set(first)), len(second)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(24))) == {(300_000, 1, 0)}


def test_code_is_shared_only_if_the_files_are_those_that_were_imported(monkeypatch, tmp_path):
    version, source = disk_cache._version.__wrapped__, tmp_path / "kernel.py"
    monkeypatch.setattr(disk_cache, "_PACKAGE", tmp_path)
    assert version() != version()
    source.write_text("first")
    monkeypatch.setattr(disk_cache, "_IMPORTED", source.stat().st_ctime_ns)
    assert version() == version()
    monkeypatch.setattr(disk_cache, "_IMPORTED", source.stat().st_ctime_ns - 1)
    assert version() != version()
