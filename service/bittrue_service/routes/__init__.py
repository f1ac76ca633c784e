"""The HTTP routes, a file per group."""
