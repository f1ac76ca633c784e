"""TFLite's operators as ours. Each module lists a family's in a tuple named BUILTINS."""
