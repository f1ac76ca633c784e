"""The HTTP service and the command line. It does no arithmetic."""
