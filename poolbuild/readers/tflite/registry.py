"""The table of TFLite's ops. A handler's parameters after the call are the op's inputs."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from poolbuild.encoding.tflite_schema import ACTIVATIONS
from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import KINDS, dtype_of
from poolbuild.readers.assembly import Results, Step
from poolbuild.readers.tflite.constants import element_type
from poolbuild.readers.tflite.model_file import ABSENT, ModelFile, Operator, Subgraph, Tensor
from poolbuild.readers.tflite.scales import Scales

CONVERT_AGAIN = "convert the model again"
# What a handler gets for a quantised input: the floats that it stands for, or the integers.
# With "moved" it is floats too, but the op's kernel gives its result on the first input's scale.
Reading: TypeAlias = Literal["values", "moved", "integers"]
Handler = TypeVar("Handler", bound=Callable[..., Results])

_TANH = 4
_BOUNDS = {code: bounds for bounds, code in ACTIVATIONS.items()}
_ACTIVATION_NAMES = {0: None, 1: "relu", 2: "relu_n1_to_1", 3: "relu6", _TANH: "tanh"}


class Reader(Protocol):
    """What handlers may ask of the one that reads the file."""

    file: ModelFile

    def scales(self, subgraph: Subgraph, index: int) -> Scales | None: ...

    def values(self, subgraph: Subgraph, index: int, x: Node) -> Node: ...

    def called(self, step: Step, index: int, inputs: Sequence[Node]) -> list[Node]: ...


class Call(NamedTuple):
    """What a handler may need to know about its operator, beyond the inputs."""

    step: Step
    reader: Reader
    subgraph: Subgraph
    operator: Operator
    # Those that the file states. Nearly all the others are 0.
    options: dict[str, Any]

    @property
    def type(self) -> str:
        return self.operator.type

    def option(self, name: str, default: int = 0) -> Any:
        return self.options.get(name, default)

    def input(self, position: int) -> Tensor:
        return self.subgraph.tensors[self.operator.inputs[position]]

    def output(self, position: int = 0) -> Tensor:
        return self.subgraph.tensors[self.operator.outputs[position]]

    def scales(self, position: int) -> Scales | None:
        """Those of an input."""
        return self.reader.scales(self.subgraph, self.operator.inputs[position])

    @property
    def activation(self) -> str | None:
        """The name of the one that is fused into it."""
        if (code := self.option("fused_activation_function")) not in _ACTIVATION_NAMES:
            raise UnsupportedError(f"it has the fused activation {code}", CONVERT_AGAIN)
        return _ACTIVATION_NAMES[code]

    def activated(self, x: Node) -> Node:
        if self.activation == "tanh":
            # LiteRT's kernels pass it over, or refuse it.
            raise UnsupportedError("it has a fused tanh", "make that a layer of its own")
        return self.cell_activated(x)

    def cell_activated(self, x: Node) -> Node:
        """A recurrent op's activation may be a tanh too."""
        if self.activation in (None, "tanh"):
            return compose.unary("tanh", x) if self.activation else x
        return clipped(x, *_BOUNDS[self.option("fused_activation_function")])


def clipped(x: Node, low: float, high: float) -> Node:
    if (low, high) == (0, math.inf):
        return compose.unary("relu", x)
    if x.kind == "float":
        return compose.clip(x, low, high)
    return compose.binary("min", compose.binary("max", x, low), high)


class Entry(NamedTuple):
    """How one type of op is read."""

    handler: Callable[..., Results]
    reading: Reading
    # Whether it takes a complex tensor, which is a tuple of its two parts.
    takes_complex: bool


# By an op's type, and whether it is a custom one.
ENTRIES: dict[tuple[str, bool], Entry] = {}


def reads(
    *types: str, reading: Reading = "values", custom: bool = False, takes_complex: bool = False
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        ENTRIES.update({(x, custom): Entry(handler, reading, takes_complex) for x in types})
        return handler

    return register


def convert(reader: Reader, subgraph: Subgraph, operator: Operator, step: Step) -> Results:
    """Runs the operator's handler, with what comes before and after it in every op."""
    entry = ENTRIES[operator.type, operator.is_custom]
    call = Call(step, reader, subgraph, operator, operator.options)
    step.params = dict(call.options)
    inputs = list(step.inputs)
    if entry.reading != "integers":
        pairs = zip(operator.inputs, inputs, strict=True)
        inputs = [x and (x if at == ABSENT else reader.values(subgraph, at, x)) for at, x in pairs]
    while inputs and inputs[-1] is None:
        inputs.pop()
    _check_arity(operator, entry.handler, inputs)
    if entry.takes_complex or not any(x and x.dtype == "tuple" for x in inputs):
        results = _listed(entry.handler(call, *inputs))
    else:
        results = _part_by_part(call, entry, inputs)
    kept = entry.reading == "moved" and call.scales(0)
    stored = [_stored(call, at, x, kept) for at, x in zip(operator.outputs, results, strict=False)]
    return stored + results[len(stored) :]


def _listed(made: Results) -> list[Node]:
    return [made] if isinstance(made, Node) else list(made)


def _check_arity(
    operator: Operator, handler: Callable[..., Results], inputs: Sequence[Node | None]
) -> None:
    named = handler.__code__.co_argcount - 1
    required = named - len(handler.__defaults__ or ())
    is_variadic = handler.__code__.co_flags & inspect.CO_VARARGS
    if len(inputs) < required or None in inputs[:required] or not operator.outputs:
        raise ModelError(f"{operator.type} lacks an input or an output", CONVERT_AGAIN)
    if len(inputs) > named and not is_variadic:
        cause = f"{operator.type} has {len(inputs)} inputs, and takes {named}"
        raise ModelError(cause, CONVERT_AGAIN)


def present(inputs: Sequence[Node | None]) -> list[Node]:
    """For an op that takes any number of inputs, none of which is optional."""
    if None in inputs:
        raise mismatch("one of its inputs is left out")
    return list(filter(None, inputs))


def _part_by_part(call: Call, entry: Entry, inputs: Sequence[Node | None]) -> list[Node]:
    """An op that only moves complex numbers moves both of their parts alike."""
    if entry.reading != "moved":
        raise UnsupportedError(
            "it is given complex numbers", "take their parts or their size first"
        )
    sides = [
        _listed(entry.handler(call, *(x.inputs[at] if x and x.type.parts else x for x in inputs)))
        for at in range(2)
    ]
    return [apply(ops.Tuple(), *parts) for parts in zip(*sides, strict=True)]


def _stored(call: Call, index: int, x: Node, kept: Scales | Literal[False] | None) -> Node:
    """A result, in the type that its tensor has."""
    tensor = call.subgraph.tensors[index]
    if x.dtype == tensor.type or (x.dtype, tensor.type) == ("tuple", "complex64"):
        return x
    dtype = dtype_of(element_type(tensor))
    if x.kind == "float" and (scales := call.reader.scales(call.subgraph, index)):
        is_kept = kept and kept.pair and kept.zero_point.dtype == dtype
        return (kept if kept and is_kept else scales).levels_of(x)
    if x.kind != KINDS[dtype]:
        raise mismatch(f"it computes {x.dtype}, and its result is declared as {tensor.type}")
    return compose.cast(x, dtype)
