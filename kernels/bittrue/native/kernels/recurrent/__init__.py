"""Recurrent cells: native kernels."""
