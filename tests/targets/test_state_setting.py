"""The setting `state`, against onnxruntime running the source on its own outputs.

Core ML's results come from poolbuild's evaluator.
"""

import numpy as np
import pytest

from poolbuild import inspect_model
from poolbuild.errors import ModelError, UsageError
from poolbuild.jobs import ImageInput
from poolbuild.project.settings import parse_table
from poolbuild.report.inspection import inspection_lines
from poolbuild.targets import TARGETS
from tests.support import decoders
from tests.support.compiling import (
    EVERY_TARGET,
    FLEXIBLE_TARGETS,
    Artifact,
    assert_close,
    needs_runtime,
    runtime,
)
from tests.support.onnx_nets import Net, onnxruntime_session
from tests.support.verdicts import samples, verdicts_of

STATE = (("*_in", "*_out"),)
SHAPE = (1, 16)


def saved(folder, step, shape=SHAPE, declared=None, name="net", **starts):
    """`step` gets the net, x and each state, and gives y and each new state."""
    net, starts = Net(), starts or {"h": np.zeros(shape, "f")}
    x = net.input(shape, declared=declared)
    old = [net.input(v.shape, f"{key}_in", v, declared) for key, v in starts.items()]
    names = ["y", *(f"{key}_out" for key in starts)]
    for given, port in zip(step(net, x, *old), names, strict=True):
        net.Identity(given, outputs=[port])
    for key, start in starts.items():
        net.declare(f"{key}_out", start.dtype)
    return net.save(folder, *names, name=name), {name: net.feeds[name] for name in old}


def cell(net, x, h):
    new = net.Tanh(
        net.Add(net.MatMul(h, net.weights(16, 16) * 0.7), net.MatMul(x, net.weights(16, 16)))
    )
    return net.Sub(new, h), new


def delay(net, x, h):
    return net.Sub(net.Tanh(x), net.Relu(h)), net.Sigmoid(x)


def swap(net, x, a, b, c):
    return net.Sub(a, c), b, c, net.Sub(x, net.Mul(a, 0.5))


def counter(net, x, n, flag):
    scaled = net.Mul(x, net.Cast(n, to=1))
    return net.Where(flag, scaled, x), net.Min(net.Add(n, np.int32(1)), np.int32(5)), net.Not(flag)


def picture(net, x, h):
    new = net.Tanh(net.conv(net.Concat(x, h, axis=1), 32, 16, 3, 3, pads=[1] * 4))
    return net.Sub(new, h), new


def total(net, x, h):
    return net.Neg(new := net.Add(h, net.Abs(x))), new


ZEROS = np.zeros(SHAPE, "f")
STEPS = {
    "a recurrent cell": (cell, {}),
    "a delay": (delay, {}),
    "states that change places": (swap, dict.fromkeys("abc", ZEROS)),
    "a scalar counter and a flag": (counter, {"n": np.int32(0), "flag": np.zeros(1, bool)}),
}


def assert_streams_alike(path, states, artifact, tolerance=1e-4, shape=SHAPE, calls=8, **more):
    made, source = artifact.made, onnxruntime_session(path)
    pairs = {made.inputs[x]: made.outputs[x.replace("_in", "_out")] for x in states}
    process, (y, feeds) = runtime(TARGETS[artifact.target].runtime), (made.outputs["y"], states)
    for turn, x in enumerate(Net(seed=1).noise(calls, *shape)):
        expected = source({name: np.asarray(v) for name, v in feeds.items()} | {"x": x})
        feeds = {name: expected[name.replace("_in", "_out")] for name in states}
        fed = {"x": x} | ({} if turn else more)
        given = process.call(artifact.path, None, fed, [y], pairs, not turn)
        assert_close(given[y], expected["y"], tolerance, f"call {turn}")


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("form", STEPS)
def test_a_state_follows_its_source_in_one_buffer(form, target, tmp_path):
    step, starts = STEPS[form]
    path, states = saved(tmp_path, step, **starts)
    if (target, step) == ("mlmodel", counter):
        with pytest.raises(ModelError, match="mlmodel"):
            Artifact(path, target, state=STATE)
    else:
        assert_streams_alike(path, states, Artifact(path, target, state=STATE))


@pytest.mark.parametrize(
    "target", ["mlpackage", pytest.param("aimodel", marks=needs_runtime("aimodel"))]
)
@pytest.mark.parametrize("step", [cell, delay, swap])
def test_apples_formats_keep_it_in_half_precision(step, target, tmp_path):
    path, states = saved(tmp_path, step, **(dict.fromkeys("abc", ZEROS) if step is swap else {}))
    artifact = Artifact(path, target, precision="fp16", state=STATE)
    contents = artifact.made.contents
    assert [x["name"] for side in contents["ports"].values() for x in side] == ["x", "y"]
    assert {(x["output"], x["dtype"]) for x in contents["states"].values()} == {(None, "float16")}
    assert not artifact.made.warnings
    assert_streams_alike(path, states, artifact, 1e-2)
    verdict = artifact.verdict()
    assert verdict.passed and "over 100 calls in a row" in verdict.detail, verdict


