"""Generated model files."""
