"""A fault of a runtime, as a record. Each target lists its own in `faults/records.py`.

To retire a workaround, delete its record, and then whatever only that named.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from poolbuild.ir.nodes import Node
from poolbuild.ir.ops import Op
from poolbuild.passes.base import OwnPass
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.guards import Guard


class Rewrite(NamedTuple):
    """For a fault at some shapes or attributes. It gives None for a node that is safe."""

    op: type[Op]
    rewrite: Callable[[Node, Any], Node | None]


class Step(NamedTuple):
    """For a fault that spans several nodes: a pass, by its name in the pipeline."""

    name: str
    run: OwnPass


class Pools(NamedTuple):
    """For a fault in a kind of pool: the fields of `PoolForms` that rule it out."""

    changes: Mapping[str, Any]


class Within(NamedTuple):
    """For a fault that an emitter writes around, or that its condition leaves to lowering."""

    function: Callable[..., object]


class Fault(NamedTuple):
    """The texts are Markdown, for the tables in `docs/back-ends.md`."""

    # With the versions that have the fault.
    runtime: str
    symptom: str
    # What the file has in place of the plain form.
    instead: str
    # The conformance case that needs the cures.
    case: str
    # A `Guard` is for a fault at some values. They are applied in the order of the records.
    cures: Sequence[Guard | Rewrite | Step | Pools | Within]
    # At which the case needs them.
    precision: str = "fp32"


def avoiding(faults: Sequence[Fault], target: Capabilities) -> Capabilities:
    pools, guards = target.pools, []
    rewrites: dict[type[Op], list[Callable[[Node, Any], Node | None]]] = {}
    for cure in (cure for fault in faults for cure in fault.cures):
        if isinstance(cure, Guard):
            guards.append(cure)
        elif isinstance(cure, Rewrite):
            rewrites.setdefault(cure.op, []).append(cure.rewrite)
        elif isinstance(cure, Pools):
            pools = pools._replace(**cure.changes)
    return target._replace(pools=pools, guards=guards, workarounds=rewrites)


def steps_of(faults: Sequence[Fault]) -> dict[str, OwnPass]:
    return {x.name: x.run for fault in faults for x in fault.cures if isinstance(x, Step)}
