"""A pooling layer as a model of its own, which depends on nothing but its resolved parameters."""

from __future__ import annotations

import hashlib

from poolbuild.ir.graph import Graph, Layer, Node, Port, placeholder, walk
from poolbuild.ir.sizes import Varying
from poolbuild.ir.tensors import DTYPES
from poolbuild.jobs import ArtifactOptions
from poolbuild.readers.model import PoolRecord

# The artifact is shared between equal layers, so it holds none of their names.
POOL_LAYER = Layer(1, "pool", "pool")
_MORE_INPUTS = {
    "unpool": ("indices",),
    "roi_align": ("rois", "batch_indices"),
    "roi_max": ("rois",),
}


def pool_graph(pool: PoolRecord) -> Graph:
    copies = {node: placeholder(node.shape, node.kind) for node in pool.inputs}
    for node in walk(pool.outputs, stop=copies.__contains__):
        copy = node.with_inputs(tuple(copies[source] for source in node.inputs))
        copy.layer, copy.tensor = POOL_LAYER, None
        copies[node] = copy

    def ports(names: tuple[str, ...], nodes: tuple[Node, ...]) -> list[Port]:
        return [Port(n, copies[x], DTYPES[x.kind]) for n, x in zip(names, nodes, strict=False)]

    inputs = ports(("input", *_MORE_INPUTS.get(pool.kind, ())), pool.inputs)
    return Graph(inputs, ports(("output", "indices"), pool.outputs))


def pool_options(options: ArtifactOptions) -> ArtifactOptions:
    """The settings that reach a pool's artifact. The rest describe the whole model."""
    return ArtifactOptions(precision=options.precision)


def pool_digest(pool: PoolRecord) -> str:
    graph = pool_graph(pool)
    nodes = [port.node for port in graph.inputs] + graph.nodes
    digest = hashlib.sha256(repr([port.name for port in (*graph.inputs, *graph.outputs)]).encode())
    for node in nodes:
        sizes = [(n.scale, n.tables) if isinstance(n, Varying) else n for n in node.shape]
        what = node.value.tobytes() if node.is_constant else node.op.params()
        sources = [nodes.index(source) for source in node.inputs]
        digest.update(repr((node.op.name, what, node.kind, sizes, node.precise, sources)).encode())
    digest.update(repr(pool.resolved).encode())
    return digest.hexdigest()
