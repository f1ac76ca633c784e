"""Reductions, pooling, softmax and resizing: schemas, shape rules and reference kernels."""
