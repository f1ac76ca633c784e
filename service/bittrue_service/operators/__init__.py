"""Requests to single operators."""
