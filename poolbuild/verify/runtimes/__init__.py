"""Runs saved files. `runtime_process.py` starts a runtime's process, and `lease.py` keeps it warm.

Each runtime has a module, which is imported only in that process, and provides:

    name() -> str
    run(path, inputs, wanted) -> dict[str, Array]
    trace(path, inputs, wanted) -> dict[str, Array]
    call(path, function, inputs, wanted, states, is_first) -> dict[str, Array]

`run` has the options that an app gets by default, and uses the file as it is unless `wanted` names
inner tensors. `trace` is for judging layers, and may compute more exactly than an app would.

Inputs and results go by the artifact's own names, and `run` casts the inputs to the artifact's
types. A tensor that the runtime can't expose is left out. Where it can, a runtime executes only
what `wanted` needs, so that a fault later in the graph doesn't hide it. If nothing is wanted, it
only loads the file.

`call` is one of many in a row, to the function of that name or else to the default one. `states`
maps inputs to the outputs that feed them, and they are kept as an app keeps them in that runtime.
With `is_first` they start as zeros. One whose size is flexible gets its start in `inputs`, which
otherwise leave the states out. Only outputs can be wanted. LiteRT's GPU declines every `call`.

The targets for chat runtimes have only `name` and `call`, and OpenCV only `name` and `run`.

Where the format itself keeps a state, it has one name: as an input that is its value before a run,
and among the wanted its value after.
"""
