"""The Open Inference Protocol on the wire: bodies, tensors and replies."""

from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

HEADER_LENGTH = "Inference-Header-Content-Length"
# Set in a request's state once its whole body has arrived, if the connection can tell.
IS_RECEIVED = "is_received"
