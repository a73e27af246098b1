"""The part of a net that runs in an app: no data layers, no losses, nothing unused."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from poolbuild.errors import ModelError, did_you_mean, listing
from poolbuild.readers.caffe.feeds import Feed, declared_shape, dummy_tops, feeds_of, is_feed
from poolbuild.readers.caffe.net import LayerSpec, Net
from poolbuild.readers.layer_order import check_outputs_exist

_SCORING_WORDS = ("loss", "accuracy", "evaluate", "hdf5output")
_LEARNING_WORDS = ("convolution", "innerproduct", "embed")


class Deployment(NamedTuple):
    """The inputs, layers and outputs that are left of a net at test time."""

    feeds: list[Feed]
    # Every input that the net has, needed or not.
    input_names: list[str]
    layers: list[LayerSpec]
    outputs: list[str]
    notes: list[str]
    # Whether the TEST net as written is what runs, apart from a cut at `outputs`.
    is_as_written: bool


def deploy(net: Net, wanted: Sequence[str], *, forgives: bool = False) -> Deployment:
    """If it `forgives`, a layer needs no top, and a bottom needn't be made."""
    feeds = _feeds(net)
    feeding = {feed.layer for feed in feeds}
    body = [layer for layer in net.layers if layer not in feeding and not _is_idle_feed(layer)]
    if forgives:
        body = [replace(x, tops=[f"{x.name} (no top)"]) if _lacks_top(x) else x for x in body]
    else:
        _check_wiring(body, [feed.name for feed in feeds])
    layers, scoring = _without_scoring(body)
    if wanted:
        made = (top for layer in layers for top in layer.tops)
        check_outputs_exist(wanted, dict.fromkeys([*(feed.name for feed in feeds), *made]))
    outputs = list(dict.fromkeys(wanted)) or _outputs(body, set(scoring))
    layers, needed = _needed_for(outputs, layers)
    unused = [feed.name for feed in feeds if feed.name not in needed]
    dropped = {
        "took the TEST net, and dropped the other phases' layers": _names(
            net.excluded, but=feeding
        ),
        "dropped the loss and accuracy layers": _names(scoring),
        "dropped the inputs that no output needs": unused,
    }
    return Deployment(
        [feed for feed in feeds if feed.name in needed],
        [feed.name for feed in feeds],
        layers,
        outputs,
        [f"{what}: {listing(names)}" for what, names in dropped.items() if names],
        not any(dropped.values()) and all(not layer or layer.type == "Input" for layer in feeding),
    )


def _names(layers: Iterable[LayerSpec], but: Iterable[LayerSpec | None] = ()) -> list[str]:
    kept = set(but)
    return list(dict.fromkeys(layer.name for layer in layers if layer not in kept))


def _is_idle_feed(layer: LayerSpec) -> bool:
    return is_feed(layer) and not layer.tops


def _lacks_top(layer: LayerSpec) -> bool:
    return not layer.tops and layer.type != "Silence"


def _feeds(net: Net) -> list[Feed]:
    feeds = {name: Feed(name, declared_shape(dims)) for name, dims in net.inputs.items()}
    layers = [layer for layer in net.layers if is_feed(layer)]
    # Beside real inputs, DummyData with a constant filler is a constant. Alone, it is the input.
    if feeds or not all(map(_is_constant, layers)):
        layers = [layer for layer in layers if not _is_constant(layer)]
    for layer in layers:
        for feed in feeds_of(layer):
            if feed.name in feeds:
                raise layer.error(f"the input {feed.name!r} is declared twice", "keep one of them")
            feeds[feed.name] = feed
    # A net that was only ever trained has data layers for no other phase.
    read = {bottom for layer in net.layers for bottom in layer.bottoms}
    unfed = read.difference(top for layer in net.layers for top in layer.tops)
    for layer in filter(is_feed, net.excluded):
        for feed in feeds_of(layer):
            if feed.name in unfed:
                feeds.setdefault(feed.name, feed)
    return list(feeds.values())


def _is_constant(layer: LayerSpec) -> bool:
    if layer.type != "DummyData":
        return False
    return all(not filler or filler["type"] == "constant" for _, filler in dummy_tops(layer))


def _check_wiring(layers: Sequence[LayerSpec], inputs: Sequence[str]) -> None:
    known = set(inputs)
    for index, layer in enumerate(layers):
        for bottom in layer.bottoms:
            if bottom not in known:
                raise _unfed(layers[index:], bottom, known)
        known.update(layer.tops)


def _unfed(layers: Sequence[LayerSpec], bottom: str, known: set[str]) -> ModelError:
    """Why the first of `layers` can't read `bottom`."""
    first = layers[0]
    downstream = set(first.tops)
    for layer in layers[1:]:
        depends = not downstream.isdisjoint(layer.bottoms)
        if bottom in layer.tops and bottom not in layer.bottoms:
            if depends:
                return first.error(
                    f"it forms a cycle with layer {layer.name!r}, which makes its input {bottom!r}",
                    "correct the bottoms so that no layer depends on its own result",
                )
            return first.error(
                f"its input {bottom!r} is made only later, by layer {layer.name!r}",
                "move that layer before this one",
            )
        if depends:
            downstream.update(layer.tops)
    return first.error(
        f"nothing makes its input {bottom!r}",
        did_you_mean(bottom, known, "correct the bottom, or declare it in an Input layer"),
    )


def _scores(layer: LayerSpec) -> bool:
    if layer.type == "Python":
        return any(layer.common["loss_weight"])
    return any(word in layer.type.lower().replace("_", "") for word in _SCORING_WORDS)


def _without_scoring(layers: Sequence[LayerSpec]) -> tuple[list[LayerSpec], list[LayerSpec]]:
    """Split off the losses and metrics, with whatever is computed from them."""
    kept: list[LayerSpec] = []
    scoring: list[LayerSpec] = []
    scores: set[str] = set()
    for layer in layers:
        if _scores(layer) or not scores.isdisjoint(layer.bottoms):
            scoring.append(layer)
            scores.update(layer.tops)
        else:
            kept.append(layer)
    return kept, scoring


def _outputs(layers: Sequence[LayerSpec], scoring: set[LayerSpec]) -> list[str]:
    """The tops that no layer reads. A loss leaves its prediction behind, but not its target."""
    unread: set[str] = set()
    learned: set[str] = set()
    predictions: set[str] = set()
    targets: set[str] = set()
    for layer in layers:
        if layer in scoring:
            predictions.update(learned.intersection(layer.bottoms) or layer.bottoms[:1])
            targets.update(layer.bottoms)
            continue
        if _lacks_top(layer):
            raise layer.error("it has no top", "name its result, or remove the layer")
        unread.difference_update(layer.bottoms)
        unread.update(layer.tops)
        learns = any(word in layer.type.lower() for word in _LEARNING_WORDS)
        if learns or not learned.isdisjoint(layer.bottoms):
            learned.update(layer.tops)
    # Caffe keeps its outputs in a sorted set.
    return sorted(unread - (targets - predictions))


def _needed_for(
    outputs: Sequence[str], layers: Sequence[LayerSpec]
) -> tuple[list[LayerSpec], set[str]]:
    """The layers that the outputs need, and the inputs that those need."""
    needed = set(outputs)
    kept = []
    for layer in reversed(layers):
        if not needed.isdisjoint(layer.tops):
            kept.append(layer)
            needed.difference_update(layer.tops)
            needed.update(layer.bottoms)
    return kept[::-1], needed
