"""From a source's graph to the plan of one artifact."""

from __future__ import annotations

import importlib

from poolbuild.ir.graph import Graph
from poolbuild.jobs import Options
from poolbuild.passes.lowering import lower
from poolbuild.readers.model import PoolRecord
from poolbuild.targets import TARGETS
from poolbuild.writers.base import Plan, Writer


def writer_for(target: str) -> Writer:
    writer: Writer = importlib.import_module(TARGETS[target].writer).WRITER
    return writer


def plan_artifact(graph: Graph, target: str, options: Options) -> Plan:
    """`graph` is already simplified."""
    writer = writer_for(target)
    options = options._replace(precision=options.precision or TARGETS[target].default_precision)
    return writer.plan(lower(graph, writer.capabilities), options)


def lowering_of(pool: PoolRecord, plan: Plan) -> tuple[str, ...]:
    return tuple(plan.emitted.get(pool.layer, ()))
