"""A file per kernel family. Each is written once, for every instruction set."""
