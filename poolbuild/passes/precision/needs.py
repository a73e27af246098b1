"""The analysis of half precision: which steps need fp32, for any target, and why.

It runs once the safer forms have been chosen. A target then marks those steps, or keeps its
accelerator from them.

Before: y = log(abs(linear(x))), where x may be 16-bit audio
After:  the same steps, all marked
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from poolbuild.ir import causes, ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node, constant_power
from poolbuild.ir.sizes import largest
from poolbuild.ir.tensors import EXACT_IN_HALF, LARGEST_HALF, SMALLEST_NORMAL_HALF
from poolbuild.passes.precision.magnitudes import Magnitudes, Stage, is_activation
from poolbuild.passes.precision.structure import (
    Causes,
    computed_floats,
    has_weights,
    kept_by_structure,
)

# Beyond these, half precision is off by over a hundredth of a radian or of a cell.
_LARGEST_PHASE = _LARGEST_POSITION = 32
# An estimate behind trained layers is rough, so there it must be well beyond.
_MARGIN = 8
# The logarithm of a smaller value shows the digits that half precision has lost.
_SMALLEST_ARGUMENT = 1e-3
# A Fourier transform of 128 points has this gain, which no trained layer has.
_GAIN_OF_A_TRANSFORM = 8
_SHORTEST_FILTER = 8
# A running sum is rounded at every term.
_MOST_RUNNING_TERMS = 16

_MAY_NEED_DIGITS = ("cos", "cumsum", "log", "remainder", "sin", "sub")
_NO_CHOICES = (ops.Control, ops.Recurrent, ops.SizeOf, ops.Tuple)


def with_needs_marked(graph: Graph) -> Graph:
    needs = _Analysis(graph).kept

    def marked(original: Node, inputs: tuple[Node, ...]) -> Node:
        if original not in needs or causes.keeps_from_gpus(original.origin.precise):
            return original.with_inputs(inputs)
        origin = original.origin._replace(precise=needs[original])
        return Node(original.op, inputs, original.type, origin)

    return graph.rebuilt(marked) if needs else graph


class _Analysis:
    """Each rule adds to `kept`."""

    def __init__(self, graph: Graph) -> None:
        self._steps = [node for node in graph.nodes if node.inputs]
        self._sizes = Magnitudes(graph)
        self.kept: Causes = {}
        wide = self._keep_front_ends()
        self._keep_overflowing(wide)
        for node in self._steps:
            if node.kind != "float" or node.op.has("jumps") or node.op.name in _MAY_NEED_DIGITS:
                self._keep_digits(node)
        self.kept = kept_by_structure(graph, self._peaks(), self.kept, self._is_a_count)
        for node in _durations(graph):
            self._keep(self._behind(node, lambda _: False), causes.LENGTH)

    def _keep(self, nodes: Iterable[Node], cause: str) -> None:
        for node in nodes:
            self.kept.setdefault(node, cause)

    def _behind(self, last: Node, stop: Callable[[Node], bool]) -> list[Node]:
        """The node and the steps on floats that lead to it."""

        def is_end(node: Node) -> bool:
            return node is not last and (not node.inputs or stop(node))

        return walk([last], is_end, lambda node: tuple(_floats_read(node)))

    def _is_untrained(self, node: Node) -> bool:
        return self._sizes[node].is_untrained

    def _keep_front_ends(self) -> set[Node]:
        """What a model does with an input before any trained layer shows how wide its range is.

        Gives the steps for which the input's largest scale is to be believed.
        """
        wide: set[Node] = set()
        for node in self._steps:
            if node.kind == "float" and (cause := self._shows_a_wide_range(node)):
                steps = self._behind(node, lambda x: x in wide or not self._is_untrained(x))
                self._keep(steps, cause)
                wide.update(steps)
        return wide

    def _shows_a_wide_range(self, node: Node) -> str | None:
        op, sizes = node.op, self._sizes
        is_square = (constant_power(node) or 0) > 1
        if not (is_square or sizes[node].is_untrained):
            return None
        operand = node.inputs[-1 if op.name == "div" else 0]
        if op.has("rescales") and not is_square:
            values = sizes[operand].loud
            is_safe = values.low >= _SMALLEST_ARGUMENT and values.high <= LARGEST_HALF
            return None if is_safe or not self._is_untrained(operand) else causes.OVERFLOW
        if isinstance(op, ops.Softmax):
            return causes.DIGITS
        is_product = op.name == "mul" and all(map(self._is_untrained, node.inputs))
        is_telling = is_square or is_product or op.name == "exp" or self._is_a_filter_bank(node)
        return causes.OVERFLOW if is_telling and sizes[node].loud.magnitude > LARGEST_HALF else None

    def _is_a_filter_bank(self, node: Node) -> bool:
        gain = self._sizes.gains.get(node)
        if not gain or len(node.inputs) > 2:
            return False
        x = node.inputs[0]
        is_on_a_waveform = isinstance(node.op, ops.Conv) and x.rank == 3 and x.shape[1] in (1, 2)
        is_long = largest(node.inputs[1].shape[-1]) >= _SHORTEST_FILTER
        return (is_on_a_waveform and is_long) or gain.usual >= _GAIN_OF_A_TRANSFORM

    def _keep_overflowing(self, wide: set[Node]) -> None:
        """The steps that give a value beyond the range, and those that take it."""
        large: set[Node] = set()
        for node in self._steps:
            takes_one = not large.isdisjoint(node.inputs)
            is_large = node.kind == "float" and self._is_large(node, takes_one or node in wide)
            if is_large:
                large.add(node)
            if is_large or takes_one:
                self._keep([node], causes.OVERFLOW)

    def _is_large(self, node: Node, may_be_loud: bool) -> bool:
        usual, loud, _ = estimate = self._sizes[node]
        if loud.magnitude <= LARGEST_HALF or usual.magnitude > LARGEST_HALF:
            return usual.magnitude > LARGEST_HALF
        if may_be_loud:
            # Biases would be of no use to a layer that was trained on such values.
            source = node.inputs[0]
            return not (is_activation(node) and has_weights(source) and len(source.inputs) > 2)
        return estimate.is_untrained and self._sizes.follows_pixels(node)

    def _keep_digits(self, node: Node) -> None:
        operands = computed_floats(node)
        if not operands:
            return
        name, first = node.op.name, self._sizes[operands[0]]
        size = first.credible.magnitude
        largest_position = _LARGEST_POSITION * (_MARGIN if node.kind == "int" else 1)
        if name in ("sin", "cos"):
            is_summed = any(isinstance(x.op, ops.CumSum) for x in self._since_a_layer(node))
            if is_summed or size > _LARGEST_PHASE * (1 if first.is_untrained else _MARGIN):
                # An error of a thousandth anywhere before it is a large one here.
                self._keep(self._behind(node, self._is_kept_as_a_phase), causes.PHASE)
        elif name == "log":
            steps = self._since_a_layer(node)
            if any(map(_gives_tiny_values, steps)) and self._may_be_tiny(operands[0]):
                self._keep(steps, causes.TINY)
        elif isinstance(node.op, ops.CumSum):
            most = EXACT_IN_HALF if first.stage == Stage.FLAGS else _MOST_RUNNING_TERMS
            if largest(node.shape[node.op.axis]) > most:
                self._keep([node], causes.DIGITS)
        elif _gives_a_position(node) and size > largest_position:
            self._keep(self._since_a_layer(node), causes.DIGITS)
        elif isinstance(node.op, ops.NonMaxSuppression):
            steps = self._since_a_layer(node.inputs[0])
            # One suppression serves all classes if each box is moved far off by its class's number.
            if any(isinstance(x.op, ops.Cast) and x.inputs[0].kind == "int" for x in steps):
                self._keep(steps, causes.DIGITS)
        if _is_a_choice(node) and max(self._sizes[x].stage for x in operands) == Stage.RAW:
            self._keep(self._since_a_layer(node), causes.CHOICE)

    def _since_a_layer(self, node: Node) -> list[Node]:
        def is_end(x: Node) -> bool:
            is_layer = x.op.has("weighted") and not _mixes_coordinates(x)
            return is_layer or self._sizes[x].stage == Stage.FLAGS

        return self._behind(node, is_end)

    def _is_kept_as_a_phase(self, node: Node) -> bool:
        return self.kept.get(node) == causes.PHASE

    def _may_be_tiny(self, node: Node) -> bool:
        return self._sizes.ranges[node].low < _SMALLEST_ARGUMENT

    def _is_a_count(self, cast: Node) -> bool:
        return self._sizes[cast].usual.magnitude > EXACT_IN_HALF

    def _peaks(self) -> dict[Node, float]:
        """The constants that half precision can't hold. Weights go by their sample."""
        peaks = {node.inputs[1]: gain.peak for node, gain in self._sizes.gains.items()}
        for node in self._steps:
            if node not in self._sizes.gains:
                constants = (x for x in node.inputs if x.is_constant and x.kind == "float")
                peaks |= {x: self._sizes.peak_of(x) for x in constants if x not in peaks}
        # A sample may have met only dead channels.
        exact = {x: x.weights.largest_magnitude() for x, peak in peaks.items() if _is_lost(peak)}
        return {x: peak for x, peak in exact.items() if _is_lost(peak)}


