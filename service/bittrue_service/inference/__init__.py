"""A request to a model, on any transport."""
