"""Keys, caches, planning, workers and watching. Knows no model format, and imports no numpy."""
