"""A node's attributes. One that nothing has read by the end of the conversion is refused."""

from collections.abc import Iterator, Mapping
from typing import Any

# These are read wherever they have an effect, and may be left unread elsewhere.
_DISPENSABLE = {
    # They apply to 8-bit floats, which are refused.
    "saturate": ("Cast", "CastLike", "QuantizeLinear"),
    "round_mode": ("Cast", "CastLike"),
    # They apply to training, which is refused.
    "momentum": ("BatchNormalization",),
    "ratio": ("Dropout",),
    "seed": ("Dropout",),
    # They apply to MaxPool's indexes and to Resize's cropping, which are refused.
    "storage_order": ("MaxPool",),
    "extrapolation_value": ("Resize",),
    # A single scale has no axis.
    "axis": ("QuantizeLinear", "DequantizeLinear"),
    # `auto_pad` overrides them.
    "pads": ("Conv", "QLinearConv", "MaxPool", "AveragePool", "QLinearAveragePool"),
    "ceil_mode": ("MaxPool", "AveragePool"),
    # The weights give the window, and the node's outputs their count.
    "kernel_shape": ("Conv", "QLinearConv", "ConvTranspose"),
    "num_outputs": ("Split",),
    # Unsorted results may come in any order.
    "sorted": ("TopK",),
}


class Attributes(Mapping[str, Any]):
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values: Mapping[str, Any] = (
            values._values if isinstance(values, Attributes) else values
        )
        self._read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def unread(self, op: str) -> list[str]:
        op = op.rpartition(".")[2]
        return [x for x in self if x not in self._read and op not in _DISPENSABLE.get(x, ())]
