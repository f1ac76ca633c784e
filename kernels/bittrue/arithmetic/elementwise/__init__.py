"""Elementwise operators: the arithmetic."""
