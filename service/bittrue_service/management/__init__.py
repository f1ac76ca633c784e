"""What every transport offers beside inference: descriptions, readiness, load and unload."""
