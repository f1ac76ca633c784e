"""Data movement: native kernels."""
