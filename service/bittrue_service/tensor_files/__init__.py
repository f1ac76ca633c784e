"""Reads and writes users' files of tensors and images."""
