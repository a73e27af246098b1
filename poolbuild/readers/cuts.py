"""Where to cut a model that can't be read whole, so that the part before the cut builds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.graph import walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.movement import Movement


class Link(NamedTuple):
    """One layer, by the names of its tensors."""

    inputs: Sequence[str]
    # Those of its inputs that depend on the values of the model's inputs.
    varying: Sequence[str]
    outputs: Sequence[str]
    was_read: bool


def useful_cut(
    links: Sequence[Link],
    outputs: Sequence[str],
    tensors: Mapping[str, Node | None],
    can_be_named: Callable[[str], bool],
) -> list[str]:
    """The tensors for the `outputs` setting. Empty if no cut would be worth building."""
    stops, lost = _first_stops(links)
    makers = {name: link for link in reversed(links) for name in link.outputs}
    cut: dict[str, Node] = {}
    pending, seen = [*stops, *(name for name in outputs if name not in lost)][::-1], set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        node = tensors[name]
        if node is None or name in lost or node.dtype == "tuple" or not can_be_named(name):
            # The cut moves back a layer. In Caffe, a name stands for the last value written to
            # it, so a layer that works in place spoils the name for the layers before it too.
            pending += reversed(makers[name].varying) if name in makers else ()
        elif node.inputs and not node.is_known:
            cut[name] = node
    return _worth_building(cut)


def _first_stops(links: Sequence[Link]) -> tuple[list[str], set[str]]:
    """Where the data first meets a layer that can't be built, and the names that can't be.

    Later meetings, such as those of a skip connection or a mask, are left out.
    """
    stops: list[str] = []
    lost: set[str] = set()
    past_a_stop: set[str] = set()
    for link in links:
        if link.was_read and lost.isdisjoint(link.inputs):
            continue
        data = [name for name in link.varying if name not in lost]
        is_first = past_a_stop.isdisjoint(link.inputs)
        if is_first:
            stops += data
        if data or not is_first:
            past_a_stop.update(filter(None, link.outputs))
        lost.update(filter(None, link.outputs))
    return stops, lost


def _worth_building(cut: Mapping[str, Node]) -> list[str]:
    """Leaves out the parts of a cut that only rearrange an input, as an LSTM's states are."""
    computing = [
        node for node in walk(cut.values()) if node.inputs and not isinstance(node.op, Movement)
    ]
    worked_on = {node for node in walk(computing) if isinstance(node.op, ops.Input)}
    for node in walk(cut.values()):
        if not worked_on.isdisjoint(node.inputs):
            worked_on.add(node)
    return [name for name, node in cut.items() if node in worked_on]
