"""Every pass, in order, with the reason for its place and what it requires and ensures.

Those for the source run once, and all its artifacts start from their result. A pass that is a
target's own runs only for the targets that supply it, in their `passes/` or their `faults/`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from poolbuild import file_roles
from poolbuild.compiler import invariants as that
from poolbuild.compiler import steps
from poolbuild.compiler.contexts import Conversion
from poolbuild.ir.graph import Graph
from poolbuild.ir.program import Program, State
from poolbuild.passes import states
from poolbuild.passes.base import Pass
from poolbuild.passes.empty_inputs import with_empty_inputs_checked
from poolbuild.passes.layout.transposes import cancel_transposes
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.integers import fit_integers
from poolbuild.passes.lower.lowering import lower
from poolbuild.passes.lower.ports import with_int32_ports, with_port_types
from poolbuild.passes.lower.shared_heads import with_shared_heads_as_rows
from poolbuild.passes.precision import keep_in_fp32
from poolbuild.passes.precision.exact_halves import with_scales_apart
from poolbuild.passes.quantize.roles import is_quantized
from poolbuild.passes.recognise import recognise
from poolbuild.passes.simplify.affine import fold_affine
from poolbuild.passes.simplify.common import merge_common
from poolbuild.passes.simplify.identities import drop_identities
from poolbuild.passes.simplify.tables import share_tables, share_weights_of_branches
from poolbuild.targets import TARGETS

if TYPE_CHECKING:
    from poolbuild.compiler.quantized_artifact import QuantizedArtifact


def _each(name: str, why: str, run: Callable[[Graph, Any], Graph], **more: Any) -> Pass:
    """A pass over one function at a time."""
    return Pass(name, why, lambda program, at: program.mapped(lambda x: run(x, at)), **more)


def _own(name: str, why: str, **more: Any) -> Pass:
    def run(graph: Graph, at: Conversion) -> Graph:
        return at.own_passes[name](graph, at.capabilities, at.notes)

    return _each(name, why, run, when=lambda _, at: name in at.own_passes, **more)


def _quantized(
    name: str, why: str, run: Callable[[Graph, QuantizedArtifact], Graph], **more: Any
) -> Pass:
    """Only for an artifact whose source is quantised, or whose precision is."""
    return _each(
        name, why, lambda x, at: run(x, at.quantized), when=lambda _, at: at.quantized, **more
    )


def _for_states(
    name: str,
    why: str,
    run: Callable[[Graph, Sequence[State]], Graph],
    suits: Callable[[Capabilities], bool],
) -> Pass:
    return Pass(
        name,
        why,
        lambda program, _: program.mapped(lambda x: run(x, program.states)),
        when=lambda program, at: program.states and suits(at.capabilities),
    )


_FOLDING = _each(
    "folding scales and shifts",
    "It needs a layer to be next to its scale, and to have no other reader.",
    lambda x, _: fold_affine(x),
)
SIMPLIFYING = (
    _each(
        "dropping identities",
        "They hide neighbours from every other pass.",
        lambda x, _: drop_identities(x),
    ),
    _each(
        "sharing the weights of branches",
        "Steps are the same only if their constants are.",
        lambda x, _: share_weights_of_branches(x),
    ),
    _each(
        "merging common steps",
        "Later passes count a tensor's readers.",
        lambda x, _: merge_common(x),
        ensures=[that.NO_TWINS],
    ),
    _each(
        "sharing tables",
        "Before a scale is folded into one of the two copies.",
        lambda x, _: share_tables(x),
        requires=[that.NO_TWINS],
        ends=[that.NO_TWINS],
    ),
    _each(
        "cancelling transposes",
        "They stand between a layer and its scale.",
        lambda x, _: cancel_transposes(x),
    ),
    _FOLDING,
)


def _simplifying_again(when: Callable[[Program, Conversion], object]) -> list[Pass]:
    def may_fold(program: Program, at: Conversion) -> object:
        return when(program, at) and not at.keeps_halves

    return [
        step._replace(when=may_fold if step is _FOLDING else when, requires=(), ensures=())
        for step in SIMPLIFYING
    ]


FOR_THE_SOURCE = (
    _each(
        "merging quantised steps",
        "It matches the steps as exporters write them, which simplifying would change.",
        steps.with_quantization_merged,
        when=lambda program, _: is_quantized(program.first),
    ),
    _each(
        "keeping layers in fp32",
        "The setting names layers, which folding merges.",
        lambda x, at: keep_in_fp32(x, at.layers_in("fp32")),
    ),
    _each(
        "taking pixels",
        "So that their normalisation folds with the source's own.",
        steps.with_pixel_inputs,
    ),
    _each(
        "labelling the scores",
        "It only marks a port, so any place before the classifier will do.",
        steps.with_labelled_scores,
        when=lambda _, at: file_roles.LABELS in at.source.files,
    ),
    *SIMPLIFYING,
    _each(
        "finding composite ops",
        "Its patterns assume a simplified graph.",
        lambda x, _: recognise(x),
    ),
    _each(
        "checking empty inputs",
        "Simplifying has dropped the steps that only seem to read them.",
        lambda x, _: with_empty_inputs_checked(x),
    ),
)

FOR_AN_ARTIFACT = (
    Pass(
        "checking states",
        "A fault in them is best told by the source's names.",
        steps.with_checked_states,
        ensures=[that.SOURCE_NAMES],
    ),
    _for_states(
        "marking running sums",
        "Before a grid or a form for half precision hides that a step only adds.",
        states.with_running_sums_marked,
        lambda target: target.may_be_halved,
    ),
    _quantized(
        "rounding tensors to grids",
        "The measured ranges go by the source's tensors, so none may have changed.",
        lambda x, to: to.with_grids(x),
        requires=[that.SOURCE_NAMES],
    ),
    _quantized(
        "giving ports their grids",
        "It takes the levels at the ports before they are written out.",
        lambda x, to: to.with_quantized_ports(x),
    ),
    _quantized(
        "writing out levels",
        "Other passes know a quantised network only in floats.",
        lambda x, to: to.with_levels_as_arithmetic(x),
        ensures=[that.NO_LEVELS],
    ),
    _each(
        "choosing half-precision forms",
        "So that the samples are measured on the forms that ship.",
        steps.with_half_precision_forms,
        when=lambda _, at: at.capabilities.may_be_halved,
    ),
    _own("scaling lengths and quotients", "What it leaves as it is gets marked."),
    _each(
        "measuring the samples",
        "Samples fit the ports only until those are changed.",
        steps.with_measured_layers,
        when=lambda _, at: at.capabilities.computes_in_half and at.samples,
        requires=[that.SOURCE_NAMES, that.CHANNELS_FIRST],
    ),
    _each(
        "giving images their type",
        "It may add a transpose, which the target's passes must see.",
        steps.with_image_ports,
        when=lambda _, at: TARGETS[at.target].has_image_ports,
        requires=[that.SOURCE_NAMES],
    ),
    # The casts and transposes that an image brings may cancel the source's own.
    *_simplifying_again(
        lambda program, at: TARGETS[at.target].has_image_ports and at.options.image_inputs
    ),
    _each(
        "turning ports to NHWC",
        "It finds images by the layers that read them, which lowering rewrites.",
        steps.with_channels_last_ports,
        when=lambda _, at: at.options.layout == "nhwc",
        requires=[that.SOURCE_NAMES, that.CHANNELS_FIRST],
    ),
    Pass(
        "renaming ports",
        "Settings and notes up to here use the source's names.",
        lambda program, at: program.renamed(dict(at.options.rename)),
        ends=[that.SOURCE_NAMES],
    ),
    _each(
        "narrowing integer ports",
        "Before anything goes by the range of an input.",
        lambda x, _: with_int32_ports(x),
        when=lambda _, at: at.options.integer_ports == "int32",
    ),
    _quantized(
        "quantising weights",
        "Once for all functions, and while a layer's weights are still one tensor.",
        lambda x, to: to.with_quantized_weights(x),
        requires=[that.NO_LEVELS, that.CHANNELS_FIRST],
    ),
    _quantized(
        "writing out rounding",
        "Where no kernel will take it, lowering must see it as arithmetic.",
        lambda x, to: to.without_kernels(x),
    ),
    _quantized(
        "fitting layers to kernels",
        "The forms that it makes have yet to be lowered.",
        lambda x, to: to.with_kernel_forms(x),
    ),
    _each(
        "taking scales out of fp16 weights",
        "What needs fp32 is judged on the steps that ship.",
        lambda x, _: with_scales_apart(x),
        when=lambda _, at: at.keeps_halves,
    ),
    _each(
        "hashing noise",
        "It reads the final inputs, and its integers have yet to be fitted.",
        steps.with_hashed_noise,
    ),
    _each(
        "marking what needs fp32",
        "A mark keeps a layer from being quantised. Lowering hides what a step is for.",
        steps.with_needs_marked,
        when=lambda _, at: at.capabilities.may_be_halved,
        requires=[that.CHANNELS_FIRST],
    ),
    Pass(
        "making a function for each listed shape",
        "What is above doesn't depend on sizes, and what is below does.",
        steps.with_listed_shapes_as_functions,
        when=lambda _, at: at.capabilities.lists_as_functions,
        ensures=[that.NO_LISTS],
    ),
    # Fixed sizes turn more steps into identities and constants.
    *_simplifying_again(lambda program, _: len(program.functions) > 1),
    _each(
        "folding shared heads into rows",
        "Lowering would hide the repeats.",
        lambda x, at: with_shared_heads_as_rows(x, at.capabilities),
    ),
    _for_states(
        "letting states share a buffer",
        "Simplifying is over, which would drop the copies.",
        states.safe_in_one_buffer,
        lambda target: target.shares_buffers,
    ),
    _for_states(
        "giving each function an output",
        "Its port gets a type like the others.",
        states.with_an_output,
        lambda target: target.needs_an_output,
    ),
    _each(
        "choosing port types",
        "An integer port's type bounds its values.",
        lambda x, at: with_port_types(x, at.capabilities, at.notes),
        ensures=[that.PORT_TYPES],
    ),
    _each(
        "fitting integers",
        "Before any rewrite computes with them.",
        lambda x, at: fit_integers(x, at.capabilities),
        requires=[that.PORT_TYPES],
        ensures=[that.WIDE_INTEGERS],
    ),
    _own("giving scalar ports an axis", "It adds reshapes, which lowering merges."),
    _own(
        "fusing norms",
        "Lowering takes apart again what the target can't hold.",
        requires=[that.CHANNELS_FIRST],
    ),
    _own(
        "fusing channel norms", "It takes the norms that are left.", requires=[that.CHANNELS_FIRST]
    ),
    _own("giving attention four axes", "Before lowering asks whether it is native."),
    _own("giving products four axes", "A linear layer and its activation are still neighbours."),
    _own("keeping top-k in fp32", "The steps that lowering makes inherit the mark."),
    _own("multiplying by shared tables", "Lowering turns linear layers into convolutions."),
    _own("running linear layers on images", "Lowering would run them on rows."),
    _own("keeping masked pools from the GPU", "Lowering adds masks of its own."),
    _own(
        "lowering layers",
        "The next two choose layouts for the layers that the file will have.",
        requires=[that.WIDE_INTEGERS],
    ),
    _own("keeping rows packed", "It removes the reshapes around the lowered layers."),
    _own(
        "moving channels last",
        "Whether an op such as a softmax is native depends on the layout that it gets.",
        ends=[that.CHANNELS_FIRST],
    ),
    _each(
        "lowering",
        "From here on, a pass may make only the target's own ops.",
        lambda x, at: lower(x, at.capabilities),
        requires=[that.WIDE_INTEGERS, that.NO_LISTS, that.NO_LEVELS],
        ensures=[that.NATIVE],
    ),
    _quantized(
        "quantising recurrent weights",
        "Lowering has just made their linear layers.",
        lambda x, to: to.with_recurrent_weights(x),
    ),
    _quantized(
        "dequantising weights",
        "Only now is it known which ops read them.",
        lambda x, to: to.without_unheld_weights(x),
        requires=[that.NATIVE],
    ),
    _own(
        "fusing transposes", "Lowered attention has transposes of its own.", requires=[that.NATIVE]
    ),
    _own("sharing max pools", "Lowering has made the op that gives both.", requires=[that.NATIVE]),
    _own("making levels unsigned", "The weights are final.", requires=[that.NATIVE]),
    _own(
        "clearing spare channels",
        "It follows channels through the final layout.",
        requires=[that.NATIVE],
    ),
    _own(
        "adding merge barriers",
        "It must see every neighbour, and fusing hides some.",
        requires=[that.NATIVE, that.UNFUSED],
    ),
    _own(
        "fusing activations",
        "No other pass then needs a rule for fused ops.",
        requires=[that.NATIVE],
        ends=[that.UNFUSED],
    ),
    _quantized(
        "choosing integer kernels",
        "All other passes take tensors for floats.",
        lambda x, to: to.with_integer_kernels(x),
        requires=[that.IN_FLOATS, that.NATIVE],
        ends=[that.IN_FLOATS],
    ),
    Pass(
        "assigning precision",
        "It names nodes, so none may change after it.",
        steps.with_precision_assigned,
        requires=[that.NATIVE],
    ),
)
