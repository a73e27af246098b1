"""What a model keeps from one call to the next: resource variables, and recurrent ops' tensors.

A graph has no such things. Each write makes a new tensor, which later readers get, and what has to
outlast a call becomes a pair of ports.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from poolbuild.errors import UnsupportedError
from poolbuild.readers.layer_order import Wiring
from poolbuild.readers.tflite.model_file import ABSENT, ModelFile, Operator, Subgraph, Tensor
from poolbuild.readers.tflite.tensor_lists import with_list_writes

# The ops that write to the variable tensors among their inputs. The first take one step a call.
STEPPING = ("LSTM", "RNN", "SVDF")
_RECURRENT = (
    *STEPPING,
    *("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN"),
    *("UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"),
)
ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def next_name(name: str) -> str:
    """That of the output which feeds a state's input."""
    return f"{name}_next"


class Variable(NamedTuple):
    """One that a subgraph reads or writes."""

    # A tensor with its shape and type.
    like: Tensor
    # The name of the tensor that holds its value once the subgraph has run.
    last: str
    # For a variable tensor, the type of the op that writes to it.
    writer: str | None = None


class Resources:
    """The file's resource variables, by their names."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file

    @cached_property
    def _taken(self) -> set[str]:
        tensors = (x for graph in self._file.subgraphs() for x in graph.tensors)
        ports = (name for signature in self._file.signatures for name in signature.inputs)
        return {x.name for x in tensors if x.type != "resource"}.union(ports)

    def accessed_by(self, subgraph: Subgraph, operator: Operator) -> str | None:
        """The variable that it reads or assigns, if its handle is made right there.

        Its name is the same in every subgraph, and is no tensor's but a handle's.
        """
        is_read = operator.type == "READ_VARIABLE"
        if (len(operator.inputs), len(operator.outputs)) != ((1, 1) if is_read else (2, 0)):
            return None
        handle = subgraph.makers.get(operator.inputs[0])
        if not handle or handle.type != "VAR_HANDLE" or ABSENT in operator.inputs:
            return None
        parts = filter(None, map(handle.options.get, ("container", "shared_name")))
        name = "/".join(map(str, parts)) or subgraph.tensors[operator.inputs[0]].name
        return f"{name}@0" if name in self._taken else name

    def _assignments(self, *, at_the_start: bool) -> Iterator[tuple[str, Subgraph, int]]:
        calls = (x for graph in self._file.subgraphs() for x in graph.operators)
        first = {x.options.get("init_subgraph_index", 0) for x in calls if x.type == "CALL_ONCE"}
        for graph in self._file.subgraphs():
            for operator in graph.operators if (graph.index in first) == at_the_start else ():
                is_assignment = operator.type == "ASSIGN_VARIABLE"
                if is_assignment and (name := self.accessed_by(graph, operator)):
                    yield name, graph, operator.inputs[1]

    @cached_property
    def initial(self) -> dict[str, tuple[Subgraph, int]]:
        """The tensor that each is given before the first call."""
        return {name: (graph, at) for name, graph, at in self._assignments(at_the_start=True)}

    @cached_property
    def changing(self) -> set[str]:
        """The others are only weights."""
        return {name for name, _, _ in self._assignments(at_the_start=False)}


class Wired(NamedTuple):
    """A subgraph's operators, with names for what each reads and makes."""

    operators: list[Operator]
    wirings: list[Wiring]
    # By the name that each has until it is first written.
    variables: dict[str, Variable]


def wired(subgraph: Subgraph, resources: Resources, names: Sequence[str]) -> Wired:
    """`names` has one for each of the subgraph's tensors."""
    found, current = Wired([], [], {}), list(names)
    for number, operator in enumerate(with_list_writes(subgraph), 1):
        inputs = [current[at] if at != ABSENT else "" for at in operator.inputs]
        outputs = [names[at] for at in operator.outputs]
        if operator.type == "VAR_HANDLE":
            for place, at in enumerate(operator.outputs):
                outputs[place] = current[at] = f"{names[at]}@handle"
        elif operator.type in _RECURRENT:
            for at in operator.inputs:
                if at != ABSENT and subgraph.tensors[at].table["is_variable"]:
                    current[at] = f"{names[at]}@{number}.{len(outputs)}"
                    outputs.append(current[at])
                    variable = Variable(subgraph.tensors[at], current[at], operator.type)
                    found.variables[names[at]] = variable
        elif operator.type in ACCESSES and (name := resources.accessed_by(subgraph, operator)):
            value = subgraph.tensors[(operator.outputs or operator.inputs)[-1]]
            last = found.variables[name].last if name in found.variables else name
            if operator.type == "READ_VARIABLE":
                inputs = [last]
            else:
                inputs, outputs = inputs[1:], [last := f"{name}@{number}"]
            found.variables[name] = Variable(value, last)
        elif operator.type in ACCESSES:
            raise UnsupportedError(
                "a variable is passed into a branch or a loop",
                "convert the model with that value as an input and an output",
            )
        found.operators.append(operator)
        found.wirings.append(Wiring(next(iter(outputs), operator.type), inputs, outputs))
    return found
