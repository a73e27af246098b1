"""The `state` setting: which output feeds which input at the next call."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from poolbuild.errors import ModelError, did_you_mean, listing
from poolbuild.ir.graph import Graph
from poolbuild.ir.program import Program, State
from poolbuild.jobs import ArtifactOptions


def states_of(graph: Graph, options: ArtifactOptions) -> tuple[State, ...]:
    """In the order of the graph's inputs."""
    own = {State(port.feeds, port.name) for port in graph.outputs if port.feeds}
    if not (options.state or own):
        return ()
    inputs, outputs = ([port.name for port in side] for side in (graph.inputs, graph.outputs))
    found = own | {x for pair in options.state for x in _matching(State(*pair), inputs, outputs)}
    states = tuple(sorted(found, key=lambda x: (inputs.index(x.input), x.output)))
    for side, noun in enumerate(("input", "output")):
        names = [state[side] for state in states]
        if twice := next((name for name in names if names.count(name) > 1), None):
            others = listing([state[1 - side] for state in states if state[side] == twice])
            raise ModelError(f"state pairs the {noun} {twice!r} with {others}", "keep one pair")
    images, scores = dict(options.image_inputs), {x.name for x in graph.outputs if x.labels}
    for taken, given in states:
        if taken in images:
            raise ModelError(f"the state {taken!r} can't take pixels", "drop it from image-inputs")
        if given in scores:
            raise ModelError(f"the labels fit only the state {given!r}", "drop one of the settings")
    Program.of(graph, states).check_states()
    return states


def _matching(globs: State, inputs: Collection[str], outputs: Collection[str]) -> Iterator[State]:
    pattern = re.compile("(.*)".join(map(re.escape, globs.input.split("*"))), re.DOTALL)
    matches = [match for name in inputs if (match := pattern.fullmatch(name))]
    if not matches:
        raise ModelError(
            f"state names the input {globs.input!r}, and the inputs are {listing(inputs)}",
            'write it as { "INPUT" = "OUTPUT" }, with the input first'
            if any(map(pattern.fullmatch, outputs))
            else did_you_mean(globs.input, inputs, "use one of those names"),
        )
    for match in matches:
        pieces = zip(globs.output.split("*"), [*match.groups(), ""], strict=True)
        output = "".join(fixed + found for fixed, found in pieces)
        if output not in outputs:
            raise ModelError(
                f"state feeds {match[0]!r} from {output!r}, and the outputs are {listing(outputs)}",
                did_you_mean(output, outputs, "use one of those names, or list it in outputs"),
            )
        yield State(match[0], output)
