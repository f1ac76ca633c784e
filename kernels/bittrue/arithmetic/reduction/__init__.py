"""Reductions, pooling, softmax and resizing: the arithmetic."""
