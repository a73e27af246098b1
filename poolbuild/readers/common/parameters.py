"""A layer's parameters, where it takes them as tensors."""

from __future__ import annotations

from typing import Protocol

from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size, Symbolic, fixed_shape, mismatch
from poolbuild.readers.assembly import Step


class LayerCall(Protocol):
    """What a reader gives the handler of a layer."""

    @property
    def step(self) -> Step: ...


def sizes_in(node: Node) -> tuple[Size, ...]:
    """The integers in a constant, which may be sizes of flexible axes."""
    if node.kind != "int":
        raise mismatch(f"it takes integers where it is given {node.kind} elements")
    if node.rank > 1 or fixed_shape(node.shape) > (1 << 20,):
        raise mismatch(f"it takes a short list where it is given a tensor of {list(node.shape)}")
    return tuple(
        size if isinstance(size, Symbolic) else int(size) for size in node.known_value.flat
    )


def size_in(node: Node) -> Size:
    """The one integer in a constant."""
    sizes = sizes_in(node)
    if len(sizes) != 1:
        raise mismatch(f"it takes one integer where it is given {len(sizes)}")
    return sizes[0]


def ints_in(node: Node) -> tuple[int, ...]:
    return fixed_shape(sizes_in(node))


def number_in(node: Node) -> float:
    if set(node.shape) - {1}:
        raise mismatch(f"it takes one number where it is given a tensor of {list(node.shape)}")
    return float(node.value.item())
