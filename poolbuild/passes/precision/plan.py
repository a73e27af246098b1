"""The precision that each layer of an artifact is to have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from poolbuild.ir.nodes import Node
from poolbuild.targets import QUANTIZED


class Plan(NamedTuple):
    """The artifact's precision, and by name the layers that have one of their own."""

    usual: str
    layers: Mapping[str, str]

    def of(self, node: Node) -> str:
        return self.own(node) or self.usual

    def own(self, node: Node) -> str | None:
        return self.layers.get(node.layer.name) if node.layer else None

    def has(self, *precisions: str) -> bool:
        return any(x in precisions for x in (self.usual, *self.layers.values()))

    @property
    def quantizes(self) -> bool:
        return self.has(*QUANTIZED)
