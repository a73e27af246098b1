"""The table of cases. Each is a name, and a function that saves its source and gives a `Trial`."""

import functools
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from poolbuild.ir.running import run_graph
from tests.conformance import (  # noqa: F401 (they fill EDGES)
    edge_floats,
    edge_halves,
    edge_integers,
    edge_shapes,
    edge_sizes,
)
from tests.conformance.edges import EDGES
from tests.conformance.gpu_forms import FAULTS, INT8_FAULTS
from tests.conformance.judging import Trial
from tests.conformance.opencv_forms import MISREAD
from tests.support import model_cases, onnxruntime_ops, op_catalogue
from tests.support.compiling import read, runtime
from tests.support.official_cases import official_cases
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.pool_cases import CASE_FILES, case_arrays, load_cases, write_case

_EXAMPLES = Path(__file__).parents[2] / "models"
LEFT_OUT = (
    # It counts the overhang in the divisor, which PyTorch, Caffe and onnxruntime all don't.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # Its input is -1 once it is a float32, as a warning says that it will be.
    "test_log1p_near_negative_one_float64",
)


def _op(name, folder):
    path, feeds = op_catalogue.write(name, folder)
    return Trial(path, [(feeds, run_onnxruntime(path, feeds))])


def _onnxruntimes(name, folder):
    path, feeds = onnxruntime_ops.saved(name, folder)
    trial = Trial(path, [(feeds, run_onnxruntime(path, feeds))])
    # Runtimes round the inputs of quantised layers, each in its own way.
    is_rounded = name.startswith(("n_bits", "quantized_attention", "quantized_experts"))
    return trial._replace(tolerance=2e-2) if is_rounded else trial


def _form(build, folder, opset=19):
    build(net := Net(opset))
    path = net.save(folder)
    return Trial(path, [(net.feeds, run_onnxruntime(path, net.feeds))])


def _on_an_input(shape, layers):
    return lambda net: layers(net, net.input(shape))


def _slug(name):
    return name.replace(",", "").replace(" ", "_")


def _model(name, folder):
    case = model_cases.model_case(name)
    runs = [model_cases.recorded(path) for path in sorted(case.path.parent.glob("io*.npz"))]
    return Trial(case.path, runs, {"shapes": case.shapes, "sizes": case.sizes})


def _example(path, folder):
    graph, random = read(path).graph(), np.random.default_rng(0)
    feeds = {
        port.name: random.uniform(0, 2, port.node.shape).astype(port.dtype) for port in graph.inputs
    }
    if path.suffix == ".onnx":
        return Trial(path, [(feeds, run_onnxruntime(path, feeds))])
    if path.suffix == ".json":
        # MMdnn has no runtime. tests/readers holds its reader to recorded outputs.
        return Trial(path, [(feeds, run_graph(graph, feeds))])
    files = path, path.with_suffix(".caffemodel")
    names = [port.name for port in graph.outputs]
    return Trial(
        path, [(feeds, runtime("poolbuild.verify.runtimes.opencv").run(files, feeds, names))]
    )


def _pool(case, folder):
    given, expected = case_arrays(case)
    return Trial(write_case(case, folder), [({"x": given}, {"y": expected})], tolerance=1e-5)


def _official(case, folder):
    onnx.save(case.model, path := folder / f"{case.name}.onnx")
    types = {x.dtype.name for x in case.outputs.values() if hasattr(x, "dtype")}
    tolerance = 1e-2 if "bfloat16" in types else 1e-3 if "float16" in types else 2e-4
    run = [
        {name: _as_a_port(x) for name, x in side.items()} for side in (case.inputs, case.outputs)
    ]
    return Trial(path, [run], tolerance=tolerance)


def _as_a_port(value):
    """The types that numpy lacks are wider at an artifact's ports."""
    if not hasattr(value, "dtype") or value.dtype.type.__module__ != "ml_dtypes":
        return value
    name = value.dtype.name
    return value.astype("float32" if "float" in name else name.rstrip("24") + "8")


_SOURCES = sorted(x for x in _EXAMPLES.glob("*/*") if x.suffix in (".onnx", ".prototxt", ".json"))
CASES = {
    **{f"ops/{name}": partial(_op, name) for name in op_catalogue.CATALOGUE},
    **{f"edges/{name}": write for name, write in EDGES.items()},
    **{
        f"gpu/{_slug(name)}": partial(_form, _on_an_input(*x))
        for name, x in (FAULTS | INT8_FAULTS).items()
    },
    **{f"opencv/{_slug(name)}": partial(_form, x, opset=20) for name, x in MISREAD.items()},
    **{f"models/{x.name}": partial(_model, x.name) for x in sorted(model_cases.FOLDER.iterdir())},
    **{f"examples/{x.parent.name}/{x.stem}": partial(_example, x) for x in _SOURCES},
}
# These have a hundred cases or more each, and some take time even to list.
SERIES = (*CASE_FILES, "onnxruntime", "official")


@functools.cache
def series(name):
    if name == "onnxruntime":
        return {f"{name}/{form}": partial(_onnxruntimes, form) for form in onnxruntime_ops.FORMS}
    if name != "official":
        return {f"{name}/{case['id']}": partial(_pool, case) for case in load_cases(name)}
    cases = (case for case in official_cases() if case.name not in LEFT_OUT)
    return {f"official/{case.name}": partial(_official, case) for case in cases}


def case(name):
    if name.startswith("tflite/"):
        from tests.tflite.forms import trial_of

        return partial(trial_of, name.partition("/")[2])
    return CASES.get(name) or series(name.partition("/")[0])[name]
