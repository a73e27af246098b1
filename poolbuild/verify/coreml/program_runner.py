"""Running an ML Program. Each op computes in single precision and rounds to its declared type."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from poolbuild.ir.tensors import Array
from poolbuild.verify.coreml.program_ops import MOVES, OPS
from poolbuild.verify.coreml.program_values import Constants, Variable, variable

_Values: TypeAlias = dict[str, Any]


class Program:
    """One function, read once for any number of runs.

    A state is a variable that `write_state` sets again, so its name gives its latest value.
    """

    def __init__(self, function: Any, folder: Path) -> None:
        self._inputs = [variable(port.name, port.type) for port in function.inputs]
        self._block = function.block_specializations[function.opset]
        constants = Constants(folder)
        self._steps = [_Step(operation, constants) for operation in self._block.operations]
        self._plans: dict[tuple[str, ...], list[tuple[_Step, set[str]]]] = {}

    def labels(self) -> list[str]:
        last = self._block.operations[-1]
        if last.type != "classify":
            return []
        items = last.inputs["classes"].arguments[0].value.immediateValue.list.values
        return [item.immediateValue.tensor.strings.values[0] for item in items]

    def run(self, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
        values = {port.name: port.holding(inputs[port.name]) for port in self._inputs}
        for step, last_read in self._plan(tuple(wanted)):
            step.run(values)
            for name in last_read:
                del values[name]
        return {name: values[name] for name in wanted if name in values}

    def _plan(self, wanted: tuple[str, ...]) -> list[tuple[_Step, set[str]]]:
        """The steps that `wanted` needs, each with the values that no later one reads."""
        if wanted not in self._plans:
            needed, plan = set(wanted), []
            for step in reversed(self._steps):
                if not needed.isdisjoint(step.names):
                    plan.append((step, step.sources - needed))
                    needed |= step.sources
            self._plans[wanted] = plan[::-1]
        return self._plans[wanted]


class _Block:
    """A branch, or a part of a loop."""

    def __init__(self, block: Any, constants: Constants) -> None:
        self._inputs = [variable(x.name, x.type) for x in block.inputs]
        self._steps = [_Step(operation, constants) for operation in block.operations]
        self._outputs = list(block.outputs)
        own = {x.name for x in self._inputs}.union(*(step.names for step in self._steps))
        self.sources = set(self._outputs).union(*(step.sources for step in self._steps)) - own

    def run(self, given: Sequence[Any], outer: _Values) -> list[Any]:
        values = {name: outer[name] for name in self.sources}
        values |= {x.name: x.holding(value) for x, value in zip(self._inputs, given, strict=True)}
        for step in self._steps:
            step.run(values)
        return [values[name] for name in self._outputs]


class _Step:
    """One operation. Its constants are read when it first runs."""

    def __init__(self, operation: Any, constants: Constants) -> None:
        self._operation, self._constants, self._type = operation, constants, operation.type
        self.names = [output.name for output in operation.outputs]
        if self._type == "write_state":
            self.names = [operation.inputs["input"].arguments[0].name]
        self._blocks = [_Block(block, constants) for block in operation.blocks]
        self._named = {
            parameter: [binding.name for binding in given.arguments]
            for parameter, given in operation.inputs.items()
        }
        named = (name for names in self._named.values() for name in names if name)
        self.sources: set[str] = set(named).union(*(block.sources for block in self._blocks))
        self._known: Sequence[Any] = ()

    def run(self, values: _Values) -> None:
        if self._type == "classify":
            values[self.names[1]] = values[self._named["probabilities"][0]]
            return
        if self._type == "write_state":
            old, new = values[self.names[0]], values[self._named["data"][0]]
            values[self.names[0]] = Variable(self.names[0], "float16", old.shape).checked(new)
            return
        results = self._known or self._results(values)
        if self._type.startswith("const"):
            self._known = results
        values.update(zip(self.names, results, strict=True))

    @cached_property
    def _outputs(self) -> list[Variable]:
        return [variable(output.name, output.type) for output in self._operation.outputs]

    @cached_property
    def _immediate(self) -> dict[str, list[Any]]:
        """The inputs of a constant are among its attributes."""
        read, operation = self._constants.read, self._operation
        return {key: [read(x)] for key, x in operation.attributes.items() if key != "name"} | {
            parameter: [None if x.name else read(x.value) for x in given.arguments]
            for parameter, given in operation.inputs.items()
        }

    def _results(self, values: _Values) -> Sequence[Any]:
        bound = self._immediate | {
            parameter: [
                values[name] if name else self._immediate[parameter][at]
                for at, name in enumerate(names)
            ]
            for parameter, names in self._named.items()
        }
        if self._type == "const":
            (value,) = bound["val"]
            return [value if isinstance(value, str) else self._outputs[0].checked(value)]
        pairs = zip(self._outputs, self._computed(bound, values), strict=True)
        if self._type in MOVES:
            return [output.checked(result[...]) for output, result in pairs]
        return [output.holding(result) for output, result in pairs]

    def _computed(self, bound: dict[str, list[Any]], values: _Values) -> Sequence[Any]:
        if self._type == "cond":
            return self._blocks[0 if bound["pred"][0] else 1].run([], values)
        if self._type == "while_loop":
            (condition, body), variables = self._blocks, bound["loop_vars"]
            while condition.run(variables, values)[0]:
                variables = body.run(variables, values)
            return variables
        if self._type not in OPS:
            raise ValueError(f"the evaluator lacks the op {self._type}")
        result = OPS[self._type](**{p: x if p == "values" else x[0] for p, x in bound.items()})
        return result if isinstance(result, list) else [result]
