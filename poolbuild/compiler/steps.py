"""The passes of `pipeline.py` that take more than one call, or whose code few models need."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild import file_roles
from poolbuild.compiler.app.images import normalizations, taking_pixels, with_real_images
from poolbuild.compiler.contexts import Conversion, Preparation
from poolbuild.ir import ops
from poolbuild.ir.axes import TO_NHWC
from poolbuild.ir.graph import Graph
from poolbuild.ir.program import MAIN, Program
from poolbuild.ir.sizes import Shape, Symbolic, choices, shape_at, symbols_in
from poolbuild.passes.precision import Precision, assign_precision
from poolbuild.passes.precision.exact_halves import exact_in_half

_LONGEST_NAME = 100


def with_quantization_merged(graph: Graph, at: Preparation) -> Graph:
    """A layer that is to be in floats gets the weights that it stands for."""
    from poolbuild.passes.quantize.merging import merge_quantization
    from poolbuild.passes.quantize.weights import with_float_weights

    in_floats = at.layers_in("fp16", "fp32")
    return with_float_weights(
        merge_quantization(graph),
        lambda node, _: at.options.keeps_levels is False or node.layer in in_floats,
    )


def with_pixel_inputs(graph: Graph, at: Preparation) -> Graph:
    return taking_pixels(graph, normalizations(graph, at.source, at.options, at.notes))


def with_labelled_scores(graph: Graph, at: Preparation) -> Graph:
    from poolbuild.compiler.app.labels import with_labels

    return with_labels(graph, at.source.files[file_roles.LABELS])


def with_checked_states(program: Program, at: Conversion) -> Program:
    program.check_states()
    return program


def with_half_precision_forms(graph: Graph, at: Conversion) -> Graph:
    from poolbuild.passes.precision import forms

    return forms.with_half_precision_forms(graph, at.capabilities)


def with_needs_marked(graph: Graph, at: Conversion) -> Graph:
    from poolbuild.passes.precision import needs

    return needs.with_needs_marked(graph)


def with_measured_layers(graph: Graph, at: Conversion) -> Graph:
    from poolbuild.passes.precision.measured import with_measured_layers_in_fp32

    return with_measured_layers_in_fp32(graph, samples=at.samples, notes=at.notes)


def with_image_ports(graph: Graph, at: Conversion) -> Graph:
    if any(port.labels for port in graph.outputs):
        from poolbuild.compiler.app.labels import as_classifier

        graph = as_classifier(graph, at.target, at.notes)
    graph, turned = with_real_images(graph, at.target)
    at.inputs_turned |= dict.fromkeys(turned, TO_NHWC)
    return graph


def with_channels_last_ports(graph: Graph, at: Conversion) -> Graph:
    from poolbuild.compiler.app.layout import with_nhwc_ports

    graph, turned = with_nhwc_ports(graph, {x for pair in at.source.states for x in pair}, at.notes)
    at.inputs_turned |= {port.name: turned[port] for port in graph.inputs if port in turned}
    at.outputs_turned |= {port.name: turned[port] for port in graph.outputs if port in turned}
    return graph


def with_listed_shapes_as_functions(program: Program, at: Conversion) -> Program:
    """The first shape keeps the function's name."""
    functions = {}
    for name, graph in program.functions.items():
        by_shapes = {shape_at(graph.input_sizes, each): each for each in choices(graph.input_sizes)}
        if len(by_shapes) == 1:
            functions[name] = graph
            continue
        from poolbuild.ir.specialising import specialised

        first, *others = (specialised(graph, choice) for choice in by_shapes.values())
        prefix = "" if name == MAIN else f"{name}_"
        names = (prefix + each for each in _names_by_shapes(graph, others))
        functions |= {name: first, **dict(zip(names, others, strict=True))}
    return program if functions == program.functions else program._replace(functions=functions)


def _names_by_shapes(graph: Graph, functions: Sequence[Graph]) -> list[str]:
    """With a part for each input, or else for those that tell the functions apart, or a number."""
    shapes = [port.node.shape for port in graph.inputs]
    listed = (shape for shape in shapes if any(x.is_choice for x in symbols_in(shape)))
    for chosen in (range(len(shapes)), [shapes.index(x) for x in dict.fromkeys(listed)]):
        names = [_name_of([x.inputs[at].node.shape for at in chosen]) for x in functions]
        if max(map(len, names)) <= _LONGEST_NAME:
            return names
    return [f"shape_{number}" for number in range(2, len(functions) + 2)]


def _name_of(shapes: Sequence[Shape]) -> str:
    """As shape_1x3x512x512. An axis that has a range is an n."""
    parts = ("x".join("n" if isinstance(n, Symbolic) else str(n) for n in x) for x in shapes)
    return "_".join(["shape", *filter(None, parts)])


def with_precision_assigned(program: Program, at: Conversion) -> Program:
    graphs = program.functions.values()
    each = [assign_precision(x, at.plan, at.capabilities, at.notes) for x in graphs]
    exact = {node: cause for x in each for node, cause in x.exact.items()}
    halved = [*(x.half for x in each), *(map(exact_in_half, graphs) if at.keeps_halves else ())]
    at.precision = Precision(frozenset().union(*halved), exact)
    return program


def with_hashed_noise(graph: Graph, at: Conversion) -> Graph:
    if all(at.capabilities.emits(x) for x in graph.nodes if isinstance(x.op, ops.Random)):
        return graph
    from poolbuild.passes.lower import noise

    return noise.with_hashed_noise(graph, at.target, at.notes)
