"""Values that pass through a branch or a loop, where their sizes may differ from run to run."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Shape, Size, count, largest, mismatch, smallest
from poolbuild.readers.common.parameters import LayerCall


def as_flag(condition: Node) -> Node:
    if condition.kind != "bool" or count(condition.shape) != 1:
        raise mismatch(f"its condition is {condition.type}, and must be one boolean")
    return compose.reshape(condition, ())


def require_alike(
    first: Sequence[Node], second: Sequence[Node], whose: str
) -> list[tuple[Node, Node]]:
    """The values in pairs, which may differ in sizes and in nothing else."""
    if len(first) != len(second):
        raise mismatch(f"{whose} give {len(first)} and {len(second)} results")
    for a, b in zip(first, second, strict=True):
        if "tuple" in (a.dtype, b.dtype):
            raise UnsupportedError(
                f"{whose} give a sequence whose length is known only at run time",
                "export the model with tensors in place of the list",
            )
        if (a.rank, a.dtype) != (b.rank, b.dtype):
            raise UnsupportedError(
                f"{whose} give {a.type} and {b.type}, and a tensor keeps one rank and type",
                "give the axis that decides it one size in sizes, or change the model",
            )
    return list(zip(first, second, strict=True))


def loosened(call: LayerCall, x: Node, shape: Shape, computed: Node) -> Node:
    """`x`, with a size that is known only at run time wherever it has to stand in for `shape`.

    Core ML wants one type for both sides of a branch, and no target can store an empty constant.
    `computed` is any scalar that isn't a constant.
    """
    for axis, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        if isinstance(size, int) and size != wanted:
            if 0 in x.shape:
                x = compose.expand(x.operand(0), tuple(1 if n == 0 else n for n in x.shape))
            value = _run_time_zero(computed) + size
            x = compose.narrow(x, axis, 0, call.step.size_from_data(value, size, size + 1))
    return x


def _run_time_zero(computed: Node) -> Node:
    """`computed * 0`, but not through `apply`, which folds that if `computed` is a size."""
    number = compose.cast(computed, "int64")
    return Node(ops.Binary("mul"), (number, number.operand(0)), number.type)


def either(
    call: LayerCall, condition: Node, then: Sequence[Node], otherwise: Sequence[Node]
) -> list[Node]:
    """The results of a branch, from those of its two sides."""
    pairs = require_alike(then, otherwise, "its two branches")
    shapes: list[Shape] = []
    chosen: list[tuple[Node, Node]] = []
    # Where the branches differ in a size, each gives its own as one more result.
    unknown: dict[tuple[Size, Size], Size] = {}
    for a, b in pairs:
        sizes = list(zip(a.shape, b.shape, strict=True))
        for pair in sizes:
            if pair[0] != pair[1] and pair not in unknown:
                bounds = min(map(smallest, pair)), max(map(largest, pair))
                unknown[pair] = call.step.unknown_size(*bounds)
        shapes.append(tuple(unknown.get(pair, pair[0]) for pair in sizes))
        chosen.append(
            (loosened(call, a, shapes[-1], condition), loosened(call, b, shapes[-1], condition))
        )
    chosen += [(compose.size_scalar(a), compose.size_scalar(b)) for a, b in unknown]
    op = ops.If((*shapes, *[()] * len(unknown)))
    results = compose.picks(apply(op, condition, *(a for a, _ in chosen), *(b for _, b in chosen)))
    for size, value in zip(unknown.values(), results[len(shapes) :], strict=True):
        call.step.define(size, value)
    return results[: len(shapes)]
