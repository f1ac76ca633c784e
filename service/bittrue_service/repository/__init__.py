"""The model repository: its layout on disk, and the models loaded from it."""
