"""A decoder's functions: `prefill_N` for each N, and `decode`.

Before: keys = repeat(concat(past, new));  y = attention(queries, keys, values, mask(lengths))
After:  keys = write_slice(cache, new, input_pos[0])
        y = attention(queries with the heads of one key as rows, keys, values, mask(input_pos))
"""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.ir import compose, ops
from poolbuild.ir.data_sizes import symbols_of
from poolbuild.ir.decoder_inputs import DecoderInputs, not_understood
from poolbuild.ir.graph import Graph, Port, between_layers, claimed, walk
from poolbuild.ir.nodes import Node, Origin, apply, placeholder
from poolbuild.ir.program import DECODE, MAIN, Program, State
from poolbuild.ir.sizes import Symbol, fixed, size_of, symbols_in
from poolbuild.ir.specialising import op_at, specialised
from poolbuild.passes.decoder.caches import Cached, CacheFinder
from poolbuild.passes.decoder.encoded import without_steps_of_the_encoder
from poolbuild.passes.decoder.positions import bias_by_distance, looked_up, mask_at, tables_of
from poolbuild.passes.decoder.probing import Prober
from poolbuild.passes.simplify.common import merge_common
from poolbuild.passes.simplify.identities import drop_identities

TOKENS, PLACES, LOGITS = "tokens", "input_pos", "logits"
ENCODE = "encode"


def prefill_name(length: int) -> str:
    return f"prefill_{length}"


class DecoderParts:
    """What a decoder's graph is made of. Raises ModelError for one that can't be understood."""

    def __init__(self, graph: Graph, inputs: DecoderInputs) -> None:
        self.prober = Prober(graph, inputs)
        finder = CacheFinder(self.prober)
        attentions = (x for x in graph.nodes if isinstance(x.op, ops.Attention))
        # The keys and the values of each attention over a cache.
        self.caches: dict[Node, list[Cached]] = {
            x: [finder.cached(read, x) for read in x.inputs[1:3]]
            for x in sorted(attentions, key=lambda x: x.layer.number if x.layer else 0)
            if all(map(finder.is_cached, x.inputs[1:3]))
        }
        # By each of the source's inputs that is a cache, the output that feeds it.
        self.presents = {x.past: x.present for pair in self.caches.values() for x in pair}
        for name in (name for name in inputs.caches if name not in self.presents):
            raise not_understood(f"{name!r} isn't read by a plain scaled dot-product attention")
        results = [port for port in graph.outputs if port.name not in self.presents.values()]
        scores = [port for port in results if port.node.kind == "float" and port.node.rank > 1]
        if not scores:
            raise not_understood("it gives no scores for the next token")
        self.logits = next((port for port in scores if LOGITS in port.name), scores[0])
        self.other_outputs = [port for port in results if port is not self.logits]


def decoder_program(graph: Graph, inputs: DecoderInputs, prefill: Sequence[int]) -> Program:
    """A prefill gives only the caches, so its last attention and its logits are never computed."""
    whole, states = Rewriter(DecoderParts(graph, inputs)).graph()
    written = {state.output for state in states}
    kept = {TOKENS, PLACES, *(state.input for state in states)}
    whole, encoding, encoded = without_steps_of_the_encoder(whole, kept)
    filling = whole.with_ports(whole.inputs, [p for p in whole.outputs if p.name in written])

    def at(graph: Graph, new: int) -> Graph:
        sized = specialised(graph, {inputs.new: new} if inputs.new else {})
        return merge_common(drop_identities(sized))

    lengths = sorted(set(prefill)) if inputs.new else []
    functions = {DECODE: at(whole, 1)} | {prefill_name(n): at(filling, n) for n in lengths}
    return Program(functions | ({ENCODE: encoding} if encoding else {}), states + encoded)


def decoder_in_one_graph(graph: Graph, inputs: DecoderInputs) -> Program:
    """For a format without functions. It takes any number of tokens, and scores the last one."""
    whole, states = Rewriter(DecoderParts(graph, inputs)).graph()
    logits, *others = whole.outputs
    if inputs.new:
        logits = logits._replace(node=of_the_last_token(logits.node, inputs.new))
    whole = whole.with_ports(whole.inputs, [logits, *others])
    return Program({MAIN: merge_common(drop_identities(whole))}, states)


def of_the_last_token(node: Node, new: Symbol) -> Node:
    """The last layer is the largest, so it gets only that token."""
    if new not in symbols_in(node.shape):
        return node
    is_by_token = isinstance(node.op, ops.Linear | ops.Reshape) or (
        isinstance(node.op, ops.Elementwise) and sum(not x.is_constant for x in node.inputs) == 1
    )
    if is_by_token and all(size_of(new) in x.shape for x in (node, node.inputs[0])):
        inputs = (of_the_last_token(x, new) for x in node.inputs)
        return claimed(apply(op_at(node.op, {new: 1}), *inputs), Origin(node.layer))
    return between_layers(compose.narrow(node, node.shape.index(size_of(new)), size_of(new) - 1, 1))


