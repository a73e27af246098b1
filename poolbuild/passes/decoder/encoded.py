"""Computing the keys and values of an encoder's result once, and not again for each token.

Before: decode: y = attention(queries, linear(encoded), linear(encoded))
After:  encode: keys, values = linear(encoded), linear(encoded)
        decode: y = attention(queries, keys, values)
"""

from __future__ import annotations

from collections.abc import Collection

from poolbuild.ir.data_sizes import symbols_of
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import Node, placeholder
from poolbuild.ir.program import State
from poolbuild.ir.sizes import symbols_in


def without_steps_of_the_encoder(
    graph: Graph, changing: Collection[str]
) -> tuple[Graph, Graph | None, tuple[State, ...]]:
    """The rest, those steps if there are any, and the states that carry their results to the rest.

    `changing` are the inputs that differ from call to call.
    """
    ports = [port for port in graph.inputs if port.name in changing]
    varying, lengths = {port.node for port in ports}, set(symbols_in(ports[0].node.shape))
    costly: set[Node] = set()
    for node in graph.nodes:
        if not varying.isdisjoint(node.inputs) or not lengths.isdisjoint(symbols_of(node)):
            varying.add(node)
        elif node.op.has("weighted") or not costly.isdisjoint(node.inputs):
            costly.add(node)
    read = [x for node in graph.nodes if node in varying for x in node.inputs if x in costly]
    names = {node: f"kv_cross_{at}" for at, node in enumerate(dict.fromkeys(read))}
    if not names:
        return graph, None, ()
    held = {
        x: Port(name, placeholder(x.shape, x.dtype, name), x.dtype) for x, name in names.items()
    }
    rest = graph.rebuilt(lambda x, inputs: held[x].node if x in held else x.with_inputs(inputs))
    encoding = graph.with_ports((), [Port(f"{name}_out", x, x.dtype) for x, name in names.items()])
    taken = [port for port in graph.inputs if port.name in changing or port.node in rest.uses]
    return (
        rest.with_ports([*taken, *held.values()], rest.outputs),
        encoding.with_ports([p for p in graph.inputs if p.node in encoding.uses], encoding.outputs),
        tuple(State(name, f"{name}_out") for name in names.values()),
    )
