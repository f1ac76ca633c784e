"""Recurrent cells: schemas, shape rules and reference kernels."""
