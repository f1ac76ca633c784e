"""A default session of ONNX Runtime on x86-64 with AVX2 and without VNNI."""

from dataclasses import fields, replace
from functools import partial

from bittrue.arithmetic.products.saturating_pairs import SaturatingPairs
from bittrue.arithmetic.profiles.onnxruntime import ONNXRUNTIME
from bittrue.arithmetic.rules import Accumulate, Datatypes, Formula, Rule
from bittrue.call import Call
from bittrue.errors import Unsupported


def _unless_swapped(rule: Accumulate, call: Call) -> Formula:
    """ConvInteger gives the weights the unsigned side of its products."""
    if (call.input.dtype.name, call.inputs[1].dtype.name) == ("int8", "uint8"):
        raise Unsupported("how int8 inputs with uint8 weights saturate is not established")
    return rule.derive(call)


def _on_avx2(op: str, datatypes: Datatypes, rule: Rule) -> Rule:
    if op == "ConvInteger" and isinstance(rule, Accumulate):
        return replace(rule, derive=partial(_unless_swapped, rule))
    # Where only the input's type is in the key, the kernel looks at that of the weights.
    may_saturate = datatypes[:-1] in (("uint8",), ("uint8", "int8"))
    if isinstance(rule, Accumulate) and may_saturate:
        return SaturatingPairs(**{each.name: getattr(rule, each.name) for each in fields(rule)})
    return rule


PROFILES = (
    replace(
        ONNXRUNTIME,
        name="onnxruntime-avx2",
        follows="ONNX Runtime on x86-64 with AVX2 and no VNNI",
        rules={
            op: {datatypes: _on_avx2(op, datatypes, rule) for datatypes, rule in rules.items()}
            for op, rules in ONNXRUNTIME.rules.items()
        },
    ),
)