def _durations(graph: Graph) -> list[Node]:
    """The steps that round many values, whose sum is a size."""

    def is_other_work(node: Node) -> bool:
        return node.kind not in ("float", "int") or node.op.has("weighted")

    sizes = walk(filter(graph.uses.__contains__, graph.counts.values()), is_other_work)
    terms = walk([x for x in sizes if x.op.name in ("cumsum", "reduce_sum")], is_other_work)
    return [x for x in terms if x.op.has("jumps")]


def _is_lost(peak: float) -> bool:
    return peak > LARGEST_HALF or 0 < peak < SMALLEST_NORMAL_HALF


def _floats_read(node: Node) -> list[Node]:
    return [x for x in node.inputs if x.kind == "float" or x.dtype == "tuple"]


def _gives_tiny_values(node: Node) -> bool:
    return node.op.name in ("exp", "sigmoid", "softmax", "softplus")


def _mixes_coordinates(node: Node) -> bool:
    """As an affine map of a grid does."""
    return isinstance(node.op, ops.Linear | ops.MatMul) and node.inputs[0].shape[-1] in (1, 2, 3, 4)


def _gives_a_position(node: Node) -> bool:
    """A whole number of cells, or what is left over."""
    if node.op.name == "sub":
        x, whole = node.inputs
        return whole.op.has("jumps") and whole.inputs[0] is x
    return isinstance(node.op, ops.Remainder) or (
        isinstance(node.op, ops.Cast) and node.kind == "int"
    )


def _is_a_choice(node: Node) -> bool:
    """Whether the least change of a value can change its result by much."""
    if node.op.has("compares"):
        # Rounding keeps a sign.
        return not any(x.is_constant and not x.value.any() for x in node.inputs)
    if isinstance(node.op, ops.Cast):
        return node.kind == "int"
    return node.op.has("jumps") or (node.kind != "float" and not isinstance(node.op, _NO_CHOICES))
