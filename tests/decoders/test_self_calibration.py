"""A decoder in int4 calibrates on text that it writes itself."""

import numpy as np
import pytest

from poolbuild.compiler.shared_work import SharedWork
from poolbuild.ir.gradients import gradients
from poolbuild.ir.running import in_double, run_steps
from poolbuild.ir.specialising import specialised
from poolbuild.jobs import ArtifactOptions, Decoder
from poolbuild.passes.decoder.functions import DecoderParts, Rewriter
from poolbuild.passes.decoder.own_text import SideBySide, own_texts
from poolbuild.passes.decoder.sensitivity import layers_that_repay
from tests.support.calibration import built_on_two_processors, calibrations
from tests.support.compiling import Artifact, assert_close, read_options_of, source_of
from tests.support.decoders import saved
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import ints
from tests.support.transformers import EACH, HEADS

WIDE = (96, 96)
SETTINGS = 'precision = "int4"\ndecoder = { context = 16, prefill = [4] }\n'


def prepared(path, **settings):
    work, read = SharedWork(), (source_of(path), read_options_of(**settings))
    return work.prepared(*read, ArtifactOptions()).graph, work.model(*read).decoder


@pytest.mark.parametrize("form", [{"window": 3}, {"style": "eager", "positions": "relative"}])
def test_texts_that_grow_side_by_side_each_get_the_scores_of_the_source(form, tmp_path):
    path = saved(tmp_path, counts=True, **form)
    graph, inputs = prepared(path, decoder=Decoder(16, (4,)))
    whole, _ = Rewriter(DecoderParts(graph, inputs)).graph()
    step, scores = specialised(whole, {inputs.new: 7}), []
    side_by_side = SideBySide(step, {}, 6)

    def evaluate(node, given):
        value = side_by_side(node, given)
        scores.extend(value if node is step.outputs[0].node else ())
        return value

    texts = own_texts(step, evaluate, 6, 0, lambda: None)
    assert len({tuple(text) for text in texts}) == 7
    caches = {f"past_{at}": np.zeros((1, HEADS // 2, 0, EACH), "f") for at in range(4)}
    for text, own in zip(texts, np.stack(scores, 1), strict=True):
        assert_close(own, run_onnxruntime(path, {"input_ids": text[None], **caches})["logits"][0])


def test_gradients_foretell_what_onnxruntime_gives(tmp_path):
    net = Net()
    x = net.MatMul(net.input((1, 5, 8)), np.eye(8, dtype="f"), name="first")
    normed = net.LayerNormalization(x, net.noise(8), net.noise(8))
    q, k, v = (net.MatMul(normed, net.weights(8, 8)) for _ in range(3))
    low, high = (net.Slice(q, ints(at), ints(at + 4), ints(2)) for at in (0, 4))
    q = net.Concat(net.Neg(high), low, axis=2)
    mixed = net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))), v)
    square = net.MatMul(net.Transpose(k, perm=[0, 2, 1]), v)
    gated = net.Mul(net.Tanh(mixed), net.Softmax(net.MatMul(x, net.Sin(square))))
    net.Div(gated, net.Add(net.ReduceMean(net.Exp(x), ints(2)), 1.0), outputs=["y"])
    graph, _ = prepared(path := net.save(tmp_path, "y"))
    values = {graph.inputs[0].node: net.feeds["x"]}
    values |= run_steps(graph, [x for x in graph.nodes if x.inputs], values, in_double)
    direction, nudge = net.noise(1, 5, 8), net.noise(1, 5, 8) / 300
    *_, (first, gradient) = gradients(graph, values, graph.outputs[0].node, direction)
    after, before = (run_onnxruntime(path, {"x": net.feeds["x"] + x})["y"] for x in (nudge, -nudge))
    assert first.layer.name == "first"
    assert (gradient * nudge).sum() == pytest.approx(((after - before) * direction).sum() / 2, 0.01)


def test_only_layers_that_stand_out_are_raised_and_no_more_than_a_tenth():
    sizes = dict.fromkeys("abcdefghijklmnopqrst", 100)
    costs = dict.fromkeys(sizes, 1.0)
    assert layers_that_repay(costs, sizes) == []
    assert layers_that_repay(costs | {"c": 1e6, "e": 3, "h": 5}, sizes) == ["c", "h"]


def test_it_is_nearer_to_the_source_than_without(tmp_path):
    source = saved(tmp_path, inner=WIDE)
    plain, calibrated = (
        Artifact(source, "tflite", precision="int4", decoder=Decoder(16, (4,), None, x)).verdict()
        for x in (False, True)
    )
    assert calibrated.passed and 1 - calibrated.cosine < 0.7 * (1 - plain.cosine)


def test_it_shows_progress_and_runs_once_for_all_targets(project):
    saved(project.root / "models", inner=WIDE)
    project.configure(SETTINGS + 'targets = ["tflite", "mnn"]')
    seen = calibrations(project)
    assert seen == [("net", done, len(seen) - 1) for done in range(len(seen))] != []
    project.configure(SETTINGS + 'targets = ["onnx", "mlpackage"]')
    assert calibrations(project) == []
    assert project.outputs() == project.clean_build()
    project.configure(SETTINGS.replace("[4]", "[4], calibrate = false"))
    assert calibrations(project) == []


@pytest.mark.sweep
def test_the_bytes_depend_neither_on_the_processor_nor_on_threads(project, tmp_path):
    saved(project.root / "models", inner=(256, 256))
    project.configure(SETTINGS + 'targets = ["tflite", "mnn", "mlpackage"]\nint4-form = "tables"')
    outputs = built_on_two_processors(project, ["net"], tmp_path)
    assert outputs[0] == outputs[1] and len(outputs[0]) > 3
