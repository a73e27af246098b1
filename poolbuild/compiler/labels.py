"""The labels setting: naming the classes that one output scores."""

from __future__ import annotations

from collections import Counter

from poolbuild.errors import ModelError, listing
from poolbuild.ir.graph import Graph
from poolbuild.ir.sizes import count
from poolbuild.jobs import SourceFile
from poolbuild.readers.matching import class_count, labelled_output, read_labels


def with_labels(graph: Graph, file: SourceFile) -> Graph:
    labels = read_labels(file)
    classes = {port.name: class_count(port.node.shape, port.dtype) for port in graph.outputs}
    name = labelled_output(file, len(labels), classes)
    outputs = [p._replace(labels=labels) if p.name == name else p for p in graph.outputs]
    return graph.with_ports(graph.inputs, outputs)


def check_classifier(graph: Graph, target: str, notes: list[str]) -> None:
    """For a target that holds labels, which gives one prediction and a score for each label."""
    for port in graph.outputs:
        if port.labels and count(port.node.shape) != len(port.labels):
            raise ModelError(
                f"output {port.name!r} has a batch of {port.node.shape[0]}, and a classifier in "
                f"{target} makes one prediction",
                "set the batch size to 1 in input-shapes",
            )
        if repeated := [label for label, times in Counter(port.labels).items() if times > 1]:
            notes.append(
                f"labels repeat, and Core ML keeps one score for each: {listing(repeated)}"
            )
