"""Data movement: the arithmetic."""
