"""A prototxt as a list of layers, in the current format whichever it was written in."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from poolbuild.errors import ModelError
from poolbuild.readers.caffe import legacy
from poolbuild.readers.caffe.fields import (
    LEGACY_SIZES,
    SHAPE,
    UNUSED,
    Field,
    Fields,
    Params,
    block,
    choice,
    entries_of,
    integer,
    is_misspelling,
    natural,
    real,
    repeated,
    set_twice,
    text,
    unknown_field,
)
from poolbuild.readers.caffe.prototxt import Block, Entry, parse, unquoted
from poolbuild.readers.layer_limit import check_layer_count

_LAYER_OR_COMMENT = re.compile(r"#.*|(layers?)\s*+:?\s*+[{<]")
_PHASE = choice("TRAIN", "TEST")
_RULE = block(
    phase=_PHASE,
    min_level=integer(),
    max_level=integer(),
    stage=repeated(text()),
    not_stage=repeated(text()),
)
_BLOB = block(
    shape=SHAPE,
    data=repeated(real()),
    double_data=repeated(real()),
    diff=UNUSED,
    double_diff=UNUSED,
    **dict.fromkeys(LEGACY_SIZES, natural(0)),
)
_SHARING = block(
    name=text(""), share_mode=choice("STRICT", "PERMISSIVE"), lr_mult=real(1), decay_mult=UNUSED
)
# NVIDIA's fork names the number formats that it computes in.
_NUMBER_FORMATS = ("forward_type", "backward_type", "forward_math", "backward_math")
_LAYER_FIELDS = {
    "name": text(""),
    "type": text(""),
    "bottom": repeated(text()),
    "top": repeated(text()),
    "phase": _PHASE._replace(default="TEST"),
    "param": repeated(_SHARING),
    "blobs": repeated(_BLOB),
    "include": repeated(_RULE),
    "exclude": repeated(_RULE),
    "loss_weight": repeated(real()),
    **dict.fromkeys(("propagate_down", "blobs_lr", "weight_decay", "engine"), UNUSED),
    **dict.fromkeys(_NUMBER_FORMATS, UNUSED),
}
# Layers are read apart, as they may be in an older format.
_AS_WRITTEN = repeated(Field(lambda entry: entry))
_NET_FIELDS = {
    "input": repeated(text()),
    "input_shape": repeated(SHAPE),
    "input_dim": repeated(integer()),
    "state": block(phase=UNUSED, level=integer(0), stage=repeated(text())),
    "layer": _AS_WRITTEN,
    "layers": _AS_WRITTEN,
    **dict.fromkeys(("name", "force_backward", "debug_info", "engine", "mem_param"), UNUSED),
    **{f"default_{name}": UNUSED for name in _NUMBER_FORMATS},
}


@dataclass(eq=False)
class LayerSpec:
    """One layer as the prototxt declares it."""

    name: str
    type: str
    line: int
    bottoms: list[str]
    tops: list[str]
    # The fields that every layer has.
    common: Params
    # The rest, by name: mostly `*_param` blocks.
    extras: dict[str, Entry]
    # How many earlier layers of the TEST net have the same name and type.
    namesakes: int = 0

    def params(self, name: str, fields: Fields, *, closed: bool = True) -> Params:
        entries = entries_of(self.extras[name]) if name in self.extras else []
        return Params(name, entries, fields, closed=closed)

    def error(self, cause: str, remedy: str) -> ModelError:
        return ModelError(cause, remedy, line=self.line, layer=self.name)


class Net(NamedTuple):
    """The declared inputs and the layers of a prototxt."""

    # The inputs declared outside any layer, with their sizes if the file gives them.
    inputs: dict[str, list[int] | None]
    # The TEST net, and the layers that their rules keep out of it.
    layers: list[LayerSpec]
    excluded: list[LayerSpec]


def parse_net(source_text: str) -> Net:
    # The oldest format has a `layer` block within each `layers`, so they are counted apart.
    blocks = Counter(_LAYER_OR_COMMENT.findall(source_text))
    check_layer_count(max(blocks["layer"], blocks["layers"]))
    entries = parse(source_text)
    if any(entry.name in ("base_lr", "lr_policy", "max_iter") for entry in entries):
        raise ModelError(
            "the file is a solver's settings, not a network", "use the net that it names"
        )
    net = Params("a net", entries, _NET_FIELDS)
    net.refuse_both("layer", "layers", "write every layer in one of the two formats")
    written: Block = net["layer"] or legacy.upgraded(net["layers"])
    if not written:
        raise ModelError("the net has no layers", "check that the file is a whole network")
    check_layer_count(len(written))
    level, stages = (net["state"]["level"], net["state"]["stage"]) if "state" in net else (0, [])
    layers: list[LayerSpec] = []
    excluded: list[LayerSpec] = []
    seen: Counter[tuple[str, str]] = Counter()
    for entry in written:
        layer = _layer(entry)
        if _is_in_test_net(layer, level, set(stages)):
            layer.namesakes = seen[layer.name, layer.type]
            seen[layer.name, layer.type] += 1
            layers.append(layer)
        else:
            excluded.append(layer)
    return Net(_inputs(net), layers, excluded)


def _layer(written: Entry) -> LayerSpec:
    entries = entries_of(written)
    try:
        common = Params("a layer", entries, _LAYER_FIELDS, closed=False)
        common.refuse_both("include", "exclude")
        extras = _extras(entries)
        if not common["type"] or not common["type"].isprintable():
            raise ModelError("the layer has no type", 'give one, such as type: "Convolution"')
        if "" in common["bottom"] + common["top"]:
            raise ModelError("a bottom or top has an empty name", "give it a name")
    except ModelError as error:
        names = (e.value for e in entries if e.name == "name" and isinstance(e.value, str))
        raise error.at(line=written.line, layer=unquoted(next(names, ""))) from None
    name = common["name"] or next(iter(common["top"]), common["type"])
    return LayerSpec(
        name, common["type"], written.line, common["bottom"], common["top"], common, extras
    )


def _extras(entries: Block) -> dict[str, Entry]:
    extras: dict[str, Entry] = {}
    for entry in entries:
        if entry.name in _LAYER_FIELDS:
            continue
        is_block = entry.name.endswith("_param")
        if not is_block and is_misspelling(entry.name, _LAYER_FIELDS):
            raise unknown_field("a layer", entry, _LAYER_FIELDS)
        if is_block and entry.name in extras:
            raise set_twice(entry)
        extras[entry.name] = entry
    return extras


def _is_in_test_net(layer: LayerSpec, level: int, stages: set[str]) -> bool:
    def holds(rule: Params) -> bool:
        return (
            rule.written.get("phase", "TEST") == "TEST"
            and rule.written.get("min_level", level) <= level
            and rule.written.get("max_level", level) >= level
            and stages.issuperset(rule["stage"])
            and stages.isdisjoint(rule["not_stage"])
        )

    if "include" in layer.common:
        return any(map(holds, layer.common["include"]))
    return not any(map(holds, layer.common["exclude"]))


def _inputs(net: Params) -> dict[str, list[int] | None]:
    net.refuse_both("input_shape", "input_dim")
    names, dims = net["input"], net["input_dim"]
    shapes = net["input_shape"] or [dims[at : at + 4] for at in range(0, len(dims), 4)]
    if len(names) == 1 and dims:
        # Caffe wants four. Its 3-D forks, and files written for other tools, give other ranks.
        shapes = [dims]
    elif len(dims) % 4 or len(shapes) not in (0, len(names)):
        raise ModelError(
            f"the sizes given don't suit {len(names)} inputs",
            "give each input one input_shape, or four input_dim",
            line=net.lines.get("input_dim") or net.lines.get("input_shape"),
        )
    if len(set(names)) < len(names) or "" in names:
        raise ModelError(
            "an input's name is empty or used twice",
            "give each input a name of its own",
            line=net.lines["input"],
        )
    return dict(zip(names, shapes or [None] * len(names), strict=True))
