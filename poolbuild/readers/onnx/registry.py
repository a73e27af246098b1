"""The table of ONNX ops. A handler's signature is its schema.

Positional parameters after the call are the node's inputs. Keyword-only ones are its attributes,
typed by their annotations. An attribute that a handler doesn't name is an error.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar, get_args

from poolbuild.errors import ModelError, UnsupportedError, did_you_mean, listing
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import mismatch
from poolbuild.readers.assembly import Results, Step

OLDEST_OPSET = 7
NEWEST_OPSET = 29
# Goes before the type of each op of onnxruntime's own.
MICROSOFT = "com.microsoft."

# Runtimes disagree on what any value but 0 or 1 means.
Flag: TypeAlias = int
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]
# The graph in an attribute. Calling it converts its layers for these inputs, and gives its outputs.
Body: TypeAlias = Callable[[Sequence[Node]], list[Node]]
Handler = TypeVar("Handler", bound=Callable[..., Results])

# By annotation: AttributeProto's type code, and the field with the value.
_ATTRIBUTE_TYPES = {
    "float": (1, "f"),
    "int": (2, "i"),
    "Flag": (2, "i"),
    "str": (3, "s"),
    "Node": (4, "t"),
    "Body": (5, "g"),
    "Floats": (6, "floats"),
    "Ints": (7, "ints"),
    "Strings": (8, "strings"),
}
# The ops that may be given a sequence of tensors.
_TAKE_SEQUENCES = ("Sequence", "ConcatFromSequence", "Identity", "Loop")


class Loaders(NamedTuple):
    """They load the attributes that are a TensorProto, and a GraphProto."""

    tensor: Callable[[Any], Node]
    body: Callable[[Any], Body]


class Call(NamedTuple):
    """What a handler may need to know about its node, beyond inputs and attributes."""

    step: Step
    op_type: str
    opset: int
    inputs: Sequence[str]
    outputs: Sequence[str]
    # The attributes as the file gives them.
    declared: dict[str, object]

    def narrow_type(self, position: int) -> int | None:
        """ONNX's code for an input's type, if the graph holds that input in a wider one."""
        names = self.inputs[position : position + 1]
        return self.step.assembly.narrow_types.get(names[0]) if names else None

    def wants(self, output: int) -> bool:
        return len(self.outputs) > output and bool(self.outputs[output])


class _Version(NamedTuple):
    """The handler of an op from one opset on."""

    since: int
    handler: Callable[..., Results]
    # The opset that brought each late attribute.
    added: dict[str, int]


VERSIONS: dict[str, list[_Version]] = {}


def reads(*op_types: str, since: int = OLDEST_OPSET, **added: int) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        for op_type in op_types:
            VERSIONS.setdefault(op_type, []).append(_Version(since, handler, added))
        return handler

    return register


def one_of(name: str, value: str, choices: Any) -> Any:
    """`value`, once it is known to be among `choices`: a sequence or a Literal type."""
    allowed = get_args(choices) or tuple(choices)
    if value not in allowed:
        raise UnsupportedError(f"{name} is {value!r}", f"poolbuild knows {listing(allowed)}")
    return value


def given(node: Node | None) -> Node:
    """For an input that is needed, though an optional one comes before it."""
    if node is None:
        raise mismatch("it lacks an input")
    return node


def refuse_any(remedy: str, **options: object) -> None:
    """For the inputs and attributes that an op has and poolbuild doesn't, by their own names."""
    if used := [name for name, value in options.items() if value]:
        raise UnsupportedError(f"it uses {listing(used)}", remedy)


class _Schema(NamedTuple):
    """The inputs and attributes that a handler's signature allows."""

    required_inputs: int
    # None if it takes any number more, all required.
    most_inputs: int | None
    types: dict[str, str]
    defaults: dict[str, object]


