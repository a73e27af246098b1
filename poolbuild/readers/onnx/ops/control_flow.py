"""If, Loop and Scan. An If whose condition is a constant never gets here: it is inlined."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild import limits
from poolbuild.ir import compose, loops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import axis_of, mismatch
from poolbuild.readers.common.data_sizes import assumed
from poolbuild.readers.common.loop_reader import read_loop
from poolbuild.readers.common.varying_values import as_flag, either
from poolbuild.readers.onnx.ops.geometry import per_axis
from poolbuild.readers.onnx.registry import Body, Call, Ints, reads


@reads("If", since=1)
def if_(call: Call, condition: Node, *, then_branch: Body, else_branch: Body) -> list[Node]:
    return either(call, as_flag(condition), then_branch(()), else_branch(()))


@reads("Loop", since=1)
def loop(
    call: Call, limit: Node | None = None, starts: Node | None = None, *initial: Node, body: Body
) -> list[Node]:
    if limit is None and starts is None:
        raise mismatch("it has neither a number of turns nor a condition, so it never ends")

    def turn(number: Node, states: Sequence[Node]) -> list[Node]:
        goes_on, *results = body([number, loops.TRUE, *states]) or [loops.TRUE]
        if len(results) < len(initial):
            raise mismatch(f"its body gives {len(results)} results for {len(initial)} states")
        # With no first condition, the body's is ignored.
        return [as_flag(goes_on) if starts else loops.TRUE, *results]

    endless = compose.size_scalar(limits.TENSOR_ELEMENTS)
    given = compose.cast(compose.reshape(limit or endless, ()), "int64")
    turns = compose.binary("min", compose.binary("max", given, 0), endless)
    return read_loop(call, turn, turns, as_flag(starts) if starts else loops.TRUE, initial)


@reads("Scan", since=9)
def scan(
    call: Call,
    *inputs: Node,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Node]:
    kept = len(inputs) - num_scan_inputs
    if not 0 <= kept < len(inputs):
        raise mismatch(f"it has {len(inputs)} inputs, and scans {num_scan_inputs}")
    sequences: list[Node] = []
    for x, axis, is_reversed in _with_settings(
        inputs[kept:], scan_input_axes, scan_input_directions
    ):
        x = compose.move_axis(x, axis, 0)
        x = assumed(x, (*sequences[0].shape[:1], *x.shape[1:])) if sequences else x
        sequences.append(compose.flipped(x, 0) if is_reversed else x)

    def turn(number: Node, states: Sequence[Node]) -> list[Node]:
        return [loops.TRUE, *body([*states, *(compose.take(x, number, 0) for x in sequences)])]

    turns = compose.size_scalar(sequences[0].shape[0])
    results = read_loop(call, turn, turns, loops.TRUE, inputs[:kept])
    stacked = _with_settings(results[kept:], scan_output_axes, scan_output_directions)
    return results[:kept] + [
        compose.move_axis(compose.flipped(x, 0) if is_reversed else x, 0, axis)
        for x, axis, is_reversed in stacked
    ]


def _with_settings(
    tensors: Sequence[Node], axes: Ints, directions: Ints
) -> list[tuple[Node, int, int]]:
    """Each tensor of a Scan, with the axis that it runs along and whether it runs backward."""
    axes = per_axis("a list of axes", axes, len(tensors), 0)
    directions = per_axis("a list of directions", directions, len(tensors), 0)
    return [(x, axis_of(a, x.rank), d) for x, a, d in zip(tensors, axes, directions, strict=True)]
