"""Signatures become functions, and variables become states. LiteRT says what is right."""

import numpy as np
import pytest

from poolbuild.errors import ModelError
from poolbuild.targets import TARGETS
from tests.support.compiling import Artifact, assert_close, needs_runtime, read, runtime
from tests.support.tflite_nets import interpreter_of
from tests.tflite import whole_nets

_AIMODEL = pytest.param("aimodel", marks=[needs_runtime("aimodel"), pytest.mark.sweep])
with_functions = pytest.mark.parametrize("target", ["tflite", "mlpackage", _AIMODEL])


def calls(artifact, steps):
    """Each step is a function, its input and the output that is wanted."""
    made, process = artifact.made, runtime(TARGETS[artifact.target].runtime)
    states = {name: x["output"] or name for name, x in made.contents["states"].items()}
    for number, (function, x, output) in enumerate(steps):
        own = made.outputs[output]
        fed = {made.inputs["x"]: x}
        yield process.call(artifact.path, function, fed, [own], states, not number)[own]


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


@with_functions
def test_each_signature_is_a_function(target, tmp_path):
    path = whole_nets.two_signatures().save(tmp_path / "two.tflite")
    artifact, source = Artifact(path, target), interpreter_of(path)
    second = "de-code" if target == "tflite" else "de_code"
    assert list(artifact.made.contents["functions"]) == ["encode", second]
    steps = [("encode", noise(1, 64), "tanh"), (second, noise(3, 64), "sin")]
    for key, step, actual in zip(("encode", "de-code"), steps, calls(artifact, steps), strict=True):
        assert_close(actual, source.get_signature_runner(key)(x=step[1])[step[2]])
    assert sum(file.size for file in artifact.made.files) < 1.5 * 4 * 64 * 64


def test_verify_finds_a_fault_in_the_second_signature(tmp_path):
    net = whole_nets.two_signatures()
    artifact = Artifact(net.save(tmp_path / "two.tflite"), "tflite")
    assert (verdict := artifact.verdict()).passed
    assert verdict.source_runtime.startswith("LiteRT")
    codes = net.model.operatorCodes
    codes[-1] = codes[1]
    wrong = Artifact(net.save(tmp_path / "wrong.tflite"), "tflite")
    wrong.path.replace(artifact.path)
    assert not (verdict := artifact.verdict()).passed
    assert "in the signature 'de-code'" in verdict.detail


def test_a_target_with_one_function_needs_a_choice(tmp_path):
    path = whole_nets.two_signatures().save(tmp_path / "two.tflite")
    with pytest.raises(ModelError, match=r"(?s)only one function.*setting signature"):
        Artifact(path, "onnx")
    with pytest.raises(ModelError, match=r"(?s)names 'encoder'.*did you mean 'encode'"):
        read(path, signature="encoder")
    expected = interpreter_of(path).get_signature_runner("de-code")(x=(x := noise(3, 64)))
    assert_close(Artifact(path, "onnx", signature="de-code").run({"x": x})["sin"], expected["sin"])


def test_a_lone_signature_keeps_its_name_only_in_tflite(tmp_path):
    path = whole_nets.two_signatures().save(tmp_path / "two.tflite")
    lite, apple = (Artifact(path, x, signature="encode") for x in ("tflite", "mlpackage"))
    assert list(interpreter_of(lite.path).get_signature_list()) == ["encode"]
    assert apple.made.contents["requires"] == "iOS15"


@with_functions
def test_signatures_share_a_resource_variable(target, tmp_path):
    path = whole_nets.accumulator(has_a_reader=True).save(tmp_path / "sum.tflite")
    source, kinds = interpreter_of(path), [(None, "y"), (None, "y"), ("look", "z")] * 2
    runners = {key: source.get_signature_runner(key or "serving_default") for key, _ in kinds}
    steps = [(key, x, output) for (key, output), x in zip(kinds, noise(6, 2, 3), strict=True)]
    artifact = Artifact(path, target)
    for (key, x, output), actual in zip(steps, calls(artifact, steps), strict=True):
        assert_close(actual, runners[key](x=x)[output], 1e-3)
    assert artifact.verdict().passed


@pytest.mark.parametrize("op", ["LSTM", "RNN", "SVDF"])
def test_variable_tensors_are_kept_or_reset(op, tmp_path):
    path = whole_nets.stepping(op).save(tmp_path / "step.tflite")
    with pytest.raises(ModelError, match=r"(?s)one step a call.*variable-tensors=kept"):
        read(path)
    source, inputs, expected = interpreter_of(path), noise(7, 2, 3), []
    source.allocate_tensors()
    for x in inputs:
        source.set_tensor(0, x)
        source.invoke()
        expected.append(source.get_tensor(source.get_output_details()[0]["index"]))
    kept, reset = (Artifact(path, "tflite", variable_tensors=x) for x in ("kept", "reset"))
    assert_close(list(calls(kept, [(None, x, "y") for x in inputs])), expected)
    assert_close(list(calls(reset, [(None, inputs[0], "y")] * 2)), expected[:1] * 2)
    assert (verdict := kept.verdict()).passed
    assert verdict.source_runtime.startswith("LiteRT")
    assert "calls in a row" in verdict.detail
