"""ONNX file to graph."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import Any

from poolbuild import limits
from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir.nodes import Node
from poolbuild.readers.assembly import Assembly, Results, Step
from poolbuild.readers.common.parameters import number_in
from poolbuild.readers.layer_limit import check_layer_count
from poolbuild.readers.layer_order import Wiring, schedule
from poolbuild.readers.onnx import inlined_bodies, registry
from poolbuild.readers.onnx.declared_shapes import declared_shape, inferred_types
from poolbuild.readers.onnx.element_types import NARROW_TYPES, element_type, type_name
from poolbuild.readers.onnx.implied_sizes import head_widths
from poolbuild.readers.onnx.model_file import OnnxFile
from poolbuild.readers.onnx.ops import has_handler
from poolbuild.readers.onnx.refused_ops import refusal_of
from poolbuild.readers.parsed_model import ParsedModel

_DEFAULT_DOMAINS = ("", "ai.onnx")
_FLOAT16 = 10
# The ops that may move the elements of a narrow type, such as a weight's 4-bit levels.
_KEEP_THE_TYPE = (
    *("Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze"),
    *("Tile", "Transpose", "Unsqueeze"),
)


def read(assembly: Assembly) -> ParsedModel:
    return _Reader(assembly).read()


def _opset(imports: Sequence[Any]) -> int | None:
    return next((entry.version for entry in imports if entry.domain in _DEFAULT_DOMAINS), None)


def _names(names: Sequence[str | bytes]) -> list[str]:
    # Protobuf hands back bytes where a string isn't UTF-8.
    return [name if isinstance(name, str) else name.decode("latin-1") for name in names]


class _Reader:
    """Calls the handler of each node of one file, in order."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly = assembly
        self.file = OnnxFile(assembly)
        model = self.file.model
        self.graph = model.graph
        check_layer_count(len(self.graph.node))
        self.initializers = {_names([t.name])[0]: t for t in self.graph.initializer}
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        # A body can be read several times, and its tensors need other names each time.
        self._readings = itertools.count(1)
        types = cache(lambda: inferred_types(model, assembly.inputs))
        assembly.guess_type = lambda name: types().get(name)

    def read(self) -> ParsedModel:
        opset = _opset(self.file.model.opset_import)
        if opset is None:
            raise UnsupportedError(
                "the model names no opset: it is from before ONNX had them, or is cut short",
                f"export it again with opset {registry.OLDEST_OPSET} or later",
            )
        if self.graph.sparse_initializer:
            raise UnsupportedError("the model has sparse weights", "export it with dense ones")
        inputs = {_names([value.name])[0]: value for value in self.graph.input}
        inputs = {name: value for name, value in inputs.items() if name not in self.initializers}
        self.assembly.sizer.check_names(list(inputs))
        cut = self.assembly.options.outputs
        wanted = list(dict.fromkeys(cut or _names([value.name for value in self.graph.output])))
        order = self._scheduled(self.graph.node, {*inputs, *self.initializers}, wanted)
        # The tensors within a function or a branch have no name that the user could give.
        self.assembly.can_be_named = {
            name for _, each in order for name in each.outputs
        }.__contains__
        used = set(wanted).union(*(wiring.inputs for _, wiring in order))
        self._add_inputs({name: value for name, value in inputs.items() if name in used or not cut})
        self._add_nodes(order, opset, 0)
        self._load(wanted)
        codes = {v.name: v.type.tensor_type.elem_type for v in self.graph.output}
        model = self.assembly.finish(
            wanted,
            {n: self._port_type("output", n, codes[n]) for n in wanted if codes.get(n)},
        )
        halves = {name for name, x in self.initializers.items() if x.data_type == _FLOAT16}
        readers = (wiring for node, wiring in order if halves and node.op_type != "Cast")
        return model._replace(computes_in_half=any(halves.intersection(x.inputs) for x in readers))

    def _port_type(self, side: str, name: str, code: int) -> str:
        if code in NARROW_TYPES:
            self.assembly.narrow_types[name], narrow = code, type_name(code).lower()
            self.assembly.warnings.append(f"{side} {name!r}: {narrow} is {element_type(code)} here")
            self.assembly.runtime_objection = f"its {side} {name!r} is {narrow}"
        return element_type(code)

    def _add_inputs(self, inputs: dict[str, Any]) -> None:
        dtypes = {}
        for name, value in inputs.items():
            if not value.type.HasField("tensor_type"):
                raise UnsupportedError(
                    f"input {name!r} is not a tensor", "export the model with tensor inputs"
                )
            dtypes[name] = self._port_type("input", name, value.type.tensor_type.elem_type)
            if dtypes[name] == "float64":
                self.assembly.warnings.append(f"input {name!r}: float64 is computed as float32")
        shapes = {name: declared_shape(value) for name, value in inputs.items()}
        implied = head_widths(self.graph)
        for name, _ in self.assembly.options.sizes:
            implied.pop(name, None)
        for shape in filter(None, shapes.values()):
            shape[:] = (implied.get(n, n) if isinstance(n, str) else n for n in shape)
        self.assembly.add_inputs(shapes, dtypes)

    def _scheduled(
        self, nodes: Sequence[Any], given: Collection[str], wanted: Sequence[str]
    ) -> list[tuple[Any, Wiring]]:
        wirings = []
        for node in nodes:
            outputs = _names(node.output)
            name = _names([node.name])[0] or next(filter(None, outputs), "")
            wirings.append(
                Wiring(name, _names([*node.input, *inlined_bodies.captured_names(node)]), outputs)
            )
        given = {*given, *self.assembly.unmade_tensors(wirings, given)}
        return [(nodes[index], wirings[index]) for index in schedule(wirings, given, wanted)]

    def _load(self, names: Sequence[str]) -> None:
        for name in names:
            if name and name not in self.assembly.tensors:
                self.assembly.tensors[name] = self._constant(name, self.initializers[name])

    def _constant(self, name: str, tensor: Any) -> Node:
        if tensor.data_type in NARROW_TYPES:
            self.assembly.narrow_types[name] = tensor.data_type
        return self.file.constant(tensor)

    def _add_nodes(self, order: Sequence[tuple[Any, Wiring]], opset: int, depth: int) -> None:
        for node, wiring in order:
            is_standard = node.domain in _DEFAULT_DOMAINS
            op_type = str(node.op_type) if is_standard else f"{node.domain}.{node.op_type}"
            layer = self.assembly.new_layer(wiring.name, op_type)
            try:
                self._load(wiring.inputs)
                if self._inline(node, wiring, opset, depth, f"{wiring.name}/{layer.number}/"):
                    continue
            except ModelError as error:
                if not self.assembly.forgives:
                    raise error.at(layer=wiring.name) from None
                for name in wiring.inputs:
                    self.assembly.tensors.setdefault(name, None)
            known = has_handler(op_type)
            convert = partial(self._convert, node, opset, depth) if known else refusal_of(op_type)
            inputs = wiring.inputs[: len(node.input)] if known else wiring.inputs
            self.assembly.add_layer(layer, inputs, wiring.outputs, convert)

    def _inline(self, node: Any, wiring: Wiring, opset: int, depth: int, prefix: str) -> bool:
        function = self.functions and self.functions.get((node.domain, node.op_type, node.overload))
        if function:
            body = inlined_bodies.function_body(node, function, prefix)
            opset = _opset(function.opset_import) or opset
        elif node.op_type == "If" and node.domain in _DEFAULT_DOMAINS and any(node.input[:1]):
            condition = self.assembly.tensors[wiring.inputs[0]]
            if condition is None or not condition.is_constant:
                return False
            body = inlined_bodies.branch_body(node, bool(number_in(condition)), prefix)
        else:
            return False
        self._add_body(body, set(wiring.inputs), list(filter(None, wiring.outputs)), opset, depth)
        return True

    def _add_body(
        self, nodes: Sequence[Any], given: set[str], wanted: list[str], opset: int, depth: int
    ) -> None:
        if depth >= limits.NESTING:
            raise ModelError(
                f"functions and branches nest beyond the limit of {limits.NESTING}",
                "check that no function calls itself",
            )
        self._add_nodes(self._scheduled(nodes, given, wanted), opset, depth + 1)

    def _convert(self, node: Any, opset: int, depth: int, step: Step) -> Results:
        def read_body(graph: Any, values: Sequence[Node]) -> list[Node]:
            prefix = f"{step.layer.name}/{next(self._readings)}/"
            inputs, nodes, outputs = inlined_bodies.graph_body(step.layer.name, graph, prefix)
            if len(inputs) != len(values):
                cause = f"its body takes {len(inputs)} inputs, and is given {len(values)}"
                raise ModelError(cause, "export the model again")
            self.assembly.tensors.update(zip(inputs, values, strict=True))
            given = {*inputs, *_names(list(inlined_bodies.captured_names(node)))}
            with self.assembly.in_a_body():
                self._add_body(nodes, given, outputs, opset, depth)
            results = [self.assembly.tensors[name] for name in outputs]
            if None in results:
                raise UnsupportedError("it holds such layers", "")
            return list(filter(None, results))

        narrow_types, made = self.assembly.narrow_types, "".join(_names(node.output[:1]))
        if (
            narrow_types
            and node.op_type in _KEEP_THE_TYPE
            and any(node.input[:1])
            and (code := narrow_types.get(node.input[0]))
        ):
            narrow_types[made] = code
        loaders = registry.Loaders(
            partial(self._constant, made), lambda graph: partial(read_body, graph)
        )
        return registry.convert(step, node, opset, loaders)
