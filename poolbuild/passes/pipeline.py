"""Running passes in order."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from typing import TypeAlias

from poolbuild.ir.graph import Graph

# Functions from a graph to a graph, by the name that the debugging output gives them.
Passes: TypeAlias = Mapping[str, Callable[[Graph], Graph]]


def run_passes(graph: Graph, passes: Passes, stage: str) -> Graph:
    """With POOLBUILD_DEBUG=passes, it prints the graph after each pass that changes it."""
    is_shown = os.environ.get("POOLBUILD_DEBUG") == "passes"
    if is_shown:
        _show(f"{stage}: at the start", graph)
    for name, run in passes.items():
        graph, before = run(graph), graph
        if is_shown:
            _show(f"{stage}: after {name}", None if graph is before else graph)
    return graph


def _show(title: str, graph: Graph | None) -> None:
    from poolbuild.ir.printing import graph_text

    print(f"=== {title}", graph_text(graph) if graph else "(no change)", sep="\n", file=sys.stderr)
