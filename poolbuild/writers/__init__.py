"""Graph to file: one package per target, and what they share."""
