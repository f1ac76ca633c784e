"""Instruction sets that this CPU may lack: Arm under qemu-user, and VNNI modelled or compiled."""

import llvmlite.binding as llvm
import numpy as np
import pytest

import bittrue
from bittrue.native import jit
from bittrue.native.isa import Isa, available_isas
from bittrue.native.isa.neon import NeonDot
from bittrue.native.isa.vnni import Avx512Vnni, AvxVnni
from runtime.test_counted_loops import keras_lstm, sequence
from support.case import assert_same
from support.cases.random_cases import OPS, Draw
from support.cases.weighted_cases import STRAINED
from support.engines import SpelledOutVnni
from support.harness.emulation import machine_for
from support.harness.qemu_arm import run_on_arm
from support.models.random_graphs import RandomGraph
from support.oracles import litert
from support.public_models import litert_bytes, model_bytes, random_input


@pytest.fixture
def arm(monkeypatch, tmp_path):
    runs = run_on_arm(monkeypatch, tmp_path)
    yield
    assert runs


@pytest.mark.parametrize("op", OPS)
def test_operators_on_arm(op, arm):
    for seed, dtype in enumerate(["int8", "int8", "uint8"], 700):
        case = Draw(op, seed, dtype).case()
        assert_same(case.run(backend="native"), case.run(), case)


@pytest.mark.parametrize("name", STRAINED)
def test_strained_sums_on_arm(name, arm):
    case = STRAINED[name]()
    assert_same(case.run(backend="native"), litert.run_case(case), case)


@pytest.mark.parametrize("profile", ["xnnpack", "onnxruntime", "mnn", "mindspore", "one"])
def test_other_roundings_on_arm(profile, arm):
    for op in ("Conv2D", "Add"):
        case = Draw(op, 701).case().but(attributes={})
        chosen = f"{profile},litert"
        assert_same(case.run(chosen, "native"), case.run(chosen), case)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("isa", [NeonDot(), Isa()], ids=lambda isa: isa.name)
def test_random_networks_on_arm(isa, dtype, monkeypatch, tmp_path):
    runs, network = run_on_arm(monkeypatch, tmp_path, isa), RandomGraph(77, dtype, steps=20)
    results = bittrue.load(network.model()).run(network.feeds)
    assert_same(list(results.values()), list(litert.run(network.model(), network.feeds).values()))
    assert runs


@pytest.mark.parametrize(
    "name",
    ["mobilenet_v2_224_int8", "mobilenet_v1_224_embed_uint8", "ds_cnn_s_int16x8", "dtln_lstm_int8"],
)
def test_public_models_on_arm(name, monkeypatch, tmp_path):
    runs = run_on_arm(monkeypatch, tmp_path)
    model = bittrue.load(model_bytes(name))
    feeds = {spec.name: random_input(spec, 0) for spec in model.inputs}
    expected = litert.run(litert_bytes(name), feeds)
    assert_same(list(model.run(feeds).values()), list(expected.values()))
    assert runs


class ModelledAvxVnni(SpelledOutVnni, AvxVnni):
    pass


@pytest.mark.parametrize("name", STRAINED)
def test_strained_sums_on_avx_vnni(name, monkeypatch):
    isa = available_isas().get("avx-vnni") or ModelledAvxVnni()
    monkeypatch.setattr("bittrue.native.backend.current_isa", lambda: isa)
    case = STRAINED[name]()
    assert_same(case.run(backend="native"), litert.run_case(case), case)


def x86_machine(cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple("x86_64-linux-gnu").create_target_machine(cpu)


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2D"])
@pytest.mark.parametrize(
    ("isa", "machine", "register", "instructions"),
    [
        (Avx512Vnni, lambda: x86_machine("cascadelake"), "%zmm", ["vpdpbusd", "vpmuludq", "vpack"]),
        (AvxVnni, lambda: x86_machine("alderlake"), "%ymm", ["{vex}\tvpdpbusd", "vpmuludq"]),
        (
            NeonDot,
            lambda: machine_for("aarch64", features="+dotprod"),
            "v",
            ["sdot", "umull", "sqxtn"],
        ),
    ],
    ids=["avx512-vnni", "avx-vnni", "neon-dot"],
)
def test_each_set_compiles_to_its_instructions(
    op, isa, machine, register, instructions, monkeypatch
):
    class Compiled(Exception):
        pass

    def compile_elsewhere(source, _isa):
        raise Compiled(jit.compile_source(source, machine(), as_assembly=True))

    monkeypatch.setattr("bittrue.native.backend.current_isa", isa)
    monkeypatch.setattr("bittrue.native.routine.compile_object", compile_elsewhere)
    with pytest.raises(Compiled) as compiled:
        Draw(op, 0).case(depth=64, channels=64).run(backend="native")
    lines = str(compiled.value).splitlines()
    for instruction in instructions:
        assert any(instruction in line and register in line for line in lines), instruction


def test_an_arm_run_that_goes_wrong_is_noticed(monkeypatch, tmp_path):
    class Unsigned(NeonDot):
        def _add_quad_products(self, total, values, weights):
            operands = [values.view(np.int8), weights.view(np.int8)]
            return total.call("aarch64.neon.udot.v4i32.v16i8", operands, np.int32)

    run_on_arm(monkeypatch, tmp_path, Unsigned())
    case = Draw("Conv2D", 0).case()
    assert (case.run(backend="native") != case.run()).any()


@pytest.mark.slow
@pytest.mark.parametrize("is_fused", [False, True])
def test_a_keras_lstm_on_arm(is_fused, arm):
    content, feeds = keras_lstm(is_fused, 4, (28,)), sequence(4)
    results = (bittrue.load(content, backend=x).run(feeds) for x in ("native", "reference"))
    assert_same(*(list(each.values()) for each in results))
