"""The Open Inference Protocol on the wire: bodies, tensors and replies."""

HEADER_LENGTH = "Inference-Header-Content-Length"
