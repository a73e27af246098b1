"""What a reader gives back."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.errors import ModelError
from poolbuild.ir.decoder_inputs import DecoderInputs
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import Layer, Node
from poolbuild.ir.sizes import Shape, Symbol
from poolbuild.ir.tensors import Array


class LayerRecord(NamedTuple):
    """One layer of the source, as the manifest lists it."""

    layer: Layer
    op: str
    # None where a layer that we lack hides a shape.
    input_shapes: list[Shape | None]
    output_shapes: list[Shape | None]
    params: dict[str, object]
    # The `Origin.tensor` names of its results.
    tensors: tuple[str, ...] = ()


class PoolRecord(NamedTuple):
    """One pooling layer: what the source declared, and what that resolves to."""

    layer: Layer
    kind: str
    # The layer is the part of the graph between these. The first of each is channels-first.
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    # kernel, strides, dilations, pads_begin, pads_end, overhang, divisor, and what the kind adds.
    resolved: dict[str, object]
    declared: dict[str, object]


class ParsedModel(NamedTuple):
    """A source's graph, with the records and warnings from reading it."""

    inputs: list[Port]
    # Those whose shapes are known.
    outputs: list[Port]
    # As in `Graph`: what computes each size that depends on the data.
    counts: dict[Symbol, Node]
    layers: list[LayerRecord]
    pools: list[PoolRecord]
    warnings: list[str]
    # The layers that we can't read, a line each, and the one error that lists them.
    unsupported: list[str]
    refusal: ModelError | None
    missing_weights: ModelError | None
    # Why the source's usual runtime would get this model wrong, if it would.
    runtime_objection: str | None
    # The inputs that the settings fix. They are no ports, and only the source is fed them.
    constants: dict[str, Array]
    # The tensors that were read, and that are outputs or lead to a layer that wasn't.
    loose_ends: list[Node]
    # The names of those layers.
    unread: frozenset[str]
    # Whether some of the source's own layers work in float16.
    computes_in_half: bool = False
    # With the setting `decoder`.
    decoder: DecoderInputs | None = None
    # What the source calls this function, if anything.
    function: str = ""
    # The source's further ones. `layers` and `pools` are those of them all.
    other_functions: tuple[ParsedModel, ...] = ()

    @property
    def functions(self) -> tuple[ParsedModel, ...]:
        return (self, *self.other_functions)

    def require_whole(self) -> None:
        """Raises unless every layer was read, with real weights."""
        if problem := self.refusal or self.missing_weights:
            raise problem

    def graph(self) -> Graph:
        self.require_whole()
        return Graph(self.inputs, self.outputs, self.counts)
