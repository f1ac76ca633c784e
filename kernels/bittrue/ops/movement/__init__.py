"""Data movement: schemas, shape rules and reference kernels."""
