"""How a layer type is declared, and what its conversion is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import NamedTuple

from poolbuild import limits
from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import Shape, axis_of, fixed_shape, mismatch
from poolbuild.ir.tensors import Array, check_size
from poolbuild.readers.assembly import Results, Step
from poolbuild.readers.caffe.fields import Fields, Params
from poolbuild.readers.caffe.fillers import filled_blobs, inline_blobs
from poolbuild.readers.caffe.net import LayerSpec
from poolbuild.readers.caffe.weights import Weights, fitted

MANY = limits.UNROLLED_STEPS


class Call:
    """One layer with its bottoms, its own block's values and the way to its blobs."""

    def __init__(self, step: Step, spec: LayerSpec, params: Params, weights: Weights) -> None:
        self.step = step
        self.spec = spec
        self.params = params
        self.weights = weights
        self.bottoms = [node for node in step.inputs if node]

    @property
    def x(self) -> Node:
        return self.bottoms[0]

    def axis(self, field: str = "axis") -> int:
        return axis_of(self.params[field], self.x.rank)

    def image(self, index: int = 0) -> Node:
        """A bottom that must be [N, C, H, W]."""
        node = self.bottoms[index]
        if node.rank > 4:
            raise UnsupportedError(
                f"it takes 4 axes in Caffe, and its input is {list(node.shape)}",
                "export a net from an N-D fork of Caffe as ONNX",
            )
        if node.rank < 4:
            raise mismatch(f"it takes 4 axes, and its input is {list(node.shape)}")
        return node

    def channels(self) -> Shape:
        """The shape of a vector with one value per channel."""
        if self.x.rank < 2:
            raise mismatch(f"an input of {list(self.x.shape)} has no channels")
        return self.x.shape[1:2]

    def blobs(self, *shapes: Shape, fillers: Sequence[str] = ()) -> list[Node]:
        """The layer's weights, or stand-ins that let shapes be worked out but nothing be built.

        `fillers` names the fields that may define each blob where no file has it.
        """
        for shape in shapes:
            check_size(shape)
        try:
            return list(map(constant, self._arrays(list(map(fixed_shape, shapes)), fillers)))
        except UnsupportedError:
            raise
        except ModelError as error:
            why = error.at(file=self.step.assembly.file)
            return [self.step.assembly.absent_weights(shape, why) for shape in shapes]

    def _arrays(self, shapes: list[tuple[int, ...]], fillers: Sequence[str]) -> list[Array]:
        if arrays := self.weights.fetch(self.spec, shapes):
            if self.spec.namesakes or any(s["name"] for s in self.spec.common["param"]):
                self.step.distrust_runtime("OpenCV finds weights by the layer's name alone")
            return arrays
        self.step.distrust_runtime("OpenCV takes weights only from a caffemodel")
        if arrays := inline_blobs(self.spec):
            return fitted(self.spec, arrays, shapes, "the prototxt")
        if arrays := filled_blobs(self.spec, shapes, [self.params[name] for name in fillers]):
            self.step.warn("no file has its weights, so they come from its filler, as in Caffe")
            return arrays
        raise self.step.assembly.missing_weights or self.weights.absence(self.spec)


class Rule(NamedTuple):
    """All that the reader knows about one type of layer."""

    convert: Callable[[Call], Results]
    block: str = ""
    fields: Fields = MappingProxyType({})
    # The fewest and the most.
    bottoms: tuple[int, int] = (1, 1)
    tops: tuple[int, int] = (1, 1)
    # False where OpenCV can't stand in for Caffe, whatever the parameters.
    in_opencv: bool = True

    def check_counts(self, spec: LayerSpec) -> None:
        for what, names, (fewest, most) in (
            ("bottom", spec.bottoms, self.bottoms),
            ("top", spec.tops, self.tops),
        ):
            if not fewest <= len(names) <= most:
                allowed = str(fewest) if fewest == most else f"{fewest} to {most:,}"
                raise ModelError(
                    f"it has {len(names)} {what}{'s' * (len(names) != 1)}, "
                    f"and a {spec.type} layer takes {allowed}",
                    f"correct its {what}s",
                )
