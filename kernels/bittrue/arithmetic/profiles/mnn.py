"""MNN's CPU backend on x86-64, and its lowering for Huawei's NPU."""

import numpy as np

from bittrue.arithmetic import real
from bittrue.arithmetic.rounding import clamp
from bittrue.arithmetic.rules import Elementwise, Formula, Profile
from bittrue.call import Call
from bittrue.tensor import Array

_CODE_LIMITS = (-127, 127)


def _clip_then_scale(call: Call) -> Formula:
    """The NPU's graph has no place for a zero point."""

    def decode(codes: Array, scale: Array) -> Array:
        decoded: Array = clamp(codes, *_CODE_LIMITS).astype(np.float32) * scale
        return decoded

    return Formula(decode, (call.input.scales,))


MNN = Profile(
    name="mnn",
    follows="MNN's CPU backend",
    checked_against="MNN 3.6.1",
    rules={"Dequantize": {("int8", "float32"): Elementwise(real.dequantize)}},
)

MNN_NPU = Profile(
    name="mnn-npu",
    follows="MNN's lowering for Huawei's NPU",
    checked_against=None,
    rules={"Dequantize": {("int8", "float32"): Elementwise(_clip_then_scale)}},
)

PROFILES = (MNN, MNN_NPU)
