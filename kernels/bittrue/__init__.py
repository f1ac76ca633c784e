"""Bit-exact inference for quantized neural networks.

The names below are the public interface. Every submodule is private and may change.
"""

from importlib.metadata import version as _version

from bittrue.api.loading import load
from bittrue.api.model import Model
from bittrue.api.register import register
from bittrue.api.run_op import run_op
from bittrue.conformance.deviations import DEVIATIONS as _DEVIATIONS
from bittrue.errors import Error, InvalidInput, InvalidModel, LimitExceeded, Unsupported
from bittrue.registry import Registry as _Registry
from bittrue.tensor import Quantization, Tensor, TensorSpec

_Registry.deviations = _DEVIATIONS

__version__ = _version("bittrue")

__all__ = [
    "Error",
    "InvalidInput",
    "InvalidModel",
    "LimitExceeded",
    "Model",
    "Quantization",
    "Tensor",
    "TensorSpec",
    "Unsupported",
    "load",
    "register",
    "run_op",
]
