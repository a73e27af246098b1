"""One set of inputs, what the source computes for it, and which runtime says so."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from poolbuild import file_roles
from poolbuild.compiler.app.images import Normalization
from poolbuild.compiler.parsed_source import read_source
from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer, Node
from poolbuild.ir.running import run_graph
from poolbuild.ir.sizes import fixed_shape, is_flexible
from poolbuild.ir.specialising import at_sizes_of
from poolbuild.ir.tensors import Array
from poolbuild.jobs import VerifyJob
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.sources import SOURCES
from poolbuild.verify.inputs.seeder import Feeds
from poolbuild.verify.inputs.trial_sizes import Shapes
from poolbuild.verify.reference import evaluated
from poolbuild.verify.runtimes.runtime_process import Runtime, RuntimeFailedError

REFERENCE = "poolbuild's reference"
Runtimes = Callable[[str], Runtime]


class Trial(NamedTuple):
    """One set of inputs, and the source's outputs for it."""

    # The source at this trial's sizes, as it was read, and the results of its pooling layers.
    graph: Graph
    pools: tuple[Node, ...]
    # What the artifact takes, and what the source takes: they differ for an image.
    feeds: Feeds
    source_feeds: Feeds
    # Empty in a trial that is only for judging layers.
    expected: Feeds
    runtime: str = REFERENCE
    # Which inputs these are, as in "it differs on ...". Empty for plain noise.
    label: str = ""
    # The outputs that it can show a fault in.
    telling: frozenset[str] = frozenset()
    # The user's file that the inputs are from, exactly as they are there.
    file: str | None = None
    # Whether the model has other sizes too.
    is_flexible: bool = False
    is_padded: bool = False
    # Its inputs are larger than real ones may be, so an overflow proves nothing.
    is_extreme: bool = False
    # Its outputs may be far larger than in the other trials, so they set no scale for those.
    stands_alone: bool = False
    # In a trial that goes through the rows of tables, the only nodes to judge.
    lookups: tuple[Node, ...] = ()
    # The first layer that chose otherwise than the source does, where there was no tie.
    doubted: Layer | None = None
    # In a model with random numbers, the artifact's tensors that the source goes on from.
    drawn: Mapping[Node, Array] = MappingProxyType({})
    # What a pass should mention.
    remark: str = ""

    @property
    def place(self) -> str:
        """As in "it differs on ... at ...". Empty for plain noise at a model's only size."""
        sizes = ", ".join(str(list(x.shape)) for x in self.feeds.values())
        return (f" on {self.label}" if self.label else "") + (
            f" at {sizes}" if self.is_flexible else ""
        )

    @property
    def given(self) -> dict[Node, Array]:
        """The values of the source's inputs, and of what was drawn."""
        ports = self.graph.inputs
        fed = {p.node: np.asarray(self.source_feeds[p.name], p.node.dtype) for p in ports}
        return fed | {**self.drawn}


class SourceRunner:
    """Makes trials of one model."""

    def __init__(
        self,
        job: VerifyJob,
        model: ParsedModel,
        images: Mapping[str, Normalization],
        runtimes: Runtimes,
    ) -> None:
        self._job, self._model, self._runtimes = job, model, runtimes
        self.images = images
        self._last: tuple[Shapes, ParsedModel, Graph] | None = None

    def at(self, shapes: Shapes) -> tuple[ParsedModel, Graph]:
        if not self._last or self._last[0] != shapes:
            model = at_sizes(self._job, self._model, shapes)
            self._last = shapes, model, model.graph()
        return self._last[1:]

    def for_layers(self, feeds: Feeds, label: str) -> Trial:
        """A trial for which the source isn't run."""
        model, graph = self.at({name: x.shape for name, x in feeds.items()})
        pools = tuple(pool.outputs[0] for pool in model.pools if pool.outputs[0] in graph.uses)
        normalised = {name: image.of(feeds[name]) for name, image in self.images.items()}
        return Trial(
            graph,
            pools,
            feeds,
            feeds | normalised,
            {},
            label=label,
            is_flexible=model is not self._model,
        )

    def trial(self, feeds: Feeds, label: str) -> Trial:
        """Raises ModelError if the source can't take these inputs."""
        trial = self.for_layers(feeds, label)
        model, _ = self.at({name: x.shape for name, x in feeds.items()})
        expected, runtime = run_source(self._job, model, trial.source_feeds, self._runtimes)
        return trial._replace(expected=expected, runtime=runtime)


def run_source(
    job: VerifyJob, model: ParsedModel, feeds: Feeds, runtimes: Runtimes
) -> tuple[Feeds, str]:
    """Its outputs, and what computed them."""
    try:
        return _by_own_runtime(job, model, feeds, runtimes)
    except RuntimeFailedError as error:
        return by_reference(at_sizes_of(model.graph(), feeds), feeds), f"{REFERENCE} ({error})"


def at_sizes(job: VerifyJob, model: ParsedModel, shapes: Shapes) -> ParsedModel:
    if not any(is_flexible(port.node.shape) for port in model.inputs):
        return model
    fixed = tuple((name, (shape,)) for name, shape in shapes.items())
    return read_source(job.source, job.read_options._replace(input_shapes=fixed))


def by_reference(graph: Graph, feeds: Feeds) -> Feeds:
    try:
        return run_graph(graph, feeds, evaluated)
    except ModelError as error:
        cause = f"the source can't be run on the inputs that were tried: {error.cause}"
        raise ModelError(cause, "set samples to inputs that it takes") from None


def _by_own_runtime(
    job: VerifyJob, model: ParsedModel, feeds: Feeds, runtimes: Runtimes
) -> tuple[Feeds, str]:
    """Raises RuntimeFailedError, with the reason, wherever our reference has to do instead."""
    files = job.source.files
    if model.runtime_objection:
        raise RuntimeFailedError(model.runtime_objection)
    source_format = SOURCES[job.source.format]
    if source_format.runtime is None:
        raise RuntimeFailedError("the format has no runtime")
    runtime, asked = runtimes(source_format.runtime), {p.name: p.name for p in model.outputs}
    if source_format.runtime_names_layers:
        asked = _caffe_layers(model)
    graph = files[file_roles.GRAPH].path
    weights = files[file_roles.WEIGHTS].path if file_roles.WEIGHTS in files else None
    paths: object = (graph, weights) if source_format.weights_extension else graph
    paths = (graph, model.function) if source_format.has_signatures else paths
    results = runtime.run(paths, feeds | model.constants, list(asked.values()))
    expected = {}
    for port in model.outputs:
        value, shape = results.get(asked[port.name]), port.node.shape
        if value is None:
            raise RuntimeFailedError(f"{runtime.name()} doesn't give {port.name!r}")
        # OpenCV adds and drops axes of size 1. Any other difference is for the comparison to show.
        is_same = [n for n in value.shape if n != 1] == [n for n in shape if n != 1]
        expected[port.name] = value.reshape(fixed_shape(shape)) if is_same else value
    return expected, runtime.name()


def _caffe_layers(model: ParsedModel) -> dict[str, str]:
    """The layer whose first top each output is."""
    names = [record.layer.name for record in model.layers]
    layers = {}
    for port in model.outputs:
        makers = [r.layer.name for r in model.layers if r.tensors[:1] == (port.node.origin.tensor,)]
        if not makers or names.count(makers[0]) > 1:
            raise RuntimeFailedError(f"OpenCV can't be asked for {port.name!r}")
        layers[port.name] = makers[0]
    return layers