class Rewriter:
    """Makes the graph that has a cache of a fixed size, and still any number of new tokens."""

    def __init__(self, parts: DecoderParts) -> None:
        self._parts, self._prober, inputs = parts, parts.prober, parts.prober.inputs
        self._length = size_of(inputs.new) if inputs.new else 1
        self._places = placeholder((self._length,), "int64", PLACES)
        self._start = between_layers(compose.reshape(compose.narrow(self._places, 0, 0, 1), ()))
        self._copies: dict[Node, Node] = {}
        self._masks: dict[object, Node] = {}
        self._caches: list[tuple[Port, Port]] = []

    def graph(self) -> tuple[Graph, tuple[State, ...]]:
        parts, source, inputs = self._parts, self._prober.graph, self._prober.inputs
        results = [port.node for port in (parts.logits, *parts.other_outputs)]
        needed = walk(results, self._prober.from_place.__contains__, self._sources)
        read = (x for node in needed for x in self._sources(node))
        placed = [x for x in dict.fromkeys([*read, *results]) if x in self._prober.from_place]
        for node, table in tables_of(self._prober, placed).items():
            found = looked_up(node, table, self._places, self._prober)
            self._copies[node] = (
                claimed(found, node.origin) if node.layer else between_layers(found)
            )
        for node in needed:
            self._copies[node] = self._copy(node)
        tokens = next(port.node for port in source.inputs if port.name == inputs.tokens)
        logits = self._copies[parts.logits.node]
        logits = between_layers(compose.reshape(logits, (1, -1, logits.shape[-1])))
        taken = [
            Port(TOKENS, tokens, "int32"),
            Port(PLACES, self._places, "int32"),
            *(port for port in source.inputs if port.name not in inputs.names),
            *(cache for cache, _ in self._caches),
        ]
        given = [
            Port(LOGITS, logits),
            *(port._replace(node=self._copies[port.node]) for port in parts.other_outputs),
            *(written for _, written in self._caches),
        ]
        states = tuple(State(cache.name, written.name) for cache, written in self._caches)
        return source.with_ports(taken, given), states

    def _sources(self, node: Node) -> tuple[Node, ...]:
        if node in self._parts.caches:
            return node.inputs[0], *(each.new for each in self._parts.caches[node])
        return node.inputs

    def _copy(self, node: Node) -> Node:
        if node in self._parts.caches:
            return claimed(self._attention(node), node.origin)
        if self._prober.inputs.past in symbols_of(node):
            cause = "it depends on the length of the cache, outside an attention"
            raise not_understood(cause, node.layer.name if node.layer else None)
        copy = node.with_inputs(tuple(self._copies[x] for x in node.inputs))
        return copy if copy.layer or not copy.inputs else between_layers(copy)

    def _attention(self, node: Node) -> Node:
        queries, *new = (self._copies[x] for x in self._sources(node))
        number = len(self._caches) // 2
        keys, values = (
            self._written(f"kv_cache_{kind}_{number}", x) for kind, x in zip("kv", new, strict=True)
        )
        heads, shared = keys.shape[1], fixed(queries.shape[1]) // fixed(keys.shape[1])
        rows = compose.reshape(queries, (1, heads, shared * self._length, queries.shape[3]))
        mixed = apply(node.op, rows, keys, values, self._mask(node, shared))
        return compose.reshape(mixed, node.shape)

    def _written(self, name: str, new: Node) -> Node:
        _, heads, _, width = new.shape
        cache = placeholder((1, heads, self._prober.inputs.context, width), name=name)
        written = between_layers(apply(ops.WriteSlice(2), cache, new, self._start))
        self._caches.append((Port(name, cache), Port(f"{name}_out", written)))
        return written

    def _mask(self, attention: Node, shared: int) -> Node:
        """With a row for each query of each of the heads that share a key."""
        key = attention.inputs[3:], shared
        if key not in self._masks:
            mask = mask_at(bias_by_distance(self._prober, attention), self._places)
            groups = max(fixed(mask.shape[1]) // shared, 1)
            if mask.shape[1] == 1:
                mask = compose.expand(mask, (1, shared, *mask.shape[2:]))
            rows = compose.reshape(mask, (1, groups, shared * self._length, mask.shape[3]))
            self._masks[key] = between_layers(rows)
        return self._masks[key]
