"""Branches, loops, and composite ops, which are read as the subgraphs that spell them out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from poolbuild import limits
from poolbuild.ir import compose, loops
from poolbuild.ir.nodes import Node, carried
from poolbuild.ir.sizes import count, mismatch
from poolbuild.readers.common.loop_reader import read_loop
from poolbuild.readers.common.varying_values import as_flag, either
from poolbuild.readers.tflite.constants import stored_array
from poolbuild.readers.tflite.model_file import Subgraph
from poolbuild.readers.tflite.registry import Call, present, reads


def _results(call: Call, option: str, inputs: Sequence[Node]) -> list[Node]:
    return call.reader.called(call.step, call.option(f"{option}_subgraph_index"), inputs)


@reads("STABLEHLO_COMPOSITE", reading="integers")
def composite(call: Call, *inputs: Node | None) -> list[Node]:
    return _results(call, "decomposition", present(inputs))


@reads("IF", reading="integers")
def if_(call: Call, condition: Node, *given: Node | None) -> list[Node]:
    condition, inputs = as_flag(condition), present(given)
    is_one_branch = call.option("then_subgraph_index") == call.option("else_subgraph_index")
    if is_one_branch or condition.is_constant:
        return _results(call, "then" if is_one_branch or condition.value else "else", inputs)
    return either(call, condition, _results(call, "then", inputs), _results(call, "else", inputs))


class _Counter(NamedTuple):
    """A loop's variable to which each turn adds `step`. With 0 it is only passed along."""

    start: Node
    step: int

    def at(self, turn: Node) -> Node:
        if not self.step:
            return self.start
        way = compose.cast(turn if self.step == 1 else turn * self.step, self.start.dtype)
        is_from_zero = self.start.is_constant and not self.start.rank and not self.start.value
        return way if is_from_zero else way + self.start


@reads("WHILE", reading="integers")
def while_(call: Call, *given: Node | None) -> list[Node]:
    """Counters are worked out from the turn, so that a loop which counts has a known length."""
    initial = present(given)
    body = call.reader.file.subgraph(call.option("body_subgraph_index"))
    if not len(body.inputs) == len(body.outputs) == len(initial):
        raise mismatch(f"its body doesn't take and give its {len(initial)} variables")
    steps = {at: _step_of(call, body, at) for at in range(len(initial))}
    counters = {
        at: _Counter(initial[at], step)
        for at, step in steps.items()
        if step == 0 or (step and initial[at].kind == "int")
    }
    limit, is_counted = _turns(call, initial, counters)
    # Where something else may end it, a counter's last value is known only by carrying it.
    kept = [at for at in steps if at not in counters or (steps[at] and not is_counted)]

    def every(turn: Node, states: Sequence[Node]) -> list[Node]:
        known = dict(zip(kept, states, strict=True))
        return [known.get(at) or counters[at].at(turn) for at in steps]

    def goes_on(variables: Sequence[Node]) -> Node:
        return loops.TRUE if is_counted else _condition(call, variables)

    def one_turn(turn: Node, states: Sequence[Node]) -> list[Node]:
        updated = _results(call, "body", every(turn, states))
        return [goes_on(updated), *(updated[at] for at in kept)]

    last = [initial[at] for at in kept]
    if kept and not (limit.is_constant and not limit.value):
        last = read_loop(call, one_turn, limit, goes_on(initial), last)
    return every(limit, last)


def _step_of(call: Call, body: Subgraph, variable: int) -> int | None:
    before, after = body.inputs[variable], body.outputs[variable]
    maker = body.makers.get(after)
    if before == after or not maker:
        return 0 if before == after else None
    others = [at for at in maker.inputs if at != before]
    if (
        maker.type != "ADD"
        or len(maker.inputs) != 2
        or len(others) != 1
        or any(maker.options.values())
    ):
        return None
    step = body.tensor(others[0])
    if step.type not in ("int32", "int64") or step.shape or not call.reader.file.data_of(step):
        return None
    return int(stored_array(call.reader.file, step))


def _condition(call: Call, variables: Sequence[Node]) -> Node:
    results = _results(call, "cond", variables)
    if len(results) != 1:
        raise mismatch(f"its condition gives {len(results)} results")
    return as_flag(results[0])


def _turns(call: Call, initial: Sequence[Node], counters: dict[int, _Counter]) -> tuple[Node, bool]:
    """The most turns that its counters allow, and whether nothing else can end the loop."""
    roll_back = call.step.assembly.checkpoint()
    fixed = {at: counter.start for at, counter in counters.items() if not counter.step}
    variables = [fixed.get(at) or carried(x.shape, x.dtype) for at, x in enumerate(initial)]
    rising = {variables[at]: counter for at, counter in counters.items() if counter.step > 0}
    pending = [_condition(call, variables)]
    roll_back()
    limit, is_counted = compose.size_scalar(limits.TENSOR_ELEMENTS), True
    for _ in range(limits.NESTING):
        if not pending:
            break
        term = pending.pop()
        if term.op.name in ("and", "reshape"):
            pending += term.inputs
        elif (
            term.op.name == "less"
            and _is_a_bound(term.inputs[1], initial)
            and term.inputs[0] in rising
        ):
            start, step = rising[term.inputs[0]]
            ends = (compose.cast(compose.reshape(x, ()), "int64") for x in (term.inputs[1], start))
            way = compose.binary("max", compose.binary("sub", *ends), 0)
            limit = compose.binary("min", limit, way if step == 1 else (way + (step - 1)) // step)
        elif not loops.is_true(term):
            is_counted = False
    return limit, is_counted and not pending


def _is_a_bound(x: Node, initial: Sequence[Node]) -> bool:
    return (x.is_known or x in initial) and count(x.shape) == 1
