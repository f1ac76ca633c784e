"""An integer LSTM keeps scales in five tensors that have no values. We call them attributes."""

from collections.abc import Sequence
from typing import Any

from bittrue.errors import Unsupported
from bittrue.tensor import Quantization, TensorSpec

_GATES = 4


def read_intermediates(specs: Sequence[TensorSpec]) -> dict[str, Any]:
    quantizations = [spec.quantization for spec in specs]
    if not any(quantizations):
        return {}
    if len(specs) != _GATES + 1:
        raise Unsupported(f"an LSTM with {len(specs)} intermediate tensors is not supported")
    *gates, hidden = quantizations
    attributes: dict[str, Any] = {}
    if any(gates):
        attributes["gate_scales"] = tuple(each.scales[0] if each else 0.0 for each in gates)
    if hidden:
        attributes |= {"hidden_scale": hidden.scales[0], "hidden_zero_point": hidden.zero_points[0]}
    return attributes


def write_intermediates(attributes: Any, output: TensorSpec) -> list[TensorSpec]:
    if output.quantization is None:
        return []
    hidden = output.quantization
    if attributes.hidden_scale is not None:
        hidden = Quantization(attributes.hidden_scale, attributes.hidden_zero_point)
    gates = [Quantization(s) if s else None for s in attributes.gate_scales or [0] * _GATES]
    return [*(TensorSpec("int16", each, (0,)) for each in gates), TensorSpec("int8", hidden, (0,))]
