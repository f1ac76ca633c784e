"""ONNX files. Only `parsing` imports the `onnx` package."""
