"""Elementwise operators: schemas, shape rules and reference kernels."""
