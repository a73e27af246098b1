"""Letting a file load on the GPU although some of its shapes are known only as it runs.

The accelerator refuses a whole file if one subgraph that it is offered has such a shape. So that
subgraph is kept from all delegates, and its work between those shapes moves into subgraphs that
are not.

Before: boxes = network(x);  kept = gather(boxes, where(boxes > 0))
After:  boxes = if(true, network)(x);  kept = gather(boxes, where(boxes > 0))
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

from poolbuild.encoding import tflite_schema as schema
from poolbuild.ir.graph import Graph
from poolbuild.ir.sizes import default, is_flexible, largest
from poolbuild.writers.tflite.gpu import HEAVY
from poolbuild.writers.tflite.subgraph import Operator, Subgraph

# LiteRT computes these before a run, if it has their inputs then.
_FOLDED = ("CONCATENATION", "GATHER", "MUL", "RANGE", "RESHAPE", "STRIDED_SLICE", "TILE")
# For each op, the inputs whose values give its result's shape.
_SHAPING = {
    "RANDOM_STANDARD_NORMAL": slice(None),
    "RANDOM_UNIFORM": slice(None),
    "RANGE": slice(None),
    "RESHAPE": slice(1, None),
    "RESIZE_BILINEAR": slice(1, None),
    "RESIZE_NEAREST_NEIGHBOR": slice(1, None),
    "SCATTER_ND": slice(2, None),
    "STRIDED_SLICE": slice(1, None),
    "WHERE": slice(None),
}
# These take a shape as known only from a constant.
_SHAPING_IF_COMPUTED = {"TOPK_V2": 1, "TRANSPOSE_CONV": 0}
# A call costs about as much as this many light operators gain from a delegate.
_WORTH_A_CALL = 16
# In elements, for an output whose size has no useful bound.
_LARGEST_BUFFER = 1 << 26


def known_ahead(subgraph: Subgraph) -> set[int]:
    """The tensors that LiteRT computes while it allocates the others."""
    known: set[int] = set()
    for name, inputs, outputs, *_ in subgraph.operators:
        is_folded = name in _FOLDED and all(x in known or subgraph.is_constant(x) for x in inputs)
        if is_folded or name == "SHAPE":
            known.update(outputs)
    return known


def isolate_late_shapes(subgraph: Subgraph) -> bool:
    """Gives whether the subgraph has any."""
    old, known = subgraph.operators, known_ahead(subgraph)
    is_late = [_has_a_late_shape(subgraph, x, known) for x in old]
    if not any(is_late):
        return False
    # An operator's stage is the number of late shapes on the longest path to it.
    ready: dict[int, int] = {}
    stages: dict[tuple[int, bool], list[Operator]] = {}
    cheap: dict[int, Operator] = {}
    copied = known | subgraph.widened_weights()
    for operator, late in zip(old, is_late, strict=True):
        stage = max((ready.get(x, 0) for x in operator.inputs), default=0)
        ready |= dict.fromkeys(operator.outputs, stage + late)
        if operator.outputs[0] in copied:
            cheap[operator.outputs[0]] = operator
        else:
            stages.setdefault((stage, late), []).append(operator)
    _regroup(subgraph, [(key[1], stages[key]) for key in sorted(stages)], cheap)
    _copy_late_outputs(subgraph, [x for x, late in zip(old, is_late, strict=True) if late])
    subgraph.name = schema.NO_DELEGATE + subgraph.name
    return True


def _has_a_late_shape(subgraph: Subgraph, operator: Operator, known: Container[int]) -> bool:
    name, inputs = operator.name, operator.inputs
    if operator.blocks:
        are_late = [isolate_late_shapes(x) for x in dict.fromkeys(operator.blocks)]
        first, last = operator.blocks
        # The results of two branches, or a body's states before and after a turn.
        other, tensors = (first, first.outputs) if name == "IF" else (last, last.inputs)
        shapes = zip(
            map(other.open_shape, tensors), map(last.open_shape, last.outputs), strict=True
        )
        may_differ = first is not last and any(a != b or -1 in a for a, b in shapes)
        return any(are_late) or may_differ
    if (
        name == "RESHAPE"
        and len({math.prod(subgraph.shape(x)) for x in (inputs[0], *operator.outputs)}) > 1
    ):
        # A size from the data is taken to fit, which it doesn't as it is declared.
        return True
    if name in _SHAPING_IF_COMPUTED:
        return not subgraph.is_constant(inputs[_SHAPING_IF_COMPUTED[name]])
    shaping = inputs[_SHAPING[name]] if name in _SHAPING else ()
    return not all(x in known or subgraph.is_constant(x) for x in shaping)


def _regroup(
    subgraph: Subgraph, stages: Sequence[tuple[bool, list[Operator]]], cheap: dict[int, Operator]
) -> None:
    """A shape or a weight is constant only in the subgraph that computes it, so each does."""
    in_outer: set[int] = set()
    groups: list[tuple[bool, list[Operator]]] = []
    for is_late, operators in stages:
        is_long = sum(not x.cause for x in operators) >= _WORTH_A_CALL
        is_called = not is_late and (is_long or any(x.name in HEAVY for x in operators))
        done = set() if is_called else in_outer
        groups.append((is_called, with_cheap_steps(operators, cheap, done)))
    groups.append((False, steps_behind(subgraph.outputs, cheap, in_outer)))

    needed, reordered = set(subgraph.outputs), list[Operator]()
    for is_called, steps in reversed(groups):
        results = [y for x in steps for y in x.outputs if y in needed and y not in cheap]
        needed.update(y for x in steps for y in x.inputs)
        if is_called:
            steps = [subgraph.call_of(steps, results, subgraph.namer.fresh("stretch"))]
        reordered += reversed(steps)
    subgraph.operators = reordered[::-1]


def _copy_late_outputs(subgraph: Subgraph, late: Sequence[Operator]) -> None:
    """An app's buffer can stand in only for a tensor that is sized before its operator runs."""
    layers = {x: operator.layer for operator in late for x in operator.outputs}
    inner = {x: subgraph.like(x, "late") for x in subgraph.outputs if x in layers}
    subgraph.operators = [
        x._replace(
            inputs=tuple(inner.get(y, y) for y in x.inputs),
            outputs=tuple(inner.get(y, y) for y in x.outputs),
        )
        for x in subgraph.operators
    ]
    for output, source in inner.items():
        shape = subgraph.add(
            schema.Tensor(
                shape=[len(subgraph.shape(source))],
                type=schema.TENSOR_TYPES["int32"],
                name=subgraph.namer.fresh("shape"),
            )
        )
        options = schema.ShapeOptions(out_type=schema.TENSOR_TYPES["int32"])
        subgraph.operators += [
            Operator("SHAPE", (source,), (shape,), options, layers[output]),
            Operator("RESHAPE", (source, shape), (output,), None, layers[output]),
        ]


