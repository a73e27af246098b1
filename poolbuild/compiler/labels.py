"""The labels setting: naming the classes that one output scores."""

from __future__ import annotations

from collections import Counter

from poolbuild.errors import ModelError, listing
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.sizes import Size, count
from poolbuild.jobs import SourceFile
from poolbuild.readers.files import read_text


def _read_labels(file: SourceFile) -> tuple[str, ...]:
    lines = [line.strip() for line in read_text(file).rstrip().split("\n")]
    if "" in lines:
        remedy = "give one label per line, in the order of the classes"
        raise ModelError("the line is blank", remedy, file=file.label, line=lines.index("") + 1)
    return tuple(lines)


def _classes(port: Port) -> Size:
    shape = port.node.shape
    return count(shape[1:] if len(shape) > 1 else shape)


def with_labels(graph: Graph, file: SourceFile, notes: list[str]) -> Graph:
    labels = _read_labels(file)
    fitting = [p for p in graph.outputs if p.node.kind == "float" and _classes(p) == len(labels)]
    if not fitting:
        sizes = " and ".join(f"output {p.name!r} has {_classes(p)} classes" for p in graph.outputs)
        raise ModelError(
            f"there are {len(labels)} labels, and {sizes}",
            "give one label per line, in the order of the classes",
            file=file.label,
        )
    if len(fitting) > 1:
        raise ModelError(
            f"the {len(labels)} labels fit the outputs {listing(port.name for port in fitting)}",
            "keep just one of them with the outputs setting",
            file=file.label,
        )
    if repeated := [label for label, times in Counter(labels).items() if times > 1]:
        notes.append(f"labels repeat, and Core ML keeps one score for each: {listing(repeated)}")
    return Graph(
        graph.inputs, [p._replace(labels=labels) if p in fitting else p for p in graph.outputs]
    )


def require_one_prediction(graph: Graph, target: str) -> None:
    for port in graph.outputs:
        if port.labels and count(port.node.shape) != len(port.labels):
            raise ModelError(
                f"output {port.name!r} has a batch of {port.node.shape[0]}, and a classifier in "
                f"{target} makes one prediction",
                "set the batch size to 1 in input-shapes",
            )
