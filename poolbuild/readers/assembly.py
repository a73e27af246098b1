"""Putting a model together a layer at a time, and keeping the records that the manifest needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from poolbuild import file_roles, limits
from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir import ops
from poolbuild.ir.decoder_inputs import USES_CACHE, DecoderInputs
from poolbuild.ir.graph import Port, unclaimed, with_origins
from poolbuild.ir.nodes import ComputedValueError, Layer, Node, Origin, constant, placeholder
from poolbuild.ir.ops.base import snake_case
from poolbuild.ir.sizes import (
    OpenSizeError,
    Shape,
    Size,
    SizesDifferError,
    Symbol,
    TooSmallError,
    fixed_shape,
    size_of,
    symbols_in,
)
from poolbuild.ir.tensors import KINDS, Array, TensorType, check_size, dtype_of
from poolbuild.jobs import ReadOptions, Source
from poolbuild.readers.cuts import Link, useful_cut
from poolbuild.readers.input_sizer import Declared, InputSizer
from poolbuild.readers.layer_limit import check_layer_count
from poolbuild.readers.layer_order import Wiring
from poolbuild.readers.parsed_model import LayerRecord, ParsedModel, PoolRecord
from poolbuild.readers.unread_layers import Misfit, Unread, lines_of, refusal_of

if TYPE_CHECKING:
    from poolbuild.readers.assumptions import Assumption

Results: TypeAlias = Node | Sequence[Node]

# For an output whose type the source doesn't declare.
_USUAL_TYPES = {"float": "float32", "int": "int64", "bool": "bool"}
# For one layer. It takes at most two for each axis.
_MOST_ASSUMPTIONS = 2 * limits.RANK


class Step:
    """One source layer, while it is being converted."""

    def __init__(self, assembly: Assembly, layer: Layer, inputs: Sequence[Node | None]) -> None:
        self.assembly = assembly
        self.layer = layer
        # None stands for an optional input that is left out.
        self.inputs = inputs
        # For the manifest, where the layer doesn't come out as one op.
        self.params: dict[str, object] = {}
        # The sizes that it has found to depend on the data, each with the node that computes it.
        self.counts: dict[Symbol, Node] = {}
        self._sizes_read: list[Size] = []

    def size_from_data(self, count: Node, low: int = 0, high: int = limits.TENSOR_ELEMENTS) -> Size:
        """A new size, which is the value of an integer scalar and lies between two bounds."""
        size = self.unknown_size(low, high)
        self.define(size, count)
        return size

    def unknown_size(self, low: int = 0, high: int = limits.TENSOR_ELEMENTS) -> Size:
        """For a size that has to exist before the node that computes it. Pass both to `define`."""
        self.assembly.sizes_made += 1
        return size_of(Symbol(f"count{self.assembly.sizes_made}", low, high, is_from_data=True))

    def define(self, size: Size, count: Node) -> None:
        self.counts |= dict.fromkeys(symbols_in([size]), count)

    def as_assumed(self, size: Size) -> Size:
        for assumption in self.assembly.assumptions:
            size = assumption.of_size(size)
        self._sizes_read.append(size)
        return size

    def converted(self, convert: Callable[[Step], Results]) -> Results:
        """Where the source would fail on a size from the data, that size is taken to fit."""
        assembly, more, before = (
            self.assembly,
            self.assembly.assumptions,
            len(self.assembly.assumptions),
        )
        while True:
            for assumption in more:
                self.inputs = [x and assumption.of_tensor(x) for x in self.inputs]
            pools, self._sizes_read = len(assembly.pools), []
            try:
                return convert(self)
            except (TooSmallError, SizesDifferError) as error:
                # One with a layer is from inside this one's body.
                is_stuck = len(assembly.assumptions) > before + _MOST_ASSUMPTIONS
                if error.layer or is_stuck or not assembly.sizes_made:
                    raise
                from poolbuild.readers.assumptions import assumptions_for

                found = assumptions_for(error, self.inputs, self._sizes_read, self.size_from_data)
                if not found:
                    raise
            more = tuple(each._replace(is_in_a_body=assembly.is_in_a_body) for each in found)
            assembly.assumptions += more
            del assembly.pools[pools:]

    def warn(self, message: str) -> None:
        """The message is cached with the artifact, so it must name no file and no model."""
        self.assembly.warnings.append(f"layer {self.layer.name!r}: {message}")

    def distrust_runtime(self, why: str) -> None:
        """Have verification use our reference: the source's runtime is wrong for this layer."""
        self.assembly.runtime_objection = f"layer {self.layer.name!r}: {why}"


