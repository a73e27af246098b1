"""A prototxt and its caffemodel, as a model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from poolbuild import file_roles
from poolbuild.errors import ModelError, UnsupportedError, did_you_mean
from poolbuild.ir.sizes import Shape
from poolbuild.ir.tensors import TensorType
from poolbuild.readers.assembly import Assembly, Results, Step
from poolbuild.readers.caffe.aliases import overwriting_layers
from poolbuild.readers.caffe.deployment import Deployment, deploy
from poolbuild.readers.caffe.feeds import Feed
from poolbuild.readers.caffe.fields import is_misspelling, unknown_field
from poolbuild.readers.caffe.layers import KNOWN_BLOCKS, RULES
from poolbuild.readers.caffe.layers.rule import Call, Rule
from poolbuild.readers.caffe.net import LayerSpec, Net, parse_net
from poolbuild.readers.caffe.weights import Weights
from poolbuild.readers.input_sizer import Declared
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.readers.source_files import read_text


def read(assembly: Assembly) -> ParsedModel:
    net = parse_net(read_text(assembly.source.files[file_roles.GRAPH]))
    return convert_net(net, Weights(assembly.source, net), assembly)


def convert_net(net: Net, weights: Weights, assembly: Assembly) -> ParsedModel:
    plan = deploy(net, assembly.options.outputs, forgives=assembly.forgives)
    assembly.sizer.check_names(plan.input_names)
    assembly.warnings += plan.notes
    if not plan.is_as_written:
        assembly.runtime_objection = "the net has data layers, losses or inputs that we leave out"
    _add_inputs(assembly, plan, weights)
    overwritten = overwriting_layers(plan.layers, plan.outputs)
    for spec in plan.layers:
        if assembly.forgives:
            assembly.tensors |= {name: assembly.tensors.get(name) for name in spec.bottoms}
        convert: Callable[[Step], Results] | None = None
        if spec in overwritten:
            convert = partial(_refuse_overwriting, overwritten[spec])
        elif spec.type in RULES:
            convert = partial(_convert, RULES[spec.type], spec, weights)
        elif all(map(assembly.tensors.get, spec.bottoms)) and is_misspelling(spec.type, RULES):
            convert = _refuse_misspelt_type
        assembly.guess_type = partial(_type_if_in_place, assembly, spec)
        layer = assembly.new_layer(spec.name, spec.type, spec.line)
        assembly.add_layer(layer, spec.bottoms, spec.tops, convert)
    return assembly.finish(plan.outputs)


def _type_if_in_place(assembly: Assembly, spec: LayerSpec, top: str) -> TensorType | None:
    """Even a layer that we lack keeps the shape of a tensor that it changes in place."""
    node = assembly.tensors[top] if top in spec.bottoms else None
    return node.type if node else None


def _add_inputs(assembly: Assembly, plan: Deployment, weights: Weights) -> None:
    declared: dict[str, Declared] = {feed.name: feed.shape for feed in plan.feeds}
    data_layers: list[tuple[Feed, LayerSpec, list[str]]] = []
    for feed in plan.feeds:
        if feed.layer and feed.layer.type != "Input":
            declared[feed.name], origins = _data_shape(assembly, feed, plan, weights)
            data_layers.append((feed, feed.layer, origins))
    try:
        shapes = dict(zip(declared, (x.shape for x in assembly.add_inputs(declared)), strict=True))
    except ModelError as error:
        layer = next(
            (spec for feed, spec, _ in data_layers if repr(feed.name) in error.cause), None
        )
        raise (error.at(line=layer.line, layer=layer.name) if layer else error) from None
    for feed, layer, origins in data_layers:
        _warn_of_data_layer(assembly, feed, layer, shapes[feed.name], origins)


def _data_shape(
    assembly: Assembly, feed: Feed, plan: Deployment, weights: Weights
) -> tuple[Declared, list[str]]:
    """The shape of the input that a data layer becomes, and where its sizes come from."""
    shape = list(feed.shape) if feed.shape else None
    origins = ["its " + ", ".join(feed.stated_by)] if feed.stated_by else []
    if shape and len(shape) == 4 and shape[1] is None:
        shape[1] = _trained_channels(feed.name, plan, weights)
        if shape[1]:
            origins.append("the first convolution's weights")
        elif shape[2]:
            shape[1] = 3
            origins.append("an assumed 3 channels")
    if feed.name in dict(assembly.options.input_shapes):
        return None, ["input-shapes"]
    return shape, origins


def _warn_of_data_layer(
    assembly: Assembly, feed: Feed, layer: LayerSpec, shape: Shape, origins: list[str]
) -> None:
    assembly.warnings.append(
        f"the {layer.type} layer {layer.name!r} becomes the input {feed.name!r}; "
        f"its shape {list(shape)} comes from {', and '.join(origins)}"
    )
    if feed.preprocessing:
        assembly.warnings.append(
            f"input {feed.name!r}: the data layer's preprocessing "
            f"({', '.join(feed.preprocessing)}) is not in the artifact; "
            "do it in the app, or with the image-inputs setting"
        )


def _trained_channels(name: str, plan: Deployment, weights: Weights) -> int | None:
    for layer in plan.layers:
        if layer.type == "Convolution" and name in layer.bottoms:
            rule = RULES[layer.type]
            groups: int = layer.params(rule.block, rule.fields, closed=False)["group"]
            kernels = [blob for blob in weights.peek(layer)[:1] if blob.ndim == 4]
            return kernels[0].shape[1] * groups if kernels else None
    return None


def _convert(rule: Rule, spec: LayerSpec, weights: Weights, step: Step) -> Results:
    # Caffe lets a layer carry another type's block, and ignores it.
    for name, entry in spec.extras.items():
        if name in rule.fields:
            raise ModelError(
                f"{name} is outside its block", f"move it into {rule.block} {{ }}", line=entry.line
            )
        if name not in KNOWN_BLOCKS:
            raise unknown_field(f"a {spec.type} layer", entry, filter(None, [rule.block]))
    rule.check_counts(spec)
    call = Call(step, spec, spec.params(rule.block, rule.fields), weights)
    step.params = call.params.resolved()
    if not rule.in_opencv:
        step.distrust_runtime(f"OpenCV lacks Caffe's {spec.type}, or computes it differently")
    return rule.convert(call)


def _refuse_misspelt_type(step: Step) -> Results:
    raise UnsupportedError("no such layer type is known", did_you_mean(step.layer.type, RULES))


def _refuse_overwriting(other: str, step: Step) -> Results:
    raise UnsupportedError(
        f"it works in place on memory that Caffe shares with {other!r}, which is read later",
        "give the layer a top of its own",
    )
