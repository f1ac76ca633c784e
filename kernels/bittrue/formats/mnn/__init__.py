"""Alibaba MNN's .mnn files."""
