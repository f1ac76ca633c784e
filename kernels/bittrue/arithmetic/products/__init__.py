"""Convolutions and matrix products: the arithmetic."""
