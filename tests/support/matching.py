"""Comparing a small net's artifacts with onnxruntime, on several inputs for each artifact."""

from functools import partial

import MNN
import pytest
from ai_edge_litert.interpreter import Interpreter

from poolbuild.errors import ModelError
from poolbuild.ir.running import run_graph
from poolbuild.verify.coreml.evaluator import SavedModel
from poolbuild.verify.runtimes import mnn
from tests.support.compiling import (
    EVERY_TARGET,
    FLEXIBLE_TARGETS,
    Artifact,
    assert_outputs_close,
    read,
)
from tests.support.onnx_nets import onnxruntime_session

everywhere = pytest.mark.parametrize("target", ["reference", *EVERY_TARGET])


def loaded(artifact, shape_mutable=True):
    """Like `artifact.run`, but the runtime loads the file only once, as in an app."""
    path, inputs, outputs = artifact.path, artifact.made.inputs, artifact.made.outputs
    names = list(outputs.values())
    if artifact.target == "onnx":
        call = onnxruntime_session(path)
    elif artifact.target == "tflite":
        signature = Interpreter(str(path)).get_signature_runner()
        call = lambda feeds: signature(**feeds)  # noqa: E731
    elif artifact.target == "mnn":
        module = MNN.nn.load_module_from_file(
            str(path), list(inputs.values()), names, shape_mutable=shape_mutable
        )
        call = partial(mnn.forward, module, shown=names)
    elif artifact.target == "mlpackage":
        call = partial(SavedModel(path).run, wanted=names)
    else:
        return artifact.run

    def run(feeds):
        results = call({own: feeds[name] for name, own in inputs.items()})
        return {name: results[own] for name, own in outputs.items()}

    return run


def assert_matches(
    path, target, *cases, tolerance=1e-4, source=onnxruntime_session, folder=None, **options
):
    """`mlmodel` and `circle` may refuse. Gives the artifact, if there is one."""
    artifact, expected = None, source(path)
    if target != "reference":
        try:
            artifact = Artifact(path, target, folder, **options)
        except ModelError as error:
            if target in FLEXIBLE_TARGETS:
                raise
            assert f"the target {target} can't hold" in str(error)
            return None
    run = artifact and loaded(artifact)
    # The first comes again at the end, to show that a run leaves nothing behind.
    for feeds in (*cases, cases[0]):
        if run:
            actual = run(feeds)
        else:
            shapes = {name: value.shape for name, value in feeds.items()}
            actual = run_graph(read(path, shapes=shapes).graph(), feeds)
        assert_outputs_close(actual, expected(feeds), tolerance)
    return artifact
