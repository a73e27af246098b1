"""Ordering the layers of a format in which each tensor is made once."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from poolbuild.errors import ModelError, did_you_mean, listing

_EXPORT_AGAIN = "export the model again"


class Wiring(NamedTuple):
    """The names of the tensors that one layer reads and makes."""

    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]


def check_outputs_exist(wanted: Sequence[str], known: Collection[str]) -> None:
    """The last of `known` serve as examples."""
    for name in wanted:
        if not name or name not in known:
            examples = f"give a tensor's name, such as {listing(list(known)[::-1], most=4)}"
            raise ModelError(
                f"the output {name!r} is no tensor of the model",
                did_you_mean(name, known, examples),
            )


def schedule(layers: Sequence[Wiring], given: Collection[str], wanted: Sequence[str]) -> list[int]:
    """The layers that `wanted` needs, each after its inputs, in the file's order where it works."""
    maker: dict[str, int] = {}
    for index, layer in enumerate(layers):
        for name in filter(None, layer.outputs):
            if name in maker or name in given:
                raise ModelError(
                    f"the tensor {name!r} is made twice", _EXPORT_AGAIN, layer=layer.name
                )
            maker[name] = index
    check_outputs_exist(wanted, dict.fromkeys([*sorted(given), *maker]))

    def sources(index: int) -> list[int]:
        for name in layers[index].inputs:
            if name and name not in maker and name not in given:
                raise ModelError(
                    f"nothing makes its input {name!r}",
                    did_you_mean(name, [*maker, *given], _EXPORT_AGAIN),
                    layer=layers[index].name,
                )
        return [maker[name] for name in layers[index].inputs if name in maker]

    needs: dict[int, list[int]] = {}
    pending = [maker[name] for name in wanted if name in maker]
    while pending:
        index = pending.pop()
        if index not in needs:
            needs[index] = sources(index)
            pending += needs[index]

    done: dict[int, None] = {}
    for first in sorted(needs):
        path = {first: iter(needs[first])}
        while path:
            index = next(reversed(path))
            source = next((other for other in path[index] if other not in done), None)
            if source is None:
                done[index] = None
                del path[index]
            elif source in path:
                loop = [layers[other].name for other in list(path)[list(path).index(source) :]]
                raise ModelError(f"the layers {listing(loop)} form a cycle", _EXPORT_AGAIN)
            else:
                path[source] = iter(needs[source])
    return list(done)
