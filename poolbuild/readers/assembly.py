"""Putting a model together a layer at a time, and keeping the records that the manifest needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from poolbuild import file_roles, limits
from poolbuild.errors import ModelError, UnsupportedError, listing
from poolbuild.ir import ops
from poolbuild.ir.decoder_inputs import DecoderInputs
from poolbuild.ir.graph import Port, unclaimed, with_origins
from poolbuild.ir.nodes import Layer, Node, Origin, constant, placeholder
from poolbuild.ir.ops.base import snake_case
from poolbuild.ir.sizes import Shape, Size, Symbol, fixed_shape, size_of, symbols_in
from poolbuild.ir.tensors import KINDS, TensorType, check_size, dtype_of
from poolbuild.jobs import ReadOptions, Source
from poolbuild.readers.cuts import Link, useful_cut
from poolbuild.readers.input_sizer import Declared, InputSizer
from poolbuild.readers.layer_limit import check_layer_count
from poolbuild.readers.layer_order import Wiring
from poolbuild.readers.parsed_model import LayerRecord, ParsedModel, PoolRecord
from poolbuild.readers.remedies import outputs_setting

Results: TypeAlias = Node | Sequence[Node]

# For an output whose type the source doesn't declare.
_USUAL_TYPES = {"float": "float32", "int": "int64", "bool": "bool"}
# So that a refusal fits a screen.
_MOST_NAMES, _MOST_REMEDIES, _MOST_OUTPUTS = 3, 3, 16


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
    ) -> None:
        """If it `forgives`, a faulty layer is passed over like one that we lack."""
        self.source = source
        self.forgives = forgives
        self.options = options
        self.sizer = InputSizer(source, options, ties or {})
        self.file = source.files[file_roles.GRAPH].label
        # None: a layer that we lack made it, so its shape is unknown.
        self.tensors: dict[str, Node | None] = {}
        self.inputs: list[Port] = []
        self.layers: list[LayerRecord] = []
        self.pools: list[PoolRecord] = []
        self.counts: dict[Symbol, Node] = {}
        self.sizes_made = 0
        # For each tensor that a layer has counted the non-zero elements of, how many there are.
        self.non_zeros: dict[Node, Size] = {}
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
        self._unread: list[tuple[Layer, ModelError | None]] = []
        # Whether the `outputs` setting can name a tensor.
        self.can_be_named: Callable[[str], bool] = lambda name: True
        self.decoder: DecoderInputs | None = None
        self._links: list[Link] = []
        self._tensor_names: set[str] = set()
        self._layer_count = 0

    def add_inputs(
        self, declared: Mapping[str, Declared], dtypes: Mapping[str, str] | None = None
    ) -> list[Node]:
        """An input with no entry in `dtypes` is float32."""
        if self.options.decoder:
            from poolbuild.readers.decoder_axes import with_decoder_axes

            declared, self.decoder = with_decoder_axes(declared, dtypes or {}, self.options.decoder)
        for name, shape in self.sizer.resolve(declared, self.warnings).items():
            dtype = (dtypes or {}).get(name, "float32")
            self.tensors[name] = node = placeholder(shape, dtype_of(dtype), self._unique(name))
            self.inputs.append(Port(name, node, dtype))
        return [port.node for port in self.inputs]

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
        if convert is None:
            self._unread.append((layer, None))
        elif None not in shapes:
            results = self._converted(step, convert, outputs)
        varying = [n for n, x in zip(inputs, step.inputs, strict=True) if x and not x.is_known]
        self._links.append(Link(inputs, varying, outputs, results is not None))
        if results is None:
            self.pools[pools_before:] = [p for p in self.pools[pools_before:] if p.layer != layer]
            self._skip(layer, shapes, [name for name in outputs if name])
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

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that forgets the layers added since, so that a body can be read anew."""
        records: list[list[Any]] = [self.layers, self.pools, self._unread, self._links]
        lengths, non_zeros = list(map(len, records)), dict(self.non_zeros)

        def roll_back() -> None:
            for record, length in zip(records, lengths, strict=True):
                del record[length:]
            self.non_zeros = dict(non_zeros)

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
        copies = with_origins(made, lambda x: Origin(layer, tensors.get(x), None, x.origin.precise))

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
        self, step: Step, convert: Callable[[Step], Results], outputs: Sequence[str]
    ) -> Sequence[Node] | None:
        try:
            made = convert(step)
            results = [made] if isinstance(made, Node) else made
            if any(outputs[len(results) :]):
                raise UnsupportedError(
                    f"it has {len(outputs)} outputs, and poolbuild can compute {len(results)}",
                    "export the model for inference, without the others",
                )
        except ModelError as error:
            if not (isinstance(error, UnsupportedError) or self._unread or self.forgives):
                raise error.at(
                    file=self.file, line=step.layer.line, layer=step.layer.name
                ) from None
            self._unread.append((step.layer, error))
            return None
        return results

    def _skip(self, layer: Layer, shapes: list[Shape | None], outputs: Sequence[str]) -> None:
        guesses = [self.guess_type(name) for name in outputs]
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
        lines = self._unread_lines(most=50)
        return ParsedModel(
            self.inputs,
            ports,
            self.counts,
            self.layers,
            self.pools,
            list(dict.fromkeys(self.warnings)),
            lines,
            self._refusal(outputs) if lines else None,
            self.missing_weights,
            self.runtime_objection,
            decoder=self.decoder,
        )

    def _unread_lines(self, most: int) -> list[str]:
        by_cause: dict[str, list[str]] = {}
        for layer, error in self._unread:
            cause = f"{layer.type} ({error.cause})" if error else layer.type
            by_cause.setdefault(cause, []).append(layer.name)
        return [
            f"{cause}: layer{'s' * (len(names) > 1)} {listing(names, most)}"
            for cause, names in by_cause.items()
        ]

    def _refusal(self, outputs: Sequence[str]) -> ModelError:
        cut = useful_cut(self._links, outputs, self.tensors, self.can_be_named)
        remedies = list(dict.fromkeys(e.remedy for _, e in self._unread if e and e.remedy))
        del remedies[_MOST_REMEDIES:]
        if 0 < len(cut) <= _MOST_OUTPUTS:
            remedies.append(f"to build the part before, {outputs_setting(self.source, cut)}")
        layer, error = self._unread[0]
        remedy = "\n".join(remedies) or "replace those layers in the source model"
        if error and len(self._unread) == 1:
            return UnsupportedError(
                f"{layer.type}: {error.cause}",
                remedy,
                file=self.file,
                line=error.line or layer.line,
                layer=layer.name,
            )
        lines = self._unread_lines(_MOST_NAMES)
        cause = "\n  ".join(["the model has layers that poolbuild can't convert:", *lines])
        return UnsupportedError(cause, remedy, file=self.file)
