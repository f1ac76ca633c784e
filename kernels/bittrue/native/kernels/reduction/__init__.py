"""Reductions, pooling, softmax and resizing: native kernels."""
