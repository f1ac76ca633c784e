"""Operators whose sizes or steps depend on values, and others that speech and detection need."""
