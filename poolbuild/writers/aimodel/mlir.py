"""Core AI's types, constants and operations as MLIR text, in the generic form that every op has."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from poolbuild.ir.sizes import Shape
from poolbuild.ir.tensors import Array

# Otherwise the parser would record where in this text each op stands.
NOWHERE = "loc(unknown)"


class Value(NamedTuple):
    """A named tensor in the program's text."""

    name: str
    # As numpy names it, or "int4" or "uint4". A "token" orders the reads and writes of a state.
    dtype: str
    shape: Shape
    # Whether it is the place of a state, and not a value.
    is_handle: bool = False

    @property
    def type(self) -> str:
        if self.dtype == "token":
            return "!coreai.token"
        tensor = tensor_type(self.dtype, self.shape)
        return f"!coreai.handle<{tensor}>" if self.is_handle else tensor


def tensor_type(dtype: str, shape: Shape) -> str:
    sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in shape)
    element = dtype.replace("uint", "ui").replace("int", "si").replace("float", "f")
    return f"tensor<{sizes}{'i1' if dtype == 'bool' else element}>"


def quoted(text: str) -> str:
    """Any text as a string literal. All but plain characters are written as their bytes."""
    escaped = re.sub(rb"\W", lambda found: b"\\%02X" % found[0][0], text.encode())
    return f'"{escaped.decode()}"'


def dense(values: Array) -> str:
    """The elements of a small constant, bit for bit."""
    if values.dtype == bool:
        return f"dense<{str(values.tolist()).lower()}>"
    data = np.asarray(values, values.dtype.newbyteorder("<")).tobytes()
    return f'dense<"0x{data.hex()}">' if data else "dense<>"


def attribute(value: object) -> str:
    """One of a composite's attributes, in the types that Apple's converter gives them."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value} : si64"
    if isinstance(value, float):
        return f"0x{int(np.float32(value).view(np.uint32)):08X} : f32"
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {attribute(item)}" for key, item in value.items()) + "}"
    assert isinstance(value, Sequence)
    return f"[{', '.join(map(attribute, value))}]"


def operation(
    name: str,
    operands: Sequence[Value],
    results: Sequence[Value] = (),
    properties: str = "",
    regions: Sequence[str] = (),
    location: str = NOWHERE,
) -> str:
    made = f"{', '.join(x.name for x in results)} = " if results else ""
    parts = [f'{made}"coreai.{name}"({", ".join(x.name for x in operands)})']
    parts += [f"<{{{properties}}}>"] if properties else []
    parts += [f"({', '.join(regions)})"] if regions else []
    return " ".join([*parts, ":", function_type(operands, results), location])


def function_type(inputs: Sequence[Value], outputs: Sequence[Value]) -> str:
    return " -> ".join(f"({', '.join(x.type for x in side)})" for side in (inputs, outputs))


def region(arguments: Sequence[Value], operations: Sequence[str]) -> str:
    declared = ", ".join(f"{x.name}: {x.type} {NOWHERE}" for x in arguments)
    return "\n".join([f"{{ ^bb0({declared}):", *operations, "}"])


def graph(
    name: str,
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
    operations: Sequence[str],
    *more: str,
) -> str:
    """`more` are further properties of the graph."""
    given, results = list(inputs.values()), list(outputs.values())
    properties = [
        f"sym_name = {quoted(name)}",
        f"function_type = {function_type(given, results)}",
        f"arg_attrs = {attribute([_argument(*each) for each in inputs.items()])}",
        f"res_attrs = {attribute([{'coreai.name': name} for name in outputs])}",
        "param_decls = #param.decl.array<[]>",
        *more,
    ]
    body = region(given, [*operations, operation("output", results)])
    return operation("graph", (), (), ", ".join(properties), [body])


def _argument(name: str, value: Value) -> dict[str, str]:
    """A handle also names the result that is its last token."""
    mutation = {"MutableBuffers.buffer_mutation": name} if value.is_handle else {}
    return {"coreai.name": name, **mutation}
