"""The protocol's names for datatypes."""

import numpy as np

from bittrue.tensor import DType

DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    **{
        f"{kind}{bits}": np.dtype(f"{kind}{bits}".lower())
        for kind in ("INT", "UINT")
        for bits in (8, 16, 32, 64)
    },
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}
NAMES: dict[DType, str] = {dtype: name for name, dtype in DTYPES.items()}
# The protocol has these too, but no operator takes them.
OTHER_NAMES = ("BYTES", "BF16")

_SYNONYMS = {dtype.name.upper(): name for name, dtype in DTYPES.items()}


def canonical_name(name: object) -> object:
    """`int8` and numpy's `float32` leave no doubt about what is meant."""
    return _SYNONYMS.get(name.upper(), name.upper()) if isinstance(name, str) else name
