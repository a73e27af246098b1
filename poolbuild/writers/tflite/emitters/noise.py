"""The emitter of random numbers."""

from __future__ import annotations

from poolbuild.encoding import tflite_schema as schema
from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.writers.tflite.builder import TfliteBuilder
from poolbuild.writers.tflite.emitters.table import LITERT

_OPERATORS = {"normal": "RANDOM_STANDARD_NORMAL", "uniform": "RANDOM_UNIFORM"}


@LITERT.emits(ops.Random)
def random(out: TfliteBuilder, node: Node, op: ops.Random) -> None:
    """With no seed, LiteRT takes one from the system."""
    options = schema.RandomOptions(seed=op.whole_seed or 0)
    out.add(_OPERATORS[op.distribution], [out[node.inputs[0]]], out.result(node), options)
