"""onnxruntime, for ONNX artifacts and ONNX sources alike."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from poolbuild.encoding.schemas import onnx_schema
from poolbuild.ir.tensors import Array
from poolbuild.readers.onnx.inlined_bodies import captured_names
from poolbuild.verify.runtimes.exact_products import make_products_exact

# It reports its use unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def name() -> str:
    return f"onnxruntime {onnxruntime.__version__}"


def _is_ours(model: Any) -> bool:
    return bool(model.producer_name == "poolbuild")


def _cut_at(model: Any, inputs: dict[str, Array], wanted: Sequence[str]) -> None:
    """Keep what `wanted` needs, and let the fed shapes replace the declared ones."""
    graph = model.graph
    made = {tensor for node in graph.node for tensor in node.output}
    kept = [value for value in graph.output if value.name in wanted]
    inner = made.intersection(wanted) - {value.name for value in kept}
    if len(kept) < len(graph.output):
        needed = set(wanted)
        for index in reversed(range(len(graph.node))):
            if needed.isdisjoint(graph.node[index].output):
                del graph.node[index]
            else:
                needed.update(graph.node[index].input, captured_names(graph.node[index]))
        del graph.output[:]
        graph.output.extend(kept)
    for tensor in sorted(inner):
        graph.output.add(name=tensor)
    if _is_ours(model) and not inner:
        return
    del graph.value_info[:]
    for value in (*graph.output, *(value for value in graph.input if value.name in inputs)):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    model = onnx_schema().ModelProto.FromString(path.read_bytes())
    is_as_shipped = _is_ours(model) and {x.name for x in model.graph.output}.issuperset(wanted)
    _cut_at(model, inputs, wanted)
    if not _is_ours(model):
        make_products_exact(model.graph)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not is_as_shipped:
        # A source, or an artifact's layers, are judged as they are written.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(path.parent)
    )
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    fed = {}
    for value in session.get_inputs():
        element = value.type.removeprefix("tensor(").removesuffix(")")
        # An input that the cut left unused still has to be fed.
        given = inputs.get(
            value.name, np.zeros([n if isinstance(n, int) else 1 for n in value.shape])
        )
        fed[value.name] = np.asarray(given, _NUMPY_NAMES.get(element, element))
    names = [value.name for value in session.get_outputs()]
    return dict(zip(names, session.run(names, fed), strict=True))
