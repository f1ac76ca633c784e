"""A request's body, parted into its JSON and its binary tensors."""

from typing import NamedTuple


class Body(NamedTuple):
    """`is_raw` marks Triton's raw form: no JSON at all, and one input's bytes."""

    json: bytes
    binary: memoryview
    is_raw: bool
