"""Convolutions and matrix products: schemas, shape rules and reference kernels."""