@pytest.mark.parametrize(
    ("step", "starts", "options", "reason"),
    [
        (total, {}, {}, "it adds to a state"),
        (counter, STEPS["a scalar counter and a flag"][1], {}, "it holds no floats"),
        (cell, {}, {"deployment_target": "iOS17"}, 'from deployment-target = "iOS18"'),
        (cell, {}, {"keep_fp32": ("tanh*",)}, "keep-fp32 names it"),
    ],
)
def test_what_core_ml_cannot_hold_stays_a_port(step, starts, options, reason, tmp_path):
    path, states = saved(tmp_path, step, **starts)
    artifact = Artifact(path, "mlpackage", precision="fp16", state=STATE, **options)
    for state in artifact.made.contents["states"].values():
        assert state["output"].endswith("_out") and reason in state["reason"]
    assert any(reason in warning for warning in artifact.made.warnings)
    assert artifact.made.contents["requires"] < "iOS18"
    assert_streams_alike(path, states, artifact, 1e-2)


def test_a_running_sum_does_not_stall_in_half_precision(tmp_path):
    path, states = saved(tmp_path, total)
    artifact = Artifact(path, "mlpackage", precision="fp16", state=STATE)
    assert_streams_alike(path, states, artifact, 1e-3, calls=500)


@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
@pytest.mark.parametrize("batch", ["1..4", [1, 3]], ids=["a range", "a list"])
def test_a_state_of_flexible_size(batch, target, tmp_path):
    path, _ = saved(tmp_path, cell, declared=("batch", 16))
    artifact = Artifact(path, target, state=STATE, sizes={"batch": batch})
    states = {"h_in": np.zeros((3, 16), "f")}
    assert_streams_alike(path, states, artifact, shape=(3, 16), **states)
    assert artifact.made.contents["states"]["h_in"]["output"] == "h_out"
    assert (verdict := artifact.verdict()).passed, verdict


@pytest.mark.parametrize("target", ["tflite", "mnn", "mlpackage"])
def test_it_goes_with_new_names_and_layouts(target, tmp_path):
    path, _ = saved(tmp_path, picture, (1, 16, 5, 4))
    options = {"layout": "nhwc", "rename": (("h_in", "memory"), ("h_out", "next"))}
    artifact = Artifact(path, target, precision="fp16", state=STATE, **options)
    assert artifact.made.contents["states"]["memory"]["shape"] == [1, 16, 5, 4]
    assert not any("can't use the name" in warning for warning in artifact.made.warnings)
    assert (verdict := artifact.verdict()).passed, verdict


@pytest.mark.parametrize("target", ["tflite", "onnx", "mlpackage"])
def test_samples_without_states_are_calls_in_a_row(target, tmp_path):
    path, states = saved(tmp_path, cell)
    files = samples(tmp_path, *Net(seed=1).noise(8, *SHAPE))
    artifact = Artifact(path, target, files=files, precision="int8-full", state=STATE)
    assert_streams_alike(path, states, artifact, 0.1)
    assert (verdict := artifact.verdict()).passed, verdict


def test_verify_finds_an_error_that_only_builds_up(tmp_path):
    def leaky(decay):
        return lambda net, x, h: total(net, x, net.Mul(h, decay))

    right, wrong = (
        Artifact(saved(tmp_path, leaky(x), name=str(x))[0], "onnx", state=STATE)
        for x in (0.999, 0.99894)
    )
    assert right.verdict().passed
    (verdict,) = verdicts_of([right], [wrong.path])
    assert not verdict.passed and "one call is right, but" in verdict.detail


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": (("h_inn", "h_out"),)}, "names the input 'h_inn'.*\n.*did you mean 'h_in'"),
        ({"state": (("h_out", "h_in"),)}, "with the input first"),
        ({"state": (("*_in", "*_new"),)}, "feeds 'h_in' from 'h_new', and the outputs are"),
        ({"state": (*STATE, ("h_in", "y"))}, "pairs the input 'h_in' with 'h_out', 'y'"),
        ({"state": (*STATE, ("x", "h_out"))}, "pairs the output 'h_out' with 'x', 'h_in'"),
        ({"state": (("x", "y"),)}, r"they are float32 \[1, 6, 2, 2\] and float32 \[1, 3, 2, 2\]"),
        ({"state": STATE, "image_inputs": (("h_in", ImageInput()),)}, "can't take pixels"),
    ],
)
def test_a_wrong_pair_is_refused(options, message, tmp_path):
    path, _ = saved(tmp_path, lambda net, x, h: (net.Concat(x, h, axis=1), x), (1, 3, 2, 2))
    with pytest.raises(ModelError, match=f"(?s)net.onnx: .*{message}"):
        Artifact(path, "onnx", **options)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("h", "a table such as"),
        ({"r*i": "ro"}, r"as many \* as"),
        ({"past": {"0": "present.0"}}, "in quotes"),
        ({"h": 1}, "state: "),
    ],
)
def test_a_malformed_setting_is_refused(value, message):
    with pytest.raises(UsageError, match=message):
        parse_table({"state": value}, "model")


def test_inspect_shows_states_and_functions(tmp_path):
    path, _ = saved(tmp_path, cell)
    shown = "\n".join(inspection_lines(inspect_model(path, settings={"state": dict(STATE)})))
    assert "states   h_in 1x16 float16 kept by the runtime" in shown
    path, setting = decoders.saved(tmp_path), {"context": 16, "prefill": [4]}
    shown = "\n".join(inspection_lines(inspect_model(path, settings={"decoder": setting})))
    assert "function prefill_4: tokens 1x4 int32, input_pos 4 int32 -> written" in shown
