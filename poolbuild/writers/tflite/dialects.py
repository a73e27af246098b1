"""All that differs between a .tflite for LiteRT and a .circle for onert."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from poolbuild.ir.nodes import Node
from poolbuild.passes.lower.faults import Fault
from poolbuild.writers.op_table import OpTable
from poolbuild.writers.tflite.builder import TfliteBuilder
from poolbuild.writers.tflite.emitters import LITERT, ONERT
from poolbuild.writers.tflite.faults import guards, records


class Dialect(NamedTuple):
    """One of the two formats that this writer serves."""

    target: str
    identifier: bytes
    schema_version: int
    ops: OpTable[TfliteBuilder]
    port_types: tuple[str, ...]
    # What stands for the shape of a scalar: onert can't be fed one that has no axis.
    scalar_shape: tuple[int, ...]
    # onert reuses an output's memory once the last op that reads it has run.
    overwrites_outputs: bool
    flexible: bool
    has_integer_kernels: bool
    has_metadata: bool
    has_accelerators: bool
    faults: Sequence[Fault]
    takes_longs: Callable[[Node], bool]


_PORT_TYPES = ("float32", "int32", "int64", "bool")
_MORE_PORT_TYPES = ("float16", "float64", "int8", "uint8", "int16", "uint16")

TFLITE = Dialect(
    "tflite",
    b"TFL3",
    3,
    LITERT,
    _PORT_TYPES + _MORE_PORT_TYPES,
    scalar_shape=(),
    overwrites_outputs=False,
    flexible=True,
    has_integer_kernels=True,
    has_metadata=True,
    has_accelerators=True,
    faults=records.LITERT_FAULTS,
    takes_longs=guards.litert_takes_longs,
)
CIRCLE = Dialect(
    "circle",
    b"CIR0",
    0,
    ONERT,
    _PORT_TYPES,
    scalar_shape=(1,),
    overwrites_outputs=True,
    flexible=False,
    has_integer_kernels=False,
    has_metadata=False,
    has_accelerators=False,
    faults=records.ONERT_FAULTS,
    takes_longs=guards.onert_takes_longs,
)
