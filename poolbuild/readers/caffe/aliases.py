"""In-place layers whose effect reaches further than the prototxt shows.

Some Caffe layers give their top the memory of their bottom. A layer that then works in place on
one of the two changes the other as well.
"""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.readers.caffe.net import LayerSpec


def _shares_memory(layer: LayerSpec) -> bool:
    if layer.type in ("Concat", "Slice"):
        return len(layer.bottoms) == len(layer.tops) == 1
    return layer.type in ("Split", "Flatten", "Reshape") and len(layer.bottoms) == 1


def overwriting_layers(layers: Sequence[LayerSpec], outputs: Sequence[str]) -> dict[LayerSpec, str]:
    """The in-place layers that change another tensor before it is read, with that tensor."""
    last_read = {name: index for index, layer in enumerate(layers) for name in layer.bottoms}
    last_read |= dict.fromkeys(outputs, len(layers))
    sharing: dict[str, set[str]] = {}
    found = {}
    for index, layer in enumerate(layers):
        if _shares_memory(layer):
            group = sharing.setdefault(layer.bottoms[0], {layer.bottoms[0]})
            group.update(layer.tops)
            sharing |= dict.fromkeys(layer.tops, group)
        elif layer.type != "Dropout":
            for top in (top for top in layer.tops if top in sharing and top in layer.bottoms):
                others = [name for name in sharing[top] - {top} if last_read.get(name, 0) > index]
                if others:
                    found[layer] = min(others)
    return found
