"""Giving the int64 tensors that need more than 32 bits a form that has them.

Before: y = cast(cast(x, int64) * 1000003, float)      in a target that computes int64 in 32 bits
After:  y = cast(cast(x, long) * 1000003, float)
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from poolbuild.errors import UnsupportedError
from poolbuild.ir import causes, compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.graph import Graph, unclaimed, with_origins
from poolbuild.ir.intervals import INT32, Range
from poolbuild.ir.nodes import BETWEEN_LAYERS, Node, Origin, apply, carried, constant, placeholder
from poolbuild.ir.ranges import CERTAIN, Outlook, Ranges
from poolbuild.ir.sizes import count, depends_on_data, is_flexible, largest, largest_step
from poolbuild.ir.tensors import EXACT_IN_FLOAT
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.integers import needs
from poolbuild.passes.lower.integers.longs import Longs, Wide
from poolbuild.passes.lower.integers.whole_floats import with_whole_floats
from poolbuild.passes.lower.refusals import Refusals

# An int32 port is refused for a result that outgrows it on inputs as modest as these.
_MODEST = Outlook(floats=2**16, inputs=2**16, turns=2**14)
_REMEDY = "clip the model's integer inputs to the values that they can have, or choose {}"


def with_enough_bits(graph: Graph, target: Capabilities) -> Graph:
    refusals, ranges = Refusals(target), Ranges(graph, CERTAIN)
    held = Range(-EXACT_IN_FLOAT, EXACT_IN_FLOAT) if target.integers == "float" else INT32
    if (changed := with_whole_floats(graph, ranges, held)) is not graph:
        graph, ranges = changed, Ranges(changed, CERTAIN)
    if target.integers == "float":
        from poolbuild.passes.lower.integers.in_floats import inexact_steps

        # Lowering refuses these for their sizes, which is the better reason.
        is_fixed = not (is_flexible(graph.input_sizes) or graph.has_data_sizes)
        for node in inexact_steps(graph, ranges) if is_fixed else ():
            cause = f"integers that can be beyond {EXACT_IN_FLOAT:,}, which it holds as floats"
            refusals.add(node, cause, _REMEDY.format("the mlpackage target"))
    else:
        check_outputs(graph, target, refusals)
        _check_sizes(graph, refusals)
        wanted = [port.node for port in graph.outputs if port.dtype == "int64"]
        wanted += needs.inputs_in_arithmetic(graph) if target.integers == "long" else []
        graph = _Widening(graph, ranges, wanted, _form_for(target), refusals).rebuilt()
    refusals.raise_any(graph)
    return graph


def _form_for(target: Capabilities) -> Longs:
    if target.integers == "long":
        return Longs()
    from poolbuild.passes.lower.integers.limbs import Limbs

    return Limbs()


def check_outputs(graph: Graph, target: Capabilities, refusals: Refusals) -> None:
    has_wide_ports = target.port_types is None or "int64" in target.port_types
    other = 'integer-ports = "source"' if has_wide_ports else "tflite, aimodel or onnx"
    for port in graph.outputs:
        is_narrowed = port.dtype == "int32" and port.node.dtype == "int64"
        if is_narrowed and not any(
            Ranges(graph, each)[port.node].is_within(INT32) for each in (CERTAIN, _MODEST)
        ):
            cause = f"the output {port.name!r} can be beyond the 32 bits that it has there"
            refusals.add(port.node, cause, _REMEDY.format(other))


def _check_sizes(graph: Graph, refusals: Refusals) -> None:
    for node in graph.nodes:
        for x in node.inputs:
            if isinstance(x.op, ops.Sizes) and x.kind == "int":
                sizes = [size for size in x.op.array.flat if not depends_on_data([size])]
                most = max(map(largest_step, sizes), default=0)
                # No tensor has more elements than 32 bits count, whatever its bounds allow.
                if most > INT32.high and all(largest(count(y.shape)) < most for y in graph.nodes):
                    cause = "arithmetic on a flexible size that needs more than 32 bits"
                    refusals.add(node, cause, "give that axis one size, or choose the onnx target")


class _Widening:
    """Rebuilds a graph. A long node becomes its low 32 bits, and `_wide` keeps the whole of it."""

    def __init__(
        self, graph: Graph, ranges: Ranges, wanted: Sequence[Node], form: Longs, refusals: Refusals
    ) -> None:
        self._graph, self._ranges, self._form, self._refusals = graph, ranges, form, refusals
        self._long = needs.long_nodes(graph, ranges, wanted)
        self._wide: dict[Node, Wide] = {}
        # For each branch or loop, whether each of its results is long.
        self._results: dict[Node, list[bool]] = {}
        for node in graph.nodes if self._long and graph.has_control_flow else ():
            receivers = [ends for ends, _ in needs.passages(graph, node)]
            self._results[node] = [not self._long.isdisjoint(ends) for ends in receivers]
            self._long.update(*itertools.compress(receivers, self._results[node]))

    def rebuilt(self) -> Graph:
        graph = self._graph
        if not self._long and not any(map(self._is_large_constant, graph.nodes)):
            return graph
        inner = graph.rebuilt(self._build)
        inputs, outputs = (
            [
                new._replace(node=self._wide[old.node][0])
                if old.node in self._wide and old.dtype == "int64"
                else new
                for old, new in zip(*sides, strict=True)
            ]
            for sides in ((graph.inputs, inner.inputs), (graph.outputs, inner.outputs))
        )
        return inner.with_ports(inputs, outputs)

    def _is_large_constant(self, x: Node) -> bool:
        return x.is_constant and x.dtype == "int64" and not self._ranges[x].is_within(INT32)

    def _build(self, original: Node, inputs: tuple[Node, ...]) -> Node:
        try:
            made = self._made(original, inputs)
        except UnsupportedError as error:
            self._refusals.add(original, error.cause, _REMEDY.format("tflite, aimodel or onnx"))
            # A stand-in, so that the steps after it can be refused too.
            self._wide[original] = self._form.of_number(placeholder(original.shape, "int64"), INT32)
            return original.with_inputs(inputs)
        if made is None:
            return original.with_inputs(inputs)
        wide = () if isinstance(made, Node) else made
        low = made if isinstance(made, Node) else self._form.converted(made, "int64")
        origin = original.origin._replace(
            layer=original.layer or BETWEEN_LAYERS, precise=causes.COUNT
        )
        named = wide[0] if len(wide) == 1 else None if original in self._long else low
        copies = with_origins(
            unclaimed([*wide, low]),
            lambda x: origin if x is named else Origin(origin.layer, precise=causes.COUNT),
        )
        if wide:
            self._wide[original] = [copies.get(x, x) for x in wide]
        return copies.get(low, low)

    def _whole(self, original: Node, low: Node) -> Wide:
        return self._wide.get(original) or self._form.of_number(low, self._ranges[original])

    def _made(self, node: Node, inputs: tuple[Node, ...]) -> Wide | Node | None:
        op, form, is_long = node.op, self._form, node in self._long
        if isinstance(op, ops.Control):
            passes_longs = any(self._results.get(node, ()))
            return self._passing_longs(node, op, inputs) if passes_longs else None
        if isinstance(op, ops.Pick):
            return self._picked(node, op, inputs[0])
        if not is_long and self._is_large_constant(node):
            return constant(node.value.astype("int32").astype("int64"))
        values = needs.values_of(node)
        if not is_long and (self._long.isdisjoint(values) or not needs.needs_every_bit(node)):
            return None
        if isinstance(op, ops.Input):
            return [placeholder(node.shape, form.dtype, node.origin.tensor)]
        if isinstance(op, ops.Carried):
            return [carried(node.shape, form.dtype) for _ in range(form.most)]
        if isinstance(op, ops.Constant):
            return form.of_constant(node.value, self._ranges[node])
        if isinstance(op, ops.Cast) and is_long:
            return form.of_number(inputs[0], self._ranges[node])
        if isinstance(op, ops.Cast):
            whole = self._wide[node.inputs[0]]
            return compose.cast(
                form.converted(whole, "int64" if node.kind == "int" else op.to), op.to
            )
        if op.name in ("div", "floor_div", "mod") and form.most > 1 and values[1] in self._long:
            raise UnsupportedError("a divisor that can need more than 32 bits", "")
        places = range(len(inputs))[op.value_inputs]
        pairs = enumerate(zip(node.inputs, inputs, strict=True))
        operands = [self._whole(*pair) if at in places else pair[1] for at, pair in pairs]
        return form.computed(node, operands, INT32 if node.dtype == "tuple" else self._ranges[node])

    def _passing_longs(self, node: Node, op: ops.Control, inputs: tuple[Node, ...]) -> Node:
        is_long = self._results[node]
        # Whether each input is long: an `If` takes its condition and the results of both branches.
        marks = [False, *is_long, *is_long]
        if isinstance(op, ops.Loop):
            states = is_long[: op.states]
            # In the order of `LoopParts`, whose counts and flags never are.
            marks = [False, False, *states, False, *states, False, *is_long]
            op = replace(op, states=self._places(states))
        shapes = [
            x
            for x, mark in zip(op.shapes, is_long, strict=True)
            for _ in range(self._places([mark]))
        ]
        given: list[Node] = []
        for original, low, mark in zip(node.inputs, inputs, marks, strict=True):
            given += self._form.in_full(self._whole(original, low)) if mark else [low]
        return apply(replace(op, shapes=tuple(shapes)), *given)

    def _places(self, are_long: Sequence[bool]) -> int:
        return sum(self._form.most if is_long else 1 for is_long in are_long)

    def _picked(self, node: Node, op: ops.Pick, maker: Node) -> Wide | Node | None:
        if not any(results := self._results.get(node.inputs[0], ())):
            return [picked] if (picked := apply(op, maker)).dtype == "long" else None
        first = self._places(results[: op.index])
        picks = compose.picks(maker)[first : first + self._places([results[op.index]])]
        return picks if results[op.index] else picks[0]
