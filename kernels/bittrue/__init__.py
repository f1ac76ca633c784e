"""Bit-exact inference for quantized neural networks.

The names below are the public interface. Every submodule is private and may change.
"""

from importlib.metadata import version as _version

from bittrue.errors import Error, InvalidInput, InvalidModel, LimitExceeded, Unsupported
from bittrue.runtime.extensions import register
from bittrue.runtime.loading import load
from bittrue.runtime.model import Model
from bittrue.runtime.single import run_op
from bittrue.tensor import Quantization, Tensor, TensorSpec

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
