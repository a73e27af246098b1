"""A source with several signatures, each of which becomes a function of the artifact."""

from __future__ import annotations

import re
from collections.abc import Sequence

from poolbuild import file_roles
from poolbuild.compiler.app.names import check_renames
from poolbuild.compiler.app.states import states_of
from poolbuild.compiler.preparation import prepare
from poolbuild.errors import ModelError, listing
from poolbuild.ir.graph import Graph
from poolbuild.ir.program import MAIN, Program, State
from poolbuild.jobs import ArtifactOptions, Source
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.readers.remedies import one_signature
from poolbuild.writers.names import Namer

_DEFAULT = "serving_default"


def prepare_each(
    model: ParsedModel, source: Source, options: ArtifactOptions, notes: list[str]
) -> list[Graph]:
    """`rename` and `state` go by the ports of all the functions together."""
    own = options._replace(rename=(), state=())
    graphs = [prepare(each.graph(), model, source, own, notes) for each in model.functions]
    try:
        check_renames(_all_ports(graphs), dict(options.rename))
        states_of(_all_ports(graphs), options)
    except ModelError as error:
        raise error.at(file=source.files[file_roles.GRAPH].label) from None
    return graphs


def refuse_settings_for_one(model: ParsedModel, source: Source, options: ArtifactOptions) -> None:
    settings = {
        "image-inputs": options.image_inputs,
        "labels": file_roles.LABELS in source.files,
        "samples": file_roles.of_kinds(source.files, file_roles.SAMPLE),
    }
    if given := [name for name, value in settings.items() if value]:
        keys = [each.function for each in model.functions]
        cause = f"the model has the signatures {listing(keys)}, and {given[0]} is for one"
        file = source.files[file_roles.GRAPH].label
        raise ModelError(cause, one_signature(source, keys), file=file)


def program_of_signatures(
    graphs: list[Graph], model: ParsedModel, target: str, options: ArtifactOptions
) -> Program:
    functions = dict(zip(function_names(model, target), graphs, strict=True))
    return Program(functions, states_of(_all_ports(graphs), options))


def function_names(model: ParsedModel, target: str) -> list[str]:
    """Apps call a .tflite by its signatures' names. Elsewhere a lone function needs none."""
    keys = [each.function or _DEFAULT for each in model.functions]
    if target == "tflite":
        namer = Namer()
    elif len(keys) > 1:
        namer = Namer(lambda key: re.sub(r"\W|^(?=\d)", "_", key, flags=re.ASCII))
    else:
        return [MAIN]
    # That name stands for the default, so no other function may have it.
    namer.fresh(MAIN)
    return [MAIN if key == _DEFAULT else namer.fresh(key) for key in keys]


def options_for_one(
    model: ParsedModel, options: ArtifactOptions, states: Sequence[State]
) -> ArtifactOptions:
    """With only those of the program's states that this function both takes and gives."""
    inputs, outputs = ({port.name for port in side} for side in (model.inputs, model.outputs))
    return options._replace(state=tuple(x for x in states if x[0] in inputs and x[1] in outputs))


def _all_ports(graphs: list[Graph]) -> Graph:
    """Of ports that share a name, the first."""
    inputs = {port.name: port for graph in reversed(graphs) for port in graph.inputs}
    outputs = {port.name: port for graph in reversed(graphs) for port in graph.outputs}
    return Graph(list(inputs.values()), list(outputs.values()))
