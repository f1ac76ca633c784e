"""Starts, supervises and drains the serving processes."""
