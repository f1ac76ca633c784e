"""MindSpore Lite's .ms files: generated ones against the real runtime, and cases worked by hand."""

import struct

import numpy as np
import pytest

import bittrue
from bittrue import InvalidModel, LimitExceeded, Quantization, Unsupported
from bittrue.formats import read_model
from support.case import assert_close, assert_informative, assert_same
from support.cases.mindspore_cases import (
    CASES,
    FSE,
    entropy_coded,
    mindspore_case,
    weight_codings,
    window,
)
from support.models.graphs import GraphBuilder
from support.models.vendor_files import MsFile
from support.oracles import vendors

# The runtime's approximations, as a share of the result's largest magnitude.
TOLERANCES = {"Cos": 2e-3, "Rsqrt": 4e-4, "Activation": 1e-4}


@pytest.mark.parametrize("name", CASES)
def test_equals_the_runtime(name):
    pieces = list(mindspore_case(name).pieces())
    answers = vendors.run(vendors.MINDSPORE, [(bytes(piece), piece.feeds) for _, piece in pieces])
    for (label, piece), theirs in zip(pieces, answers, strict=True):
        ours = bittrue.load(bytes(piece), "mindspore-x86", "reference").run(piece.feeds)
        assert ours.keys() == theirs.keys()
        for key, values in theirs.items():
            if "int8" in name:
                assert_informative(values)
                assert_same(ours[key], values, label)
            else:
                assert_close(ours[key], values, TOLERANCES.get(label.split()[0], 1e-5), label)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if "int8" in name])
def test_int8_files_run_on_native_kernels(name):
    file = mindspore_case(name)
    native, reference = (
        bittrue.load(bytes(file), "mindspore-x86", backend).run(file.feeds)
        for backend in ("native", "reference")
    )
    assert_same(list(native.values()), list(reference.values()))


def test_the_x86_add_differs_only_in_whole_vectors(backend):
    """-6 / 4 is a tie. The AVX2 kernel cuts its negative products toward zero, and so misses it."""
    f = MsFile()
    a, b = (f.input(np.full(19, value, np.int8), (1, 0)) for value in (-6, 0))
    f.add("AddFusion", a, b, info=(4, 0))
    results = {
        x: bittrue.load(bytes(f), x, backend).run(f.feeds)["t2"] for x in (None, "mindspore-x86")
    }
    assert results[None].tolist() == [-2] * 19
    assert results["mindspore-x86"].tolist() == [-1] * 16 + [-2] * 3


@pytest.mark.parametrize("stored", [4, 19, 32])
def test_the_x86_add_finds_its_vectors_again_for_a_free_size(backend, stored):
    g, shape, unit = GraphBuilder(), (1, 1, stored, 1), Quantization(1)
    x = g.input("x", shape, signature=(1, 1, -1, 1), quantization=unit)
    # A convolution may take the Add into its own kernel.
    zeros = g.node("Conv2D", [x, g.constant([[[[0]]]], quantization=unit)], "zeros", shape)
    y = g.node("Add", [zeros, x], "y", shape, quantization=Quantization(4))
    model = bittrue.load(g.model(y), "mindspore-x86", backend)
    for in_vectors, rest in [(0, 4), (0, 15), (16, 3), (32, 0), (32, 8)]:
        result = model.run({"x": np.full((1, 1, in_vectors + rest, 1), -6, np.int8)})["y"]
        assert result.ravel().tolist() == [-1] * in_vectors + [-2] * rest


def test_every_weight_coding_in_a_convolution():
    f, rng = MsFile(), np.random.default_rng(0)
    x = f.input(rng.normal(size=(1, 3, 3, 8)))
    codings = weight_codings(f, rng, (4, 3, 3, 8))
    outputs = [f.add("Conv2DFusion", x, weights, **window(8, 4)) for weights, _ in codings.values()]
    model = bittrue.load(bytes(f), backend="reference")
    assert model.profile == "mindspore"
    results = model.run(f.feeds)
    for output, (name, (_, weights)) in zip(outputs, codings.items(), strict=True):
        expected = (weights * f.feeds["t0"]).sum((1, 2, 3)).astype(np.float32)
        assert_close(results[f"t{output}"].ravel(), expected, 1e-5, name)


def test_unknown_operators_are_listed_by_mindspores_names():
    f = MsFile()
    f.add("Mfcc", f.add("LSTM", f.input(np.zeros(1))))
    with pytest.raises(Unsupported, match=r"LSTM: .* \(node 0\) \| Mfcc: "):
        bittrue.load(bytes(f))


def test_an_int8_kernel_that_is_not_established_is_refused():
    f = MsFile()
    f.add("Abs", f.input(np.zeros(4, np.int8), (1, 0)), info=(1, 0))
    with pytest.raises(Unsupported, match=r"node 0 \(Abs\): its int8 kernel"):
        bittrue.load(bytes(f))


SOUND = entropy_coded([0, 1, 2, 3] * 20, [9, 40, 14, 1], [1, 2, 3, 4])
# One symbol has every state, so that any number of values takes no bits.
ENDLESS = entropy_coded([0], [64, 0], [1, 2])


@pytest.mark.parametrize(
    ("data", "count", "error", "message"),
    [
        (SOUND, 200, InvalidModel, "end too soon"),
        (SOUND[:-9], 80, InvalidModel, "end too soon"),
        ([*SOUND[:8], 10, *SOUND[9:]], 80, InvalidModel, "do not fill 64 states"),
        ([*struct.pack("<HH", 4, 40), *SOUND[4:]], 80, InvalidModel, r"2\^40 states"),
        ([*SOUND[:-1], 65], 80, InvalidModel, "65 bits"),
        (ENDLESS, 2**28, LimitExceeded, "times the file's size"),
    ],
)
def test_damaged_entropy_codes(data, count, error, message):
    f = MsFile()
    weights = f.tensor("float32", [count], data=data, weightQuantCompressType=FSE)
    f.add("AddFusion", f.input(np.zeros(1)), weights)
    with pytest.raises(error, match=message):
        bittrue.load(bytes(f))


def test_truncation_at_every_length():
    f = MsFile()
    f.add("AddFusion", f.input(np.zeros(2)), f.constant([1.0, 2.0]))
    content = bytes(f)
    # The last bytes are padding, or a name that nothing reads.
    for length in range(len(content) - 16):
        with pytest.raises(InvalidModel):
            read_model(content[:length])
