"""Runs saved artifacts, and compares them with their sources. `verdicts.py` takes the job.

Each package uses only those above it:

coreml/     our own evaluator of Core ML's files
runtimes/   runs a file, in a process of its own
inputs/     what a model is tried on, and what its source computes for that
rounding/   how far an artifact may be from its source
judge/      whether it is within that, and if not, which layer is to blame
decoding/   the same for a language model that keeps its cache

`kernels.py` and `reference.py` lend them onnxruntime's speed.
"""
