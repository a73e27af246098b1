"""A graph in protobuf's JSON encoding."""

from __future__ import annotations

import base64
import json
import re
import struct
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from poolbuild import limits
from poolbuild.errors import ModelError, did_you_mean
from poolbuild.readers.layer_limit import check_layer_count
from poolbuild.readers.mmdnn.stored_nodes import (
    DATA_TYPES,
    Dims,
    Literal,
    NodeDef,
    Scalar,
    Value,
    data_type,
)

T = TypeVar("T")

_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"?|'((?:[^'\\]|\\.)*+)'?""")
_OP_KEY = re.compile(r"""["']op["']\s*:""")
_WRITE_AGAIN = "correct the file, or have MMdnn write it again"
_TYPE_NAMES = {f"DT_{name.upper()}": name for name in DATA_TYPES}


def decode_nodes(text: str) -> Iterator[NodeDef]:
    check_layer_count(sum(1 for _ in _OP_KEY.finditer(text)))
    graph = _object(_document(text), "the graph", ("node", "version"))
    nodes = _typed(graph.get("node", []), list, "node")
    check_layer_count(len(nodes))
    return map(_node, nodes)


def _document(text: str) -> object:
    if re.match(r"\s*\{\s*'", text):
        text = _STRING.sub(_double_quoted, text)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ModelError(
            f"the file is truncated, or is not valid JSON ({error.msg})",
            _WRITE_AGAIN,
            line=error.lineno,
        ) from None
    except (RecursionError, ValueError):
        raise ModelError(
            f"it is nested beyond the limit of {limits.NESTING}, or holds an endless number",
            _WRITE_AGAIN,
        ) from None


def _double_quoted(string: re.Match[str]) -> str:
    if string[1] is None:
        return string[0]
    escapes = {"\\'": "'", '"': '\\"'}
    return '"' + re.sub(r'\\.|"', lambda found: escapes.get(found[0], found[0]), string[1]) + '"'


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = {}
    for key, value in pairs:
        if key in members:
            raise ModelError(f"the key {key!r} is set twice in one object", "keep one of them")
        members[key] = value
    return members


def _typed(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        wanted = {"dict": "an object", "list": "a list", "str": "a string", "bool": "true or false"}
        raise ModelError(f"{what} must be {wanted[kind.__name__]}", _WRITE_AGAIN)
    return value


def _object(value: object, what: str, keys: Collection[str]) -> dict[str, Any]:
    members = _typed(value, dict, what)
    for key in members:
        if key not in keys:
            raise ModelError(f"{what} has no field {key!r}", did_you_mean(key, keys, _WRITE_AGAIN))
    return members


def _node(written: object) -> NodeDef:
    name = _typed(_typed(written, dict, "a node").get("name", ""), str, "a node's name")
    try:
        node = _object(written, "a node", ("name", "op", "input", "attr"))
        inputs = [
            _typed(item, str, "an input") for item in _typed(node.get("input", []), list, "input")
        ]
        attributes = {
            key: value
            for key, member in _typed(node.get("attr", {}), dict, "attr").items()
            if (value := _value(member, f"attribute {key!r}")) is not None
        }
        return NodeDef(name, _typed(node.get("op", ""), str, "op"), inputs, attributes)
    except ModelError as error:
        raise error.at(layer=name) from None


def _value(written: object, what: str) -> Value | None:
    members = _object(written, what, [*_SCALARS, "list"])
    if len(members) > 1:
        raise ModelError(f"{what} has several values", "keep one of them")
    for kind, member in members.items():
        if kind != "list":
            return _scalar(kind, member, what)
        lists = _object(member, what, _SCALARS).items()
        return [_scalar(k, item, what) for k, items in lists for item in _typed(items, list, what)]
    return None


def _scalar(kind: str, written: object, what: str) -> Scalar:
    read, wanted = _SCALARS[kind]
    try:
        return read(written)
    except (ValueError, TypeError, KeyError, OverflowError):
        shown = repr(written)[:40] if isinstance(written, str | int | float) else "what it holds"
        raise ModelError(f"{what} must be {wanted}, not {shown}", _WRITE_AGAIN) from None


def _integer(written: Any) -> int:
    value = int(written)
    if (isinstance(written, float) and value != written) or not -(2**63) <= value < 2**63:
        raise ValueError
    return value


def _single(written: Any) -> float:
    """Rounded as the binary encoding holds it, so that both give the same artifact."""
    return float(struct.unpack("<f", struct.pack("<f", float(written)))[0])


def _shape(written: object) -> Dims:
    shape = _object(written, "a shape", ("dim", "unknownRank", "unknown_rank"))
    dims = [
        _object(dim, "a dim", ("size", "name")) for dim in _typed(shape.get("dim", []), list, "dim")
    ]
    is_unknown = shape.get("unknownRank") or shape.get("unknown_rank")
    return Dims.of([_integer(dim.get("size", 0)) for dim in dims], has_rank=not is_unknown)


_SCALARS: dict[str, tuple[Callable[[Any], Scalar], str]] = {
    "s": (lambda s: base64.b64decode(s, b"-_", True).decode(errors="replace"), "base64 text"),
    "i": (_integer, "a whole number"),
    "f": (_single, "a number"),
    "b": (lambda b: {True: True, False: False}[b], "true or false"),
    "type": (lambda t: data_type(t) if isinstance(t, int) else _TYPE_NAMES[t], "a DT_ type"),
    "shape": (_shape, "a shape"),
    "tensor": (lambda _: Literal(), "a tensor"),
}
