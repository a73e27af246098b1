"""TFLite file to graph. Images keep their channels last, so a layer that needs them first is read
between two transposes. The passes cancel those.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NoReturn

from poolbuild import file_roles, limits
from poolbuild.encoding.tflite_metadata_schema import METADATA_NAME
from poolbuild.errors import ModelError, UnsupportedError, did_you_mean, listing
from poolbuild.ir import compose
from poolbuild.ir.graph import Port, between_layers
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import TensorType, check_size, dtype_of
from poolbuild.readers.assembly import Assembly, Results, Step
from poolbuild.readers.input_sizer import Declared
from poolbuild.readers.layer_limit import check_layer_count
from poolbuild.readers.layer_order import Wiring, schedule
from poolbuild.readers.parsed_model import ParsedModel
from poolbuild.readers.remedies import one_of_setting, one_signature
from poolbuild.readers.tflite import registry, variables
from poolbuild.readers.tflite.constants import element_type, stored_array
from poolbuild.readers.tflite.model_file import ModelFile, Operator, Signature, Subgraph, Tensor
from poolbuild.readers.tflite.ops import has_handler
from poolbuild.readers.tflite.scales import Scales, scales_of
from poolbuild.readers.tflite.variables import Variable, Wired, next_name

_LONGEST_PREFIX = 200
# Subgraphs that call others many times over count toward the limit on layers at this rate.
_TENSORS_PER_LAYER = 4
_VARIABLE_TENSORS = {
    "reset": "each call starts from zeros",
    "kept": "they are states, which go on from the call before",
}


def read(assembly: Assembly) -> ParsedModel:
    return _Reader(assembly).read()


def _declared(tensor: Tensor) -> Declared:
    """A file has sizes of 1 in place of its open ones, and marks those in a second shape."""
    marked = tensor.table["shape_signature"]
    sizes = marked if len(marked) == len(tensor.shape) else tensor.shape
    return [None if size < 0 else size for size in sizes]


def _refuse(error: ModelError, step: Step) -> NoReturn:
    raise error


def _passed_on(step: Step) -> Results:
    return registry.present(step.inputs)


class _Reader:
    """Calls the handler of each operator of one file, a signature at a time."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly, self._source_file = assembly, assembly.source.files[file_roles.GRAPH]
        self.file = ModelFile(self._source_file)
        self._resources = variables.Resources(self.file)
        self._scales: dict[tuple[int, int], Scales | None] = {}
        self._constants: dict[tuple[int, int], Node] = {}
        self._dequantized: dict[tuple[int, int, Node], Node] = {}
        # The subgraphs that are being read, outermost first.
        self._callers: list[int] = []
        # A body can be read several times, and its tensors need other names each time.
        self._readings = itertools.count(1)
        self._tensors_read = 0
        self._described: dict[str, Tensor] = {}
        assembly.guess_type, assembly.names_inner_layouts = self._declared_type, True

    def read(self) -> ParsedModel:
        self.file.check_buffers()
        signatures, assembly = self._chosen_signatures(), self._assembly
        every = self.file.signatures
        assembly.sizer.check_names(list({name: 0 for x in every for name in x.inputs}))
        first, *others = map(self._function, signatures)
        if not others and signatures[0].subgraph.index == 0 and self.file.metadata(METADATA_NAME):
            from poolbuild.readers.tflite.offers import offers

            ports = {port.name: port for port in first.inputs}
            inputs = list(map(ports.get, signatures[0].inputs))
            assembly.warnings += offers(self.file, self._source_file, inputs, first.outputs)
        # What couldn't be read adds up from one function to the next.
        last = [first, *others][-1]
        return first._replace(
            warnings=list(dict.fromkeys(assembly.warnings)),
            unsupported=last.unsupported,
            refusal=last.refusal,
            unread=last.unread,
            other_functions=tuple(others),
        )

    def _chosen_signatures(self) -> list[Signature]:
        signatures, options = self.file.signatures, self._assembly.options
        keys = [signature.key for signature in signatures if signature.key]
        if options.signature and options.signature not in keys:
            raise ModelError(
                f"signature names {options.signature!r}, "
                f"and the model has {listing(keys) or 'none'}",
                did_you_mean(options.signature, keys, "name one that it has, or drop the setting"),
            )
        if options.signature:
            return [signatures[keys.index(options.signature)]]
        if len(signatures) > 1 and (options.outputs or options.decoder):
            cause = f"the model has the signatures {listing(keys)}, and its settings are for one"
            raise ModelError(cause, one_signature(self._assembly.source, keys))
        return signatures

    def _function(self, signature: Signature) -> ParsedModel:
        assembly, graph, cut = self._assembly, signature.subgraph, self._assembly.options.outputs
        assembly.tensors, assembly.inputs, assembly.constants = {}, [], {}
        self._callers, names = [graph.index], signature.tensor_names()
        body = variables.wired(graph, self._resources, names)
        states = {name: x for name, x in body.variables.items() if self._is_a_state(name, x)}
        # From the name of each output to that of its tensor.
        own = {name: names[at] for name, at in signature.outputs.items()}
        outputs = {name: own.get(name, name) for name in cut} if cut else own
        fed_back = {next_name(name): name for name, x in states.items() if x.last != name}
        outputs |= {output: states[name].last for output, name in fed_back.items()}
        order = self._scheduled(graph, names, body, list(outputs.values()))
        assembly.can_be_named = {x for _, wiring in order for x in wiring.outputs}.__contains__
        used = set(outputs.values()).union(*(wiring.inputs for _, wiring in order))
        inputs = {name: graph.tensors[at] for name, at in signature.inputs.items()}
        inputs = {name: tensor for name, tensor in inputs.items() if name in used or not cut}
        self._add_inputs(inputs, states)
        self._start_variables(body.variables, states)
        self._add_operators(graph, names, order, list(outputs.values()))
        for output, name in fed_back.items():
            outputs[output] = self._fed_back(name, outputs[output])
        numbers = {name: at for at, name in enumerate(names)}
        types = {key: graph.tensors[numbers[key]] for key in outputs.values() if key in numbers}
        known = {key: element_type(x) for key, x in types.items() if assembly.tensors[key]}
        model = assembly.finish(list(outputs.values()), known)

        def described(port: Port, name: str) -> Port:
            scales = self.scales(graph, numbers[port.name]) if port.name in numbers else None
            return port._replace(name=name, levels=scales and scales.pair, feeds=fed_back.get(name))

        given = (name for name, key in outputs.items() if assembly.tensors[key])
        return model._replace(
            inputs=[described(port, port.name) for port in model.inputs],
            outputs=list(map(described, model.outputs, given)),
            function=signature.key,
        )

    def _add_inputs(self, inputs: Mapping[str, Tensor], states: Mapping[str, Variable]) -> None:
        assembly, declared, dtypes = self._assembly, {}, {}
        for name, tensor in inputs.items():
            try:
                dtypes[name], declared[name] = element_type(tensor), _declared(tensor)
            except UnsupportedError as error:
                # So that it is listed with the ops that would have read it.
                layer = assembly.new_layer(name, "input")
                assembly.add_layer(layer, [], [name], partial(_refuse, error))
        for name, (like, _, writer) in states.items():
            # A recurrent op's state is read as floats, however it is stored.
            dtypes[name], declared[name] = "float32" if writer else element_type(like), like.shape
            if not writer or like.type != "float32":
                assembly.runtime_objection = f"LiteRT can't be given the state {name!r}"
        assembly.add_inputs(declared, dtypes)

    def _is_a_state(self, name: str, variable: Variable) -> bool:
        if not variable.writer:
            return name in self._resources.changing
        setting, assembly = self._assembly.options.variable_tensors, self._assembly
        if not setting and variable.writer in variables.STEPPING:
            raise ModelError(
                f"{variable.writer} takes one step a call, and keeps its state in {name!r}",
                one_of_setting(assembly.source, "variable-tensors", _VARIABLE_TENSORS),
            )
        if not setting:
            assembly.warnings.append(
                "its recurrent layers start from zeros at each call, where LiteRT keeps their "
                'states until they are reset: set variable-tensors to "reset" or to "kept"'
            )
        return setting == "kept"

    def _start_variables(self, every: Mapping[str, Variable], states: Collection[str]) -> None:
        tensors = self._assembly.tensors
        for name, variable in every.items():
            start = None if variable.writer else self._initial_value(name)
            if name not in states:
                if not (start or variable.writer):
                    raise mismatch(f"nothing gives the variable {name!r} a value")
                tensors[name] = start or compose.floats(0)
            elif start and start.value.any() and (state := tensors[name]):
                # A state starts as zeros, so it holds how far the variable is from its first value.
                tensors[name] = between_layers(state + start)

    def _fed_back(self, state: str, last: str) -> str:
        """The name of the tensor that a state takes next."""
        start, value = self._initial_value(state), self._assembly.tensors[last]
        if not (start and value and start.value.any()):
            return last
        self._assembly.tensors[f"{last}@"] = between_layers(value - start)
        return f"{last}@"

    def _initial_value(self, variable: str) -> Node | None:
        if variable not in self._resources.initial:
            return None
        graph, index = self._resources.initial[variable]
        if maker := graph.makers.get(index):
            if maker.type not in ("DEQUANTIZE", "QUANTIZE") or maker.inputs[0] in graph.makers:
                cause = f"the first value of the variable {variable!r} is computed"
                raise UnsupportedError(cause, "convert the model with a constant for it")
            value = self.values(graph, maker.inputs[0], self._constant(graph, maker.inputs[0]))
            return scales.levels_of(value) if (scales := self.scales(graph, index)) else value
        return self._constant(graph, index)

    def _scheduled(
        self, graph: Subgraph, names: Sequence[str], body: Wired, wanted: Sequence[str]
    ) -> list[tuple[Operator, Wiring]]:
        self._described.update(zip(names, graph.tensors, strict=True))
        given = {name for at, name in enumerate(names) if at not in graph.makers}
        order = schedule(body.wirings, given.union(body.variables), wanted)
        return [(body.operators[index], body.wirings[index]) for index in order]

    def _declared_type(self, name: str) -> TensorType | None:
        """So that the layers behind one that we lack can be read too."""
        tensor = self._described.get(name)
        if not tensor or self._assembly.options.input_shapes or min(tensor.shape, default=0) < 1:
            return None
        try:
            check_size(tensor.shape)
            return TensorType(tensor.shape, dtype_of(element_type(tensor)))
        except ModelError:
            return None

    def _add_operators(
        self,
        graph: Subgraph,
        names: Sequence[str],
        order: Sequence[tuple[Operator, Wiring]],
        wanted: Sequence[str],
    ) -> None:
        assembly, numbers = self._assembly, {name: at for at, name in enumerate(names)}

        def load(read: Sequence[str]) -> None:
            for name in read:
                if name and name not in assembly.tensors:
                    assembly.tensors[name] = self._constant(graph, numbers[name])

        for operator, (name, inputs, outputs) in order:
            layer = assembly.new_layer(name, operator.type)
            is_access = operator.type in variables.ACCESSES
            convert: Callable[[Step], Results]
            convert = _passed_on if is_access else partial(registry.convert, self, graph, operator)
            is_known = is_access or has_handler(operator)
            try:
                load(inputs)
            except ModelError as error:
                inputs, convert = [], partial(_refuse, error)
            assembly.add_layer(layer, inputs, outputs, convert if is_known else None)
        load(wanted)

    def _constant(self, graph: Subgraph, index: int) -> Node:
        if (graph.index, index) not in self._constants:
            tensor = graph.tensors[index]
            self._constants[graph.index, index] = constant(stored_array(self.file, tensor))
        return self._constants[graph.index, index]

    def scales(self, subgraph: Subgraph, index: int) -> Scales | None:
        if (key := (subgraph.index, index)) not in self._scales:
            self._scales[key] = scales_of(self.file, subgraph, subgraph.tensors[index])
        return self._scales[key]

    def values(self, subgraph: Subgraph, index: int, x: Node) -> Node:
        """What a tensor stands for. Layers that share weights get one node for them."""
        if x.kind != "int" or not (scales := self.scales(subgraph, index)):
            return x
        if not x.is_constant:
            return scales.values_of(x)
        if (key := (subgraph.index, index, x)) not in self._dequantized:
            self._dequantized[key] = scales.values_of(x)
        return self._dequantized[key]

    def called(self, step: Step, index: int, inputs: Sequence[Node]) -> list[Node]:
        """Converts a subgraph's layers for these inputs, and gives its outputs."""
        if index in self._callers or len(self._callers) >= limits.NESTING // 2:
            cause = f"its subgraphs call themselves, or nest beyond {limits.NESTING // 2} deep"
            raise ModelError(cause, registry.CONVERT_AGAIN)
        assembly, graph = self._assembly, self.file.subgraph(index)
        if len(inputs) != len(graph.inputs):
            raise mismatch(f"its body takes {len(graph.inputs)} inputs, and is given {len(inputs)}")
        prefix = f"{step.layer.name[:_LONGEST_PREFIX]}/{next(self._readings)}/"
        self._tensors_read += len(graph.tensors) + len(graph.operators)
        check_layer_count(self._tensors_read // _TENSORS_PER_LAYER)
        names = [prefix + tensor.name for tensor in graph.tensors]
        body = variables.wired(graph, self._resources, names)
        wanted = [names[at] for at in graph.outputs]
        if any(x.writer or name in self._resources.changing for name, x in body.variables.items()):
            raise UnsupportedError(
                "its body has a variable that changes",
                "convert the model with that value as an input and an output",
            )
        assembly.tensors.update(zip((names[at] for at in graph.inputs), inputs, strict=True))
        self._start_variables(body.variables, ())
        self._callers.append(index)
        try:
            with assembly.in_a_body():
                order = self._scheduled(graph, names, body, wanted)
                self._add_operators(graph, names, order, wanted)
        finally:
            self._callers.pop()
        results = [assembly.tensors[name] for name in wanted]
        if None in results:
            raise UnsupportedError("it holds such layers", "")
        return list(filter(None, results))
