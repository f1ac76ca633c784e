"""ONNX Runtime on x86-64 with FMA and VNNI. Each module holds a family's RULES."""

from bittrue.arithmetic.rules import Profile, merged
from bittrue.discovery import declared_in

ONNXRUNTIME = Profile(
    name="onnxruntime",
    follows="ONNX Runtime on x86-64 with FMA and VNNI",
    checked_against="ONNX Runtime 1.32.0",
    rules=merged(*declared_in(__name__, "RULES")),
)

PROFILES = (ONNXRUNTIME,)
