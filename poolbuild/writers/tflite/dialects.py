"""All that differs between a .tflite for LiteRT and a .circle for onert."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from poolbuild.ir.nodes import Node
from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.passes.lower.guards import Guard
from poolbuild.writers.base import OpTable
from poolbuild.writers.tflite import (  # noqa: F401 (they fill the tables)
    arithmetic,
    control_flow,
    convolutions,
    guards,
    layers,
    movement,
    selection,
)
from poolbuild.writers.tflite.subgraph import Subgraph
from poolbuild.writers.tflite.tables import LITERT, ONERT


class Dialect(NamedTuple):
    """One of the two formats that this writer serves."""

    target: str
    identifier: bytes
    schema_version: int
    ops: OpTable[Subgraph]
    port_types: tuple[str, ...]
    # What stands for the shape of a scalar: onert can't be fed one that has no axis.
    scalar_shape: tuple[int, ...]
    # onert reuses an output's memory once the last op that reads it has run.
    overwrites_outputs: bool
    flexible: bool
    pools: PoolForms
    # Whether apps also run its files on LiteRT's GPU back ends, whose faults it must avoid.
    runs_on_gpus: bool
    has_integer_kernels: bool
    has_metadata: bool
    guards: Sequence[Guard]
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
    # The GPU merges a pad into the pool after it, and its max pool starts from -10,000.
    pools=layers.POOLS._replace(averages_by_convolving=True, max_has_floor=True),
    runs_on_gpus=True,
    has_integer_kernels=True,
    has_metadata=True,
    guards=guards.LITERT_GUARDS,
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
    pools=layers.POOLS,
    runs_on_gpus=False,
    has_integer_kernels=False,
    has_metadata=False,
    guards=guards.ONERT_GUARDS,
    takes_longs=guards.onert_takes_longs,
)
