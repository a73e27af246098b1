"""What the source computes for a set of inputs, and which runtime says so."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from poolbuild.compiler.images import normalizations
from poolbuild.compiler.samples import given_feeds
from poolbuild.compiler.single_pool import pool_graph
from poolbuild.ir.graph import Graph
from poolbuild.ir.sizes import fixed_shape, is_flexible
from poolbuild.jobs import ArtifactOptions, VerifyJob
from poolbuild.readers.dispatch import read_model
from poolbuild.readers.model import ParsedModel
from poolbuild.sources import SOURCES
from poolbuild.verify.isolation import Runtime, RuntimeFailedError
from poolbuild.verify.samples import Feeds, Shapes, seeded_feeds, shapes_to_try

REFERENCE = "poolbuild's reference"
Runtimes = Callable[[str], Runtime]


class Trial(NamedTuple):
    # The source at this trial's sizes, as it was read.
    model: ParsedModel
    graph: Graph
    # What the artifact takes, and what the source takes: they differ for an image.
    feeds: Feeds
    source_feeds: Feeds
    expected: Feeds
    runtime: str


def _at_sizes(job: VerifyJob, model: ParsedModel, shapes: Shapes) -> ParsedModel:
    if not any(is_flexible(port.node.shape) for port in model.inputs):
        return model
    fixed = tuple((name, (shape,)) for name, shape in shapes.items())
    return read_model(job.source, job.read_options._replace(input_shapes=fixed))


def _by_reference(graph: Graph, feeds: Feeds) -> Feeds:
    values = graph.run(feeds)
    return {port.name: values[port.node] for port in graph.outputs}


def model_trials(
    job: VerifyJob, options: ArtifactOptions, model: ParsedModel, runtimes: Runtimes
) -> Iterator[Trial]:
    whole = model.graph()
    images = normalizations(whole, job.source, options, [])
    given = given_feeds(job.inputs, whole) if job.inputs else None
    for shapes in [{name: x.shape for name, x in given.items()}] if given else shapes_to_try(whole):
        sized = _at_sizes(job, model, shapes)
        graph = sized.graph()
        feeds = given or seeded_feeds(graph, set(images))
        source_feeds = {
            name: images[name].of(x) if name in images else x for name, x in feeds.items()
        }
        try:
            expected, runtime = _by_own_runtime(job, sized, source_feeds, runtimes)
        except RuntimeFailedError as error:
            expected, runtime = _by_reference(graph, source_feeds), f"{REFERENCE} ({error})"
        yield Trial(sized, graph, feeds, source_feeds, expected, runtime)


def pool_trials(job: VerifyJob, model: ParsedModel, index: int) -> Iterator[Trial]:
    for shapes in shapes_to_try(Graph(model.inputs, [])):
        sized = _at_sizes(job, model, shapes)
        graph = pool_graph(sized.pools[index])
        feeds = seeded_feeds(graph, set())
        yield Trial(sized, graph, feeds, feeds, _by_reference(graph, feeds), REFERENCE)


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
    graph, weights = files["graph"].path, files["weights"].path if "weights" in files else None
    paths = (graph, weights) if source_format.weights_extension else graph
    results = runtime.run(paths, feeds, list(asked.values()))
    expected = {}
    for port in model.outputs:
        value, shape = results.get(asked[port.name]), fixed_shape(port.node.shape)
        if value is None:
            raise RuntimeFailedError(f"{runtime.name()} doesn't give {port.name!r}")
        # OpenCV adds and drops axes of size 1. Any other difference is for the comparison to show.
        is_same = [n for n in value.shape if n != 1] == [n for n in shape if n != 1]
        expected[port.name] = value.reshape(shape) if is_same else value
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
