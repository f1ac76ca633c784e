"""Loops and vector helpers that several families use."""
