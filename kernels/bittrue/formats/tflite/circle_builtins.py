"""Circle's own operators. Their tables of options are not TFLite's, so they go by slot."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bittrue.errors import Unsupported
from bittrue.formats.flatbuffer import Fields
from bittrue.formats.tflite.schema import ACTIVATION


class CircleBuiltin(NamedTuple):
    op: str
    fields: Fields
    attributes: Callable[[Any], dict[str, Any]]


def _instance_norm(options: Any) -> dict[str, Any]:
    names = ACTIVATION.names or {}
    if options.activation not in names:
        raise Unsupported(f"activation number {options.activation} is not supported")
    return {"epsilon": options.epsilon, "activation": names[options.activation]}


def _gru(options: Any) -> dict[str, Any]:
    """ONE's kernels read no option. They always give the last state of a time-major input."""
    if options.return_sequences:
        raise Unsupported("return_sequences is not supported: ONE has no kernel for it")
    return {}


CIRCLE_BUILTINS = {
    "INSTANCE_NORM": CircleBuiltin(
        "InstanceNorm", {"epsilon": (0, "f4"), "activation": (1, "i1")}, _instance_norm
    ),
    "RMS_NORM": CircleBuiltin("RmsNorm", {"epsilon": (0, "f4")}, vars),
    "GRU": CircleBuiltin(
        "GRU", {"activation": (0, "i1"), "return_sequences": (1, "?"), "time_major": (2, "?")}, _gru
    ),
}
