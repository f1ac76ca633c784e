"""The CPU that this process runs on, in LLVM's names."""

import ctypes
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

# Linux's word of hardware capabilities, and on Arm its bits for all that our code can use.
_AT_HWCAP = 16
_ARM_CAPABILITIES = {"neon": 1 << 1, "lse": 1 << 8, "dotprod": 1 << 20}
# A virtual machine may hide a feature and still show those that build on it.
_X86_PREREQUISITES = {
    "avx": ("sse3", "ssse3", "sse4.1", "sse4.2"),
    "avx2": ("avx",),
    "fma": ("avx",),
    "avx512f": ("avx2", "fma", "f16c"),
}


@dataclass(frozen=True)
class Host:
    triple: str
    # LLVM enables all that this model has, unless `features` denies it.
    cpu: str
    features: Mapping[str, bool]
    # The model to schedule instructions for. It enables nothing.
    tuning: str

    @property
    def architecture(self) -> str:
        return _architecture(self.triple)


@cache
def host() -> Host:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, model = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if _architecture(triple) == "aarch64":
        # LLVM's report on Arm leaves out most of what a model implies, and a guest may lack that.
        return Host(triple, "generic", _arm_features(), model)
    features = _reported_features()
    return Host(triple, model if features else "", features, model)


def _architecture(triple: str) -> str:
    return triple.partition("-")[0].replace("arm64", "aarch64")


def _arm_features() -> dict[str, bool]:
    if sys.platform == "linux":
        word = ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP))
        return {name: bool(word & bit) for name, bit in _ARM_CAPABILITIES.items()}
    # Every Mac with an Arm CPU has them all.
    return {name: name == "neon" or sys.platform == "darwin" for name in _ARM_CAPABILITIES}


def _reported_features() -> dict[str, bool]:
    features: dict[str, bool] = {}
    with suppress(RuntimeError):
        features = dict(sorted(llvm.get_host_cpu_features().items()))
    for name, needed in _X86_PREREQUISITES.items():
        if name in features and not all(map(features.get, needed)):
            features[name] = False
    return features
