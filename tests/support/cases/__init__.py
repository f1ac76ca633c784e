"""Generated cases of single operators."""
