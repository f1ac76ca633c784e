"""Real AVX-512 VNNI code in Bochs, and Arm code under qemu-user, against the reference kernels."""

from functools import cache, partial

import numpy as np
import pytest

import bittrue
from bittrue.native.isa import Isa
from bittrue.native.isa.vnni import Avx512Vnni
from support.case import assert_same
from support.cases.emulated_cases import MODELS, NETWORKS
from support.cases.random_cases import Draw
from support.harness.bochs import run_in_bochs
from support.harness.qemu_arm import run_on_arm
from support.oracles import litert
from support.public_models import litert_bytes, model_bytes, random_input

CPUS = {
    "avx512-vnni": run_in_bochs,
    "neon-dot": run_on_arm,
    "avx512-vnni without vbmi": partial(run_in_bochs, has_vbmi=False),
    "portable on arm": partial(run_on_arm, isa=Isa()),
}
RUNS = [
    *((name, cpu) for name in MODELS for cpu in ("avx512-vnni", "neon-dot")),
    ("random int8", "avx512-vnni without vbmi"),
    *((name, "portable on arm") for name in NETWORKS),
]


@cache
def reference(name):
    content, feeds, profile = MODELS[name]()
    return content, feeds, profile, bittrue.load(content, profile, "reference").run(feeds)


@pytest.fixture(autouse=True)
def _no_fallback(monkeypatch):
    """A kernel that gave up would leave the right answer, from the reference kernels."""
    monkeypatch.delattr("bittrue.runtime.planning.plan.run_by_reference")


@pytest.mark.parametrize(("name", "cpu"), RUNS)
def test_small_models(name, cpu, monkeypatch, tmp_path):
    runs = CPUS[cpu](monkeypatch, tmp_path)
    content, feeds, profile, expected = reference(name)
    model = bittrue.load(content, profile, threads=1)
    for output, values in model.run(feeds).items():
        assert_same(values, expected[output], output)
    assert runs
    assert name not in NETWORKS or model.backend == "native"


@pytest.mark.parametrize("name", ["mobilenet_v2_224_int8", "ds_cnn_s_int16x8", "dtln_lstm_int8"])
def test_public_models_in_bochs(name, monkeypatch, tmp_path):
    runs = run_in_bochs(monkeypatch, tmp_path)
    model = bittrue.load(model_bytes(name))
    feeds = {spec.name: random_input(spec, 0) for spec in model.inputs}
    expected = litert.run(litert_bytes(name), feeds)
    assert_same(list(model.run(feeds).values()), list(expected.values()))
    assert runs


def test_a_wrong_vnni_kernel_is_noticed(monkeypatch, tmp_path):
    class Swapped(Avx512Vnni):
        def add_quad_products(self, acc, values, weights):
            return super().add_quad_products(acc, weights, values)

    run_in_bochs(monkeypatch, tmp_path, Swapped())
    case = Draw("Conv2D", 0).case(depth=64, channels=64)
    assert np.mean(case.run(backend="native") != case.run()) > 0.1
