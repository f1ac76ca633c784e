"""Each module lists in CONVERTERS the functions that express primitives as neutral operators."""
