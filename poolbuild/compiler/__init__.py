"""Takes one source to its artifacts, in a worker process.

compile.py and inspection.py   the two jobs
pipeline.py                    every pass, in order
preparation.py and drafts.py   run those for the source, and those for one artifact
app/  samples/  manifest/      see each one's own docstring
"""
