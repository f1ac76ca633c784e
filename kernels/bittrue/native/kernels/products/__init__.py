"""Convolutions and matrix products: native kernels."""
