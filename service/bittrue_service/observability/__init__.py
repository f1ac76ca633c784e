"""Logs, metrics and statistics."""
