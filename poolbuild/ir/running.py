"""Running a graph with numpy: poolbuild's reference. The inputs' sizes must be fixed."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import TypeAlias

import numpy as np

from poolbuild import limits
from poolbuild.errors import ModelError
from poolbuild.ir import ops
from poolbuild.ir.blocks import Block, block_of, main_block
from poolbuild.ir.data_sizes import data_symbols
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.tuples import tuple_value
from poolbuild.ir.sizes import fixed_shape, mismatch, shape_at
from poolbuild.ir.specialising import op_at, sizes_at
from poolbuild.ir.tensors import Array

# Gives a node's value from the values of its inputs.
Evaluator: TypeAlias = Callable[[Node, Sequence[Array]], Array]
_Values: TypeAlias = MutableMapping[Node, Array]


def evaluated(node: Node, inputs: Sequence[Array]) -> Array:
    """The node's value in its own element type."""
    with np.errstate(all="ignore"):
        value = node.op.evaluate(inputs)
        return value if node.dtype == "tuple" else np.asarray(value, node.dtype)


def in_double(node: Node, inputs: Sequence[Array]) -> Array:
    """With floats in double precision, where processors differ too little to change a decision."""
    inputs = [x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs]
    with np.errstate(all="ignore"):
        value = node.op.evaluate(inputs)
        if node.dtype == "tuple" or node.is_constant:
            return value
        return np.asarray(value, np.float64 if node.kind == "float" else node.dtype)


def correctly_rounded(node: Node, inputs: Sequence[Array]) -> Array:
    """In its own type, without the last bit in which processors' sines and sums differ."""
    value = in_double(node, inputs)
    with np.errstate(over="ignore"):
        return value.astype(np.float32, copy=False) if node.kind == "float" else value


def run_graph(
    graph: Graph, inputs: Mapping[str, Array], evaluate: Evaluator = evaluated
) -> dict[str, Array]:
    """The outputs, by name."""
    fed = {port.node: np.asarray(inputs[port.name], port.node.dtype) for port in graph.inputs}
    results = _Run(graph, evaluate).block(main_block(graph), fed)
    return {port.name: value for port, value in zip(graph.outputs, results, strict=True)}


def run_steps(
    graph: Graph, results: Sequence[Node], known: Mapping[Node, Array], evaluate: Evaluator
) -> dict[Node, Array]:
    """The values of some of the graph's nodes, from the `known` values of others."""
    values = _Run(graph, evaluate).block(block_of(results, known, graph.sources), dict(known))
    return dict(zip(results, values, strict=True))


class _Run:
    """One run of a graph, which evaluates a block at a time."""

    def __init__(self, graph: Graph, evaluate: Evaluator) -> None:
        self._graph, self._evaluate = graph, evaluate

    def block(self, block: Block, values: _Values) -> list[Array]:
        """A value is dropped after its last use. That is hard to tell where blocks nest."""
        sources, own = self._graph.sources, set(() if block.inner else block.nodes)
        uses = Counter([*block.results, *(x for node in own for x in sources(node))])
        for node in block.nodes:
            values[node] = self._value(node, block.inner.get(node, ()), values)
            for source in filter(own.__contains__, sources(node)):
                uses[source] -= 1
                if not uses[source]:
                    del values[source]
        return [values[node] for node in block.results]

    def _value(self, node: Node, inner: tuple[Block, ...], values: _Values) -> Array:
        if isinstance(node.op, ops.If):
            taken = inner[0 if values[node.inputs[0]] else 1]
            return tuple_value(*self.block(taken, ChainMap({}, values)))
        if isinstance(node.op, ops.Loop):
            return self._loop(node, node.op, inner[0], values)
        inputs = [values[source] for source in node.inputs]
        if not self._graph.counts:
            return self._evaluate(node, inputs)
        if sizes := {s: int(values[self._graph.counts[s]]) for s in data_symbols(node)}:
            if isinstance(node.op, ops.Sizes):
                return sizes_at(node.op, sizes).value
            if 0 in (shape := shape_at(node.shape, sizes)):
                return np.zeros(fixed_shape(shape), node.dtype)
            node = Node(op_at(node.op, sizes), node.inputs, node.type, node.origin)
        try:
            return self._evaluate(node, inputs)
        except ValueError:  # Sizes from the data were taken on trust.
            raise mismatch(f"sizes {[list(x.shape) for x in inputs]} don't agree") from None

    def _loop(self, node: Node, op: ops.Loop, body: Block, values: _Values) -> Array:
        parts = op.parts(node.inputs)
        limit, goes_on, *states = (values[x] for x in parts.before)
        rows: list[list[Array]] = []
        while goes_on and len(rows) < limit:
            if len(rows) == limits.REFERENCE_TURNS:
                cause = f"a loop goes on beyond {limits.REFERENCE_TURNS:,} turns"
                raise ModelError(cause, "check the loop's condition")
            given = dict(zip(parts.carried, [np.array(len(rows)), *states], strict=True))
            goes_on, *results = self.block(body, ChainMap(given, values))
            states = results[: op.states]
            rows.append(results[op.states :])
        return tuple_value(*states, *map(np.stack, zip(*rows, strict=True)))
