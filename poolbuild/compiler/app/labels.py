"""The labels setting: naming the classes that one output scores."""

from __future__ import annotations

from collections import Counter
from unicodedata import normalize

from poolbuild.errors import ModelError, listing
from poolbuild.ir import compose
from poolbuild.ir.graph import Graph, Port, between_layers
from poolbuild.ir.sizes import count
from poolbuild.jobs import SourceFile
from poolbuild.readers.setting_matches import class_count, labelled_output, read_labels


def with_labels(graph: Graph, file: SourceFile) -> Graph:
    labels = read_labels(file)
    classes = {x.name: class_count(x.node.shape, x.dtype, bool(x.levels)) for x in graph.outputs}
    name = labelled_output(file, len(labels), classes)
    outputs = [p._replace(labels=labels) if p.name == name else p for p in graph.outputs]
    return graph.with_ports(graph.inputs, outputs)


def as_classifier(graph: Graph, target: str, notes: list[str]) -> Graph:
    """For a target that gives one prediction, and the scores in a dictionary by their labels."""
    for port in graph.outputs:
        if port.labels and count(port.node.shape) != len(port.labels):
            raise ModelError(
                f"output {port.name!r} has a batch of {port.node.shape[0]}, and a classifier in "
                f"{target} makes one prediction",
                "set the batch size to 1 in input-shapes",
            )
    outputs = [port._replace(labels=_distinct(port.labels, notes)) for port in graph.outputs]
    outputs = [_in_floats(port) if port.labels else port for port in outputs]
    return graph.with_ports(graph.inputs, outputs)


def _in_floats(scores: Port) -> Port:
    """A dictionary holds no integers. Levels keep their values, and their scale."""
    if scores.node.kind == "float":
        return scores
    return scores._replace(
        node=between_layers(compose.cast(scores.node, "float32")), dtype="float32"
    )


def _distinct(labels: tuple[str, ...], notes: list[str]) -> tuple[str, ...]:
    """A label's second use becomes "crane (2)", and so on."""
    # Swift takes an accent for the same whether it is composed or not.
    keys = [normalize("NFC", label) for label in labels]
    taken, uses, distinct = set(keys), Counter[str](), []
    for label, key in zip(labels, keys, strict=True):
        uses[key] += 1
        while uses[key] > 1 and f"{key} ({uses[key]})" in taken:
            uses[key] += 1
        distinct.append(label if uses[key] == 1 else f"{label} ({uses[key]})")
    if numbered := [new for old, new in zip(labels, distinct, strict=True) if new != old]:
        notes.append(f"labels repeat, so in Core ML the later ones are {listing(numbered)}")
    return tuple(distinct)
