"""Runs saved files. `runtime_process.py` starts a runtime's process, and `lease.py` keeps it warm.

Each runtime has a module, which is imported only in that process, and provides:

    name() -> str
    run(path, inputs, wanted) -> dict[str, Array]
    trace(path, inputs, wanted) -> dict[str, Array]

`run` has the options that an app gets by default, and uses the file as it is unless `wanted` names
inner tensors. `trace` is for judging layers, and may compute more exactly than an app would.

Inputs and results go by the artifact's own names, and `run` casts the inputs to the artifact's
types. A tensor that the runtime can't expose is left out. Where it can, a runtime executes only
what `wanted` needs, so that a fault later in the graph doesn't hide it. If nothing is wanted, it
only loads the file.
"""
