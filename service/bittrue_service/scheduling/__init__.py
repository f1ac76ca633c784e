"""Admission control, and the queue in front of the workers."""
