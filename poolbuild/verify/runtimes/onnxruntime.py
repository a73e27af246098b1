"""onnxruntime, for ONNX artifacts and ONNX sources alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from poolbuild.encoding import wire
from poolbuild.encoding.mapping import mapped
from poolbuild.encoding.schemas import onnx_schema
from poolbuild.ir.tensors import Array
from poolbuild.readers.onnx.inlined_bodies import captured_names
from poolbuild.verify import kernels
from poolbuild.verify.runtimes.exact_products import make_products_exact
from poolbuild.verify.runtimes.kept import kept
from poolbuild.verify.runtimes.streams import Stream

onnxruntime = kernels.onnxruntime()

# Field numbers in a model and in its graph.
_GRAPH, _INITIALIZER = 7, 5
_PROVIDERS = ["CPUExecutionProvider"]
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def name() -> str:
    return f"onnxruntime {onnxruntime.__version__}"


def _cut_at(graph: Any, inputs: Sequence[str], wanted: Sequence[str]) -> None:
    """Keep what `wanted` needs, and let the fed shapes replace the declared ones."""
    made = {tensor for node in graph.node for tensor in node.output}
    asked = [value for value in graph.output if value.name in wanted]
    inner = made.intersection(wanted) - {value.name for value in asked}
    if len(asked) < len(graph.output):
        needed = set(wanted)
        for index in reversed(range(len(graph.node))):
            if needed.isdisjoint(graph.node[index].output):
                del graph.node[index]
            else:
                needed.update(graph.node[index].input, captured_names(graph.node[index]))
        del graph.output[:]
        graph.output.extend(asked)
    for tensor in sorted(inner):
        graph.output.add(name=tensor)
    del graph.value_info[:]
    for value in (*graph.output, *(value for value in graph.input if value.name in inputs)):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    session = _session(path, tuple(inputs), tuple(wanted))
    # An input that the cut left unused still has to be fed.
    fed = {port.name: _given_or_zeros(port, inputs) for port in session.get_inputs()}
    names = [value.name for value in session.get_outputs()]
    return dict(zip(names, session.run(names, fed), strict=True)) if wanted else {}


trace = run


def _given_or_zeros(port: Any, inputs: dict[str, Array]) -> Array:
    element = port.type.removeprefix("tensor(").removesuffix(")")
    given = inputs.get(port.name)
    if given is None:
        given = np.zeros([n if isinstance(n, int) else 1 for n in port.shape])
    return np.asarray(given, _NUMPY_NAMES.get(element, element))


class _Stream(Stream[Any]):
    """One value is bound as both a state's input and its output. One graph is every function."""

    def __init__(self, path: Path, states: Mapping[str, str]) -> None:
        super().__init__(path, states)
        self._session = _session(path, (), ())

    def step(
        self, function: str | None, inputs: dict[str, Array], wanted: Sequence[str]
    ) -> dict[str, Array]:
        binding, fed = self._session.io_binding(), {}
        for port in self._session.get_inputs():
            if port.name in inputs or port.name not in self.held:
                values = np.array(_given_or_zeros(port, inputs), order="C")
                fed[port.name] = onnxruntime.OrtValue.ortvalue_from_numpy(values)
        for name, value in (self.held | fed).items():
            binding.bind_ortvalue_input(name, value)
        self.held |= {name: fed[name] for name in self.states if name in fed}
        for name, output in self.states.items():
            binding.bind_ortvalue_output(output, self.held[name])
        others = [x for x in dict.fromkeys(wanted) if x not in self.states.values()]
        for output in others:
            binding.bind_output(output)
        self._session.run_with_iobinding(binding)
        given = dict(zip([*self.states.values(), *others], binding.get_outputs(), strict=True))
        return {output: np.array(given[output].numpy()) for output in wanted}


call = _Stream.call


@kept
def _session(path: Path, fed: tuple[str, ...], wanted: tuple[str, ...]) -> Any:
    with open(path, "rb") as stream:
        model = onnx_schema().ModelProto.FromString(data := mapped(stream))
    is_ours = model.producer_name == "poolbuild"
    is_as_shipped = is_ours and set(wanted) in ({x.name for x in model.graph.output}, set())
    # A source, or an artifact's layers, are judged as they are written.
    options = kernels.quiet_options(is_optimised=is_as_shipped)
    if is_as_shipped:
        return onnxruntime.InferenceSession(path, options, _PROVIDERS)
    _cut_at(model.graph, fed, wanted)
    if not is_ours:
        make_products_exact(model.graph)
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(path.parent)
    )
    return onnxruntime.InferenceSession(_serialised(model, data), options, _PROVIDERS)


def _serialised(model: Any, original: memoryview) -> bytes:
    """Its weights are as in the `original`, and copying those is several times as quick.

    A parser merges a second graph into the first.
    """
    del model.graph.initializer[:]
    graphs = (field for field in wire.fields(original, 0, len(original)) if field.number == _GRAPH)
    fields = (x for graph in graphs for x in wire.fields(original, graph.payload, graph.end))
    weights = [original[x.start : x.end] for x in fields if x.number == _INITIALIZER]
    start = wire.delimited_header(_GRAPH, sum(map(len, weights)))
    return b"".join([model.SerializeToString(), start, *weights])
