"""Runs saved files. `runtime_process.py` starts a runtime's process, and `lease.py` keeps it warm.

Each runtime has a module, which is imported only in that process, and provides:

    name() -> str
    run(path, inputs, wanted) -> dict[str, Array]

Inputs and results go by the artifact's own names, and `run` casts the inputs to the artifact's
types. `wanted` may name inner tensors; one that the runtime can't expose is left out. Where it
can, `run` executes only what `wanted` needs, so that a fault later in the graph doesn't hide it.
"""