def with_cheap_steps(
    operators: Sequence[Operator], cheap: dict[int, Operator], done: set[int]
) -> list[Operator]:
    """Each after those of `cheap` that it needs, unless their results are `done`."""
    return [y for x in operators for y in (*steps_behind(x.inputs, cheap, done), x)]


def steps_behind(
    tensors: Sequence[int], cheap: dict[int, Operator], done: set[int]
) -> list[Operator]:
    steps = []
    for tensor in tensors:
        if tensor in cheap and tensor not in done:
            done.add(tensor)
            steps += [*steps_behind(cheap[tensor].inputs, cheap, done), cheap[tensor]]
    return steps


def make_room(main: Subgraph, graph: Graph) -> None:
    """For outputs whose shapes may be known only as the model runs.

    LiteRT's CompiledModel makes their buffers before that, from the declared shapes.
    """
    for port, tensor in zip(graph.outputs, main.outputs, strict=True):
        shape = port.node.shape
        if not is_flexible(shape):
            continue
        room = _LARGEST_BUFFER // max(math.prod(map(default, shape)), 1)
        sizes = []
        for size in shape:
            sizes.append(max(min(largest(size), max(default(size), 1) * room), default(size)))
            room = room * max(default(size), 1) // max(sizes[-1], 1)
        values = main.tensors[tensor].values | {"shape": sizes}
        main.tensors[tensor] = schema.Tensor(**values)
