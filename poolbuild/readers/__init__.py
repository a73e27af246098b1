"""File to graph: one package per source format, and what they share."""
