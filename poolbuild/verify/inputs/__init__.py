"""What a model is tried on, and what its source computes for that.

`series.py` chooses the trials, and `trial.py` runs the source for one. `seeder.py` makes inputs
up, to suit the masks, indices and switches that the other modules find in the graph.
"""