@cache
def _schema(handler: Callable[..., Results]) -> _Schema:
    code = handler.__code__
    names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    variadic = bool(code.co_flags & inspect.CO_VARARGS)
    named = code.co_argcount - 1
    return _Schema(
        named - len(handler.__defaults__ or ()) if named else int(variadic),
        None if variadic else named,
        {name: handler.__annotations__[name].removesuffix(" | None") for name in names},
        handler.__kwdefaults__ or {},
    )


def _version(op_type: str, opset: int) -> _Version:
    usable = [version for version in VERSIONS[op_type] if version.since <= opset]
    if not usable:
        first = min(version.since for version in VERSIONS[op_type])
        raise UnsupportedError(
            f"it is read from opset {first}, and the model has opset {opset}",
            "export the model again, or upgrade it with onnx.version_converter",
        )
    if opset > NEWEST_OPSET and _changed_since_newest(op_type, opset):
        raise UnsupportedError(
            f"its meaning at opset {opset} is not known",
            f"export the model with opset {NEWEST_OPSET} or lower",
        )
    return max(usable, key=lambda version: version.since)


def _changed_since_newest(op_type: str, opset: int) -> bool:
    from onnx import defs

    if opset > defs.onnx_opset_version():
        return True
    return defs.has(op_type) and bool(defs.get_schema(op_type, opset).since_version > NEWEST_OPSET)


def convert(step: Step, node: Any, opset: int, loaders: Loaders) -> Results:
    """Run the handler of a NodeProto."""
    version = _version(step.layer.type, opset)
    schema = _schema(version.handler)
    inputs = list(step.inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    if any(x and x.dtype == "tuple" for x in inputs) and not node.op_type.startswith(
        _TAKE_SEQUENCES
    ):
        raise UnsupportedError("it is given a sequence", "export the model with Split")
    required = inputs[: schema.required_inputs]
    if schema.most_inputs is None:
        required += inputs[version.handler.__code__.co_argcount - 1 :]
    if len(required) < schema.required_inputs or None in required:
        raise ModelError(f"{node.op_type} lacks an input", "export the model again")
    if schema.most_inputs is not None and len(inputs) > schema.most_inputs:
        raise ModelError(
            f"{node.op_type} has {len(inputs)} inputs, and takes {schema.most_inputs} at "
            f"opset {opset}",
            "export the model again",
        )
    attributes = {}
    for attribute in node.attribute:
        name = str(attribute.name)
        if name not in schema.types or version.added.get(name, 0) > opset:
            raise UnsupportedError(
                f"the attribute {name!r} is not known at opset {opset}",
                f"it exists from opset {version.added[name]}: export the model with that"
                if name in schema.types
                else did_you_mean(name, schema.types, "export the model without it"),
            )
        attributes[name] = _value(attribute, schema.types[name], loaders)
    for name in sorted(schema.types.keys() - schema.defaults.keys() - attributes.keys()):
        raise ModelError(f"the attribute {name!r} is missing", "export the model again")
    declared = {
        n: value
        for n, value in attributes.items()
        if not (isinstance(value, Node) or callable(value))
    }
    step.params = {**schema.defaults, **declared}
    call = Call(step, node.op_type, opset, list(node.input), list(node.output), declared)
    return version.handler(call, *inputs, **attributes)


def _value(attribute: Any, annotation: str, loaders: Loaders) -> object:
    code, field = _ATTRIBUTE_TYPES[annotation]
    # The oldest exporters leave the type out.
    if attribute.type not in (0, code):
        raise ModelError(
            f"the attribute {attribute.name!r} is not of type {annotation.lower()}",
            "export the model again",
        )
    value = getattr(attribute, field)
    if annotation == "Flag" and value not in (0, 1):
        raise ModelError(f"the attribute {attribute.name!r} is {value}", "set it to 0 or 1")
    if annotation == "str":
        return value.decode(errors="replace")
    if annotation == "Strings":
        return tuple(text.decode(errors="replace") for text in value)
    if annotation in ("Node", "Body"):
        return loaders.tensor(value) if annotation == "Node" else loaders.body(value)
    return tuple(value) if annotation in ("Ints", "Floats") else value
