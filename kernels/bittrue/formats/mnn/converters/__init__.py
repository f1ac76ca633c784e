"""Each module lists in CONVERTERS the functions that express MNN's operators as neutral ones."""