class Assembly:
    """A reader adds its layers to this, and `finish` gives the parsed model."""

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        ties: Mapping[Symbol, Symbol] | None = None,
        *,
        forgives: bool = False,
        surveys: bool = False,
    ) -> None:
        """If it `forgives`, a faulty layer is passed over like one that we lack.

        If it `surveys`, it only looks for such layers, and makes up the types that they hide.
        """
        self.source = source
        self.forgives, self._surveys = forgives, surveys
        # The tensors that follow from a type that was made up.
        self._made_up: set[str] = set()
        self.misfit: Misfit | None = None
        self.options = options
        self.sizer = InputSizer(source, options, ties or {})
        self.file = source.files[file_roles.GRAPH].label
        # None: a layer that we lack made it, so its shape is unknown.
        self.tensors: dict[str, Node | None] = {}
        self.inputs: list[Port] = []
        self.constants: dict[str, Array] = {}
        self.layers: list[LayerRecord] = []
        self.pools: list[PoolRecord] = []
        self.counts: dict[Symbol, Node] = {}
        self.sizes_made = 0
        # The sizes from the data that several layers may ask for, by what they are computed from.
        self.computed_sizes: dict[Hashable, Size] = {}
        # The turn of each loop whose body is being read.
        self.turns: tuple[Node, ...] = ()
        self.assumptions: tuple[Assumption, ...] = ()
        self.is_in_a_body = False
        # ONNX's code for the type of each tensor that a graph holds in a wider one.
        self.narrow_types: dict[str, int] = {}
        # The tensors, by name, that the source casts to bfloat16 as it runs.
        self.cast_to_bfloat16: set[str] = set()
        # The layers that make float64 of integers, as the model runs.
        self.widening_casts: set[Layer] = set()
        self.warnings: list[str] = []
        self.missing_weights: ModelError | None = None
        self.runtime_objection: str | None = None
        # Asked for the type of a tensor that a layer we lack has made.
        self.guess_type: Callable[[str], TensorType | None] = lambda name: None
        self.unread: list[Unread] = []
        # Whether the `outputs` setting can name a tensor.
        self.can_be_named: Callable[[str], bool] = lambda name: True
        # Whether a result's name also goes to the step before its transpose, as passes drop that.
        self.names_inner_layouts = False
        self.decoder: DecoderInputs | None = None
        self._links: list[Link] = []
        self._tensor_names: set[str] = set()
        self._layer_count = 0

    def add_inputs(
        self, declared: Mapping[str, Declared], dtypes: Mapping[str, str] | None = None
    ) -> list[Node]:
        """An input with no entry in `dtypes` is float32."""
        implied = {USES_CACHE: True} if self.options.decoder else {}
        for name, value in {**implied, **dict(self.options.constants)}.items():
            if name in declared:
                from poolbuild.readers.constant_inputs import constant_input

                sizes, dtype = self.sizer.completed(declared[name]), (dtypes or {}).get(name)
                self.constants[name] = constant_input(name, value, sizes, dtype or "float32")
                self.tensors[name] = constant(self.constants[name])
        fed = {name: sizes for name, sizes in declared.items() if name not in self.constants}
        if self.options.decoder:
            from poolbuild.readers.decoder_axes import with_decoder_axes

            fed, self.decoder = with_decoder_axes(fed, dtypes or {}, self.options.decoder)
        for name, shape in self.sizer.resolve(fed, self.warnings).items():
            dtype = (dtypes or {}).get(name, "float32")
            self.tensors[name] = node = placeholder(shape, dtype_of(dtype), self._unique(name))
            self.inputs.append(Port(name, node, dtype))
        return list(filter(None, map(self.tensors.get, declared)))

    def absent_weights(self, shape: Shape, why: ModelError) -> Node:
        """Stands in for weights so that shapes can be worked out. The model can't be built."""
        check_size(shape)
        self.missing_weights = self.missing_weights or why
        return constant(np.broadcast_to(np.float32(0), fixed_shape(shape)))

    def unmade_tensors(self, layers: Sequence[Wiring], given: Collection[str] = ()) -> set[str]:
        """If it forgives, those that layers read and nothing makes. Their shapes are unknown."""
        if not self.forgives:
            return set()
        unmade = {name for layer in layers for name in layer.inputs if name and name not in given}
        unmade.difference_update(name for layer in layers for name in layer.outputs)
        self.tensors |= dict.fromkeys(unmade)
        return unmade

    def new_layer(self, name: str, layer_type: str, line: int | None = None) -> Layer:
        self._layer_count += 1
        check_layer_count(self._layer_count)
        return Layer(self._layer_count, name, layer_type, line)

    def add_layer(
        self,
        layer: Layer,
        inputs: Sequence[str],
        outputs: Sequence[str],
        convert: Callable[[Step], Results] | None,
    ) -> None:
        """Convert a layer, or note that we lack it. An empty name is an omitted input or output."""
        step = Step(self, layer, [self.tensors[name] if name else None for name in inputs])
        given = [node for name, node in zip(inputs, step.inputs, strict=True) if name]
        shapes = [node.shape if node else None for node in given]
        pools_before = len(self.pools)
        results = None
        if is_made_up := not self._made_up.isdisjoint(inputs):
            self._made_up.update(outputs)
        if convert is None:
            self.unread.append(Unread(layer, None))
        elif None not in shapes:
            results = self._converted(step, convert, outputs, is_made_up=is_made_up)
        varying = [n for n, x in zip(inputs, step.inputs, strict=True) if x and not x.is_known]
        self._links.append(Link(inputs, varying, outputs, results is not None))
        if results is None:
            self.pools[pools_before:] = [p for p in self.pools[pools_before:] if p.layer != layer]
            # Later layers may have assumed the sizes that it made.
            self.counts |= step.counts
            self._skip(layer, given, [name for name in outputs if name])
            return
        claimed, made = self.claim(
            layer, [*results, *step.counts.values()], outputs[: len(results)]
        )
        results, counts = claimed[: len(results)], claimed[len(results) :]
        self.counts |= zip(step.counts, counts, strict=True)
        pools = [pool for pool in self.pools[pools_before:] if pool.layer == layer]
        op, params = self._summary(step, results, made, pools)
        named = [(name, node) for name, node in zip(outputs, results, strict=False) if name]
        self.tensors.update(named)
        tensors = tuple(node.origin.tensor or "" for _, node in named)
        self.layers.append(
            LayerRecord(layer, op, shapes, [node.shape for _, node in named], params, tensors)
        )

    @contextmanager
    def in_a_body(self) -> Iterator[None]:
        """What a branch or a loop assumes holds only where it runs."""
        outside, self.is_in_a_body = (self.assumptions, self.is_in_a_body), True
        try:
            yield
        finally:
            self.assumptions, self.is_in_a_body = outside

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that forgets the layers added since, so that a body can be read anew."""
        records: list[list[Any]] = [self.layers, self.pools, self.unread, self._links]
        lengths, computed_sizes = list(map(len, records)), dict(self.computed_sizes)

        def roll_back() -> None:
            for record, length in zip(records, lengths, strict=True):
                del record[length:]
            self.computed_sizes = dict(computed_sizes)

        return roll_back

    def claim(
        self, layer: Layer, results: Sequence[Node], names: Sequence[str] = ()
    ) -> tuple[list[Node], list[Node]]:
        """Give a layer the nodes that were just made for it. Returns its results, and all of them.

        Nodes never change, so these are copies, and the layer's pool records move to them.
        """
        made = unclaimed(results)
        tensors: dict[Node, str] = {}
        for name, node in zip(names, results, strict=False):
            if name and node.inputs and not node.layer and node not in tensors:
                tensors[node] = self._unique(name, layer.name)
        axes: dict[Node, tuple[int, ...]] = {}
        for node in list(tensors) if self.names_inner_layouts else ():
            if isinstance(node.op, ops.Transpose) and node.inputs[0] not in tensors:
                tensors[node.inputs[0]], axes[node.inputs[0]] = tensors[node], node.op.perm
        copies = with_origins(
            made, lambda x: Origin(layer, tensors.get(x), axes.get(x), x.origin.precise)
        )

        def copied(nodes: Sequence[Node]) -> tuple[Node, ...]:
            return tuple(copies.get(node, node) for node in nodes)

        for index in reversed(range(len(self.pools))):
            pool = self.pools[index]
            if pool.layer != layer:
                break
            self.pools[index] = pool._replace(
                inputs=copied(pool.inputs), outputs=copied(pool.outputs)
            )
        return list(copied(results)), list(copies.values())

    def _converted(
        self,
        step: Step,
        convert: Callable[[Step], Results],
        outputs: Sequence[str],
        *,
        is_made_up: bool,
    ) -> Sequence[Node] | None:
        try:
            made = step.converted(convert)
            results = [made] if isinstance(made, Node) else made
            if any(outputs[len(results) :]):
                raise UnsupportedError(
                    f"it has {len(outputs)} outputs, and poolbuild can compute {len(results)}",
                    "export the model for inference, without the others",
                )
        except ModelError as error:
            if not (is_made_up and _is_about_sizes(error)):
                self._note(error, step)
            return None
        return results

    def _note(self, error: ModelError, step: Step) -> None:
        """Raises it if it is the model's first fault."""
        is_lacked, layer = isinstance(error, UnsupportedError), step.layer
        if self._surveys and self.sizer.ranges and isinstance(error, SizesDifferError):
            return  # A survey doesn't tie ranges together.
        if isinstance(error, OpenSizeError | ComputedValueError):
            self._offer_constants(error, step)
        if not (is_lacked or self.misfit):
            sizes = (size for x in filter(None, step.inputs) for size in x.shape)
            self.misfit = Misfit(len(self.layers), [n for n in sizes if isinstance(n, int)])
        if not (is_lacked or self.unread or self.forgives):
            raise error.at(file=self.file, line=layer.line, layer=layer.name) from None
        self.unread.append(Unread(layer, error))

    def _offer_constants(self, error: OpenSizeError | ComputedValueError, step: Step) -> None:
        from poolbuild.readers.constant_inputs import offer_of_constants

        counts = self.counts | step.counts
        if isinstance(error, OpenSizeError):
            values = [counts[s] for s in symbols_in([error.size]) if s in counts]
        else:
            values = [error.value]
        if offer := offer_of_constants(self.source, values, counts):
            error.remedy = offer

    def _skip(self, layer: Layer, given: Sequence[Node | None], outputs: Sequence[str]) -> None:
        shapes = [x.shape if x else None for x in given]
        guesses = [self.guess_type(name) for name in outputs]
        if self._surveys and (like := next((x for x in given if x and not x.is_known), None)):
            self._made_up.update(n for n, guess in zip(outputs, guesses, strict=True) if not guess)
            guesses = [guess or like.type for guess in guesses]
        for name, guess in zip(outputs, guesses, strict=True):
            self.tensors[name] = placeholder(guess.shape, guess.dtype) if guess else None
        known = [guess.shape if guess else None for guess in guesses]
        self.layers.append(LayerRecord(layer, snake_case(layer.type), shapes, known, {}))

    def _summary(
        self, step: Step, results: list[Node], made: list[Node], pools: list[PoolRecord]
    ) -> tuple[str, dict[str, object]]:
        """The layer's op and parameters, as the manifest shows them."""
        if len(pools) == 1:
            return f"{pools[0].kind}_pool".replace("_pool_pool", "_pool"), pools[0].resolved
        if all(node.is_known for node in results):
            return "constant", {}
        main = [node for node in made if not isinstance(node.op, ops.Reshape | ops.Transpose)]
        if len(main or made) == 1 and len(results) == 1:
            (node,) = main or made
            if isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Linear):
                learned = {"weights": node.inputs[1].shape, "bias": len(node.inputs) > 2}
                return node.op.name, {**node.op.params(), **learned}
            return node.op.name, node.op.params()
        return snake_case(step.layer.type), step.params

    def _unique(self, *wishes: str) -> str:
        name = next((wish for wish in wishes if wish not in self._tensor_names), None)
        name = name or f"{wishes[0]}#{len(self._tensor_names)}"
        self._tensor_names.add(name)
        return name

    def finish(self, outputs: Sequence[str], dtypes: dict[str, str] | None = None) -> ParsedModel:
        """`dtypes` has the element types that the source declares for its outputs."""
        if not outputs:
            raise ModelError("the model has no outputs", "check that the file is a whole model")
        ports = []
        for name in outputs:
            node = self.tensors[name]
            if node is not None:
                if node.dtype == "tuple":
                    raise UnsupportedError(
                        f"output {name!r} is not a tensor", "export the model with tensor outputs"
                    )
                declared = (dtypes or {}).get(name)
                fits = declared and KINDS[dtype_of(declared)] == node.kind
                ports.append(
                    Port(name, node, declared if declared and fits else _USUAL_TYPES[node.kind])
                )
        cut = (
            useful_cut(self._links, outputs, self.tensors, self.can_be_named) if self.unread else []
        )
        return ParsedModel(
            self.inputs,
            ports,
            self.counts,
            self.layers,
            self.pools,
            list(dict.fromkeys(self.warnings)),
            lines_of(self.unread),
            refusal_of(self.unread, self.source, cut) if self.unread else None,
            self.missing_weights,
            self.runtime_objection,
            self.constants,
            self._loose_ends() if self.unread else [port.node for port in ports],
            frozenset(layer.name for layer, _ in self.unread),
            decoder=self.decoder,
        )

    def _loose_ends(self) -> list[Node]:
        read = {name for link in self._links if link.was_read for name in link.inputs}
        made = (name for link in self._links if link.was_read for name in link.outputs)
        ends = (self.tensors[name] for name in made if name not in read and self.can_be_named(name))
        return list(dict.fromkeys(x for x in ends if x and x.inputs and x.dtype != "tuple"))


def _is_about_sizes(error: ModelError) -> bool:
    return isinstance(error, OpenSizeError) or not isinstance(error, UnsupportedError)
