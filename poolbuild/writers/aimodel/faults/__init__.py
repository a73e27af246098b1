"""The faults of its runtimes. `records.py` lists them, and the other modules have the cures."""
