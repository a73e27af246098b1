"""Runs saved files. `runtime_process.py` starts a runtime's process, and `lease.py` keeps it warm.

Each runtime has a module, which is imported only in that process, and provides:

    name() -> str
    run(path, inputs, wanted) -> dict[str, Array]
    trace(path, inputs, wanted) -> dict[str, Array]

`run` gives the outputs of the file as it is, with the options that an app gets by default. `trace`
is for looking inside it, and may use a changed copy and other options.

Inputs and results go by the artifact's own names, and `run` casts the inputs to the artifact's
types. `trace` leaves out a tensor that the runtime can't expose. Where it can, it executes only
what `wanted` needs, so that a fault later in the graph doesn't hide it. If nothing is wanted, it
only loads the file.
"""
