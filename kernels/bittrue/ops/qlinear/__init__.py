"""ONNX's quantized operators, whose scales are inputs."""
