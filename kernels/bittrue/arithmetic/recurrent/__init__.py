"""Recurrent cells: the arithmetic."""
