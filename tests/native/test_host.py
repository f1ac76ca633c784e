"""CPUs and virtual machines whose reports contradict themselves, or say nothing."""

from types import SimpleNamespace

import llvmlite.binding as llvm
import pytest

from bittrue.native import host, isa, jit

# An Apple M4's word in a Linux guest, and a Cortex-A53's.
M4, A53 = 0xEFB3FFFF, 0x887
# LLVM takes SVE or AVX-512 for this product, if it may.
PRODUCT = """
define void @product(ptr %p) {
%a = load <8 x i64>, ptr %p
%b = mul <8 x i64> %a, %a
store <8 x i64> %b, ptr %p
ret void
}
"""
BELOW_AVX512 = ("sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c")


@pytest.fixture
def on(monkeypatch):
    """Gives the instruction sets on offer there, and the product as compiled for it."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()

    def pretend(triple, cpu, features, platform="linux", word=0):
        libc = SimpleNamespace(getauxval=lambda _: word)
        monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: cpu)
        monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)
        monkeypatch.setattr(host, "sys", SimpleNamespace(platform=platform))
        monkeypatch.setattr(host, "ctypes", SimpleNamespace(CDLL=lambda _: libc, c_ulong=int))
        for module in (jit, isa):
            monkeypatch.setattr(module, "host", host.host.__wrapped__)
        machine = jit.target_machine(isa.Isa())
        code = jit.compile_source(PRODUCT, machine, as_assembly=True)
        return list(isa.available_isas.__wrapped__()), code

    return pretend


@pytest.mark.parametrize(
    ("cpu", "features"),
    [("apple-m4", {"neon": True, "sve": False, "sve2": True}), ("neoverse-v2", {"neon": True})],
)
def test_sve_stays_off_in_a_guest_that_lacks_it(on, cpu, features):
    offered, code = on("aarch64-unknown-linux-gnu", cpu, features, word=M4)
    assert offered == ["neon-dot", "portable"]
    assert "mul" in code and "mul\tz" not in code and "ptrue" not in code


def test_an_old_arm_core_gets_no_dot_product(on):
    assert on("aarch64-unknown-linux-gnu", "cortex-a53", {}, word=A53)[0] == ["portable"]


def test_a_mac_that_reports_nothing_gets_the_dot_product(on):
    assert on("arm64-apple-darwin24.0.0", "apple-m1", {}, "darwin")[0] == ["neon-dot", "portable"]


@pytest.mark.parametrize(
    ("hidden", "fastest"),
    [
        ("amx-tile", "avx512-vnni"),
        ("avx512f", "avx2"),
        ("f16c", "avx2"),
        ("avx", "portable"),
        ("sse4.2", "portable"),
    ],
)
def test_hiding_a_feature_hides_those_that_build_on_it(on, hidden, fastest):
    features = dict.fromkeys((*BELOW_AVX512, *isa.Avx512Vnni.needs), True) | {hidden: False}
    offered, code = on("x86_64-unknown-linux-gnu", "icelake-server", features)
    assert offered[0] == fastest
    assert ("vpmullq" in code) == (fastest == "avx512-vnni")
    assert ("%ymm" in code or "%zmm" in code) == (fastest != "portable")


def test_a_model_name_alone_enables_nothing(on):
    offered, code = on("x86_64-unknown-linux-gnu", "icelake-server", {})
    assert offered == ["portable"]
    assert "\tpmuludq" in code
