"""Compares a caller's results with ours."""
