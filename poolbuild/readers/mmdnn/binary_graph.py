"""A graph in protobuf's binary encoding."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from poolbuild.encoding import wire
from poolbuild.readers.layer_limit import check_layer_count
from poolbuild.readers.mmdnn.stored_nodes import Dims, Literal, NodeDef, Scalar, Value, data_type

_NODE = 1
_NAME, _OP, _INPUT, _ATTRIBUTE = 1, 2, 3, 4
_KEY, _VALUE = 1, 2
_LIST, _STRING, _INT, _FLOAT, _BOOL, _TYPE, _SHAPE, _TENSOR = range(1, 9)
_DIM, _UNKNOWN_RANK, _SIZE = 2, 3, 1


def decode_nodes(data: memoryview) -> Iterator[NodeDef]:
    """Raises WireError."""
    fields = wire.fields(data, 0, len(data))
    check_layer_count(sum(field.number == _NODE for field in fields))
    return (_node(payload) for number, payload in _payloads(data) if number == _NODE)


def _payloads(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    for field in wire.fields(message, 0, len(message)):
        yield field.number, message[field.payload : field.end]


def _text(payload: memoryview | bytes) -> str:
    return str(payload, errors="replace")


def _node(message: memoryview) -> NodeDef:
    names = {_NAME: "", _OP: ""}
    inputs = []
    attributes = {}
    for number, payload in _payloads(message):
        if number in names:
            names[number] = _text(payload)
        elif number == _INPUT:
            inputs.append(_text(payload))
        elif number == _ATTRIBUTE:
            entry = dict(_payloads(payload))
            value = _value(entry[_VALUE]) if _VALUE in entry else None
            if value is not None:
                attributes[_text(entry.get(_KEY, b""))] = value
    return NodeDef(names[_NAME], names[_OP], inputs, attributes)


def _value(message: memoryview) -> Value | None:
    for number, payload in _payloads(message):
        if number == _LIST:
            return [item for field in _payloads(payload) for item in _scalars(*field)]
        return next(iter(_scalars(number, payload)), None)
    return None


def _scalars(number: int, payload: memoryview) -> list[Scalar]:
    """One field's values. A packed list and a lone number read alike."""
    if number == _STRING:
        return [_text(payload)]
    if number == _FLOAT and len(payload) % 4 == 0:
        return [value for (value,) in struct.iter_unpack("<f", payload)]
    if number == _INT:
        return list(_integers(payload))
    if number == _BOOL:
        return [bool(value) for value in _integers(payload)]
    if number == _TYPE:
        return [data_type(value) for value in _integers(payload)]
    if number == _SHAPE:
        return [_shape(payload)]
    if number == _TENSOR:
        return [Literal()]
    raise wire.WireError("an attribute is of no known type")


def _integers(payload: memoryview) -> Iterator[int]:
    at = 0
    while at < len(payload):
        value, at = wire.read_varint(payload, at)
        yield (value + 2**63) % 2**64 - 2**63


def _shape(message: memoryview) -> Dims:
    sizes = []
    for number, payload in _payloads(message):
        if number == _DIM:
            stated = [size for field, size in _payloads(payload) if field == _SIZE]
            sizes.append(next(_integers(stated[-1]), 0) if stated else 0)
        elif number == _UNKNOWN_RANK and any(payload):
            return Dims(None)
    return Dims.of(sizes)
