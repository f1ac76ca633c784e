"""ONNX Runtime on x86-64 with FMA and VNNI. Each module holds a family's RULES."""

from dataclasses import replace

from bittrue.arithmetic.rules import Profile, merged
from bittrue.discovery import declared_in

ONNXRUNTIME = Profile(
    name="onnxruntime",
    follows="ONNX Runtime on x86-64 with FMA and VNNI",
    checked_against="ONNX Runtime 1.32.0",
    rules=merged(*declared_in(__name__, "RULES")),
)

# Its kernels are the same. The ONNX reader gives it the graph as written.
UNOPTIMIZED = replace(
    ONNXRUNTIME, name="onnxruntime-unoptimized", follows="ONNX Runtime with no graph optimization"
)

PROFILES = (ONNXRUNTIME, UNOPTIMIZED)
