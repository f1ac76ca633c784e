"""Huawei MindSpore Lite's .ms files."""
