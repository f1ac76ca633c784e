"""How each ONNX operator is said in neutral ones. Each module holds a family's LOWERINGS."""
