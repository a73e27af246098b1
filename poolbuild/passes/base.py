"""What a pass is, and running a list of them. `compiler/pipeline.py` has the list.

POOLBUILD_DEBUG=checks tests, after each pass, all that the passes so far have ensured.
POOLBUILD_DEBUG=passes does that too, and prints each graph that a pass has changed.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from poolbuild.ir.graph import Graph
from poolbuild.ir.program import Program

if TYPE_CHECKING:
    from poolbuild.passes.lower.capabilities import Capabilities

# A pass that a target supplies. It may add notes for the user to the list.
OwnPass: TypeAlias = "Callable[[Graph, Capabilities, list[str]], Graph]"


class Invariant(NamedTuple):
    """Something that is true of every function, from one pass until another ends it."""

    statement: str
    # It gets what the passes get.
    holds: Callable[[Graph, Any], bool]


class Pass(NamedTuple):
    """One step from a program to another that computes the same."""

    name: str
    # The reason for its place.
    why: str
    run: Callable[[Program, Any], Program]
    # Without this, it always runs.
    when: Callable[[Program, Any], object] | None = None
    requires: Sequence[Invariant] = ()
    ensures: Sequence[Invariant] = ()
    ends: Sequence[Invariant] = ()


def plain(change: Callable[[Graph], Graph]) -> OwnPass:
    return lambda graph, target, notes: change(graph)


def in_force(passes: Sequence[Pass], given: Sequence[Invariant]) -> list[Invariant]:
    """After these passes. It raises if one requires what isn't in force at its place."""
    holding = list(given)
    for step in passes:
        for wanted in step.requires:
            assert wanted in holding, f"{step.name} requires that {wanted.statement}"
        holding = [x for x in (*holding, *step.ensures) if x not in step.ends]
    return holding


def run_passes(
    program: Program, passes: Sequence[Pass], context: Any, stage: str, given: Sequence[Invariant]
) -> Program:
    debugging = os.environ.get("POOLBUILD_DEBUG")
    if debugging == "passes":
        _show(f"{stage}: at the start", program)
    for step in passes:
        before = program
        if step.when is None or step.when(program, context):
            program = step.run(program, context)
        if debugging == "passes" and program is not before:
            _show(f"{stage}: after {step.name}", program)
        if debugging in ("passes", "checks"):
            given = in_force([step], given)
            _check(program, step.ensures if program is before else given, context, step.name)
    return program


def _check(program: Program, invariants: Sequence[Invariant], context: Any, name: str) -> None:
    for statement, holds in invariants:
        is_true = all(holds(graph, context) for graph in program.functions.values())
        assert is_true, f"after {name}, it is not true that {statement}"


def _show(title: str, program: Program) -> None:
    from poolbuild.ir.printing import graph_text

    print(f"=== {title}", file=sys.stderr)
    for name, graph in program.functions.items():
        heading = [f"function {name}"] if len(program.functions) > 1 else []
        print(*heading, graph_text(graph), sep="\n", file=sys.stderr)
