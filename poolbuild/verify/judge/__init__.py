"""Whether an artifact computes what its source does, and if not, which layer is to blame.

`judge.py` decides. The other modules measure for it, or look inside the artifact.
"""
