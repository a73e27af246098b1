"""The rename setting."""

from __future__ import annotations

from collections import Counter

from poolbuild.errors import ModelError, did_you_mean, listing
from poolbuild.ir.graph import Graph


def check_renames(graph: Graph, renames: dict[str, str]) -> None:
    names = list(dict.fromkeys(port.name for port in (*graph.inputs, *graph.outputs)))
    for old in renames:
        if old not in names:
            raise ModelError(
                f"rename names {old!r}, and the inputs and outputs are {listing(names)}",
                did_you_mean(old, names, "use one of those names"),
            )
    for name, uses in Counter(renames.get(name, name) for name in names).items():
        if uses > 1:
            raise ModelError(f"rename gives two tensors the name {name!r}", "choose another name")
