"""Elementwise operators: native kernels."""
