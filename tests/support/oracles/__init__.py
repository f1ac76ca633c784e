"""Real runtimes, and their recorded answers."""
