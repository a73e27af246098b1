"""A pooling layer as a model of its own, which depends on nothing but its resolved parameters."""

from __future__ import annotations

import hashlib

from poolbuild.ir.graph import Graph, Port, walk
from poolbuild.ir.nodes import Layer, Node, Origin, placeholder
from poolbuild.ir.sizes import Symbolic, depends_on_data, ranging, symbols_in
from poolbuild.jobs import ArtifactOptions
from poolbuild.readers.parsed_model import PoolRecord

# The artifact is shared between equal layers, so it holds none of their names.
POOL_LAYER = Layer(1, "pool", "pool")
_PORT_TYPES = {"float": "float32", "int": "int64"}
_MORE_INPUTS = {
    "unpool": ("indices",),
    "roi_align": ("rois", "batch_indices"),
    "roi_max": ("rois",),
}


def pool_graph(pool: PoolRecord) -> Graph:
    copies = {node: placeholder(node.shape, node.dtype) for node in pool.inputs}
    for node in walk(pool.outputs, stop=copies.__contains__):
        inputs = tuple(copies[source] for source in node.inputs)
        origin = Origin(POOL_LAYER if inputs else None, precise=node.origin.precise)
        copies[node] = Node(node.op, inputs, node.type, origin)

    def ports(names: tuple[str, ...], nodes: tuple[Node, ...]) -> list[Port]:
        return [Port(n, copies[x], _PORT_TYPES[x.kind]) for n, x in zip(names, nodes, strict=False)]

    fed = ports(("input", *_MORE_INPUTS.get(pool.kind, ())), pool.inputs)
    graph = Graph(fed, ports(("output", "indices"), pool.outputs))
    if not depends_on_data(graph.input_sizes):
        return graph
    from poolbuild.ir.specialising import specialised

    # On its own, the layer is given a number of regions that it would otherwise find in the data.
    counts = [symbol for symbol in symbols_in(graph.input_sizes) if symbol.is_from_data]
    ranges = {
        s: ranging(f"regions{n}", max(s.low, 1), max(s.high, 1)) for n, s in enumerate(counts)
    }
    return specialised(graph, ranges)


def pool_options(options: ArtifactOptions) -> ArtifactOptions:
    """The settings that reach a pool's artifact. The rest describe the whole model."""
    return ArtifactOptions(precision=options.precision)


def pool_digest(pool: PoolRecord) -> str:
    graph = pool_graph(pool)
    nodes = [port.node for port in graph.inputs] + graph.nodes
    digest = hashlib.sha256(repr([port.name for port in (*graph.inputs, *graph.outputs)]).encode())
    for node in nodes:
        sizes = [n.polynomial.key if isinstance(n, Symbolic) else n for n in node.shape]
        what = node.value.tobytes() if node.is_constant else node.op.params()
        sources = [nodes.index(source) for source in node.inputs]
        facts = node.op.name, what, node.dtype, sizes, node.origin.precise, sources
        digest.update(repr(facts).encode())
    digest.update(repr(pool.resolved).encode())
    return digest.hexdigest()
