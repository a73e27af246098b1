"""`decoder` on small seeded models, against onnxruntime running their sources."""

import pytest
from ai_edge_litert.interpreter import Interpreter

from poolbuild.errors import ModelError
from poolbuild.jobs import Decoder
from poolbuild.verify.decoding import script
from tests.support.compiling import FLEXIBLE_TARGETS, Artifact
from tests.support.decoders import merged, saved
from tests.support.verdicts import verdicts_of

SETTING = Decoder(40, (4, 16))
FORMS = {
    "rotary, with shared heads": {},
    "learned": {"style": "eager", "positions": "learned", "shared": 1},
    "one key head, in ONNX's own ops": {"style": "operator", "shared": 4},
    "a sliding window": {"window": 7},
    "a bias by distance": {"style": "eager", "positions": "relative"},
    "no mask and no positions": {"positions": "learned", "counts": True},
    "one token at a time": {"positions": "learned", "counts": True, "one_by_one": True},
    "an encoder": {"encoder": True},
}


@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
@pytest.mark.parametrize("form", FORMS)
def test_it_gives_the_logits_of_its_source_up_to_the_full_context(form, target, tmp_path):
    verdict = Artifact(saved(tmp_path, **FORMS[form]), target, decoder=SETTING).verdict()
    assert verdict.passed and verdict.detail.endswith("up to place 39"), verdict
    assert verdict.source_runtime.startswith("onnxruntime") and verdict.error < 1e-4


@pytest.mark.parametrize(
    ("fault", "place"),
    [({"gain": 3.3}, 0), ({"window": 30}, 30), ({"positions": "none"}, 1)],
    ids=["a weight", "a forgotten start", "no positions"],
)
def test_verify_finds_a_fault_at_the_place_where_it_starts(fault, place, tmp_path):
    right = Artifact(saved(tmp_path, "right"), "tflite", decoder=Decoder(32, ()))
    wrong = Artifact(saved(tmp_path, "wrong", **fault), "tflite", decoder=Decoder(32, ()))
    (verdict,) = verdicts_of([right], [wrong.path])
    assert not verdict.passed and f"from the token at place {place} on" in verdict.detail
    assert verdict.layer or "gain" not in fault


@pytest.mark.parametrize(
    ("precision", "off", "passes"),
    [
        ("int8-dynamic", {0: [9]}, True),
        ("int8-dynamic", {0: [9], 1: [20]}, True),
        ("int8-dynamic", {0: [9], 1: [9]}, False),
        ("int8-dynamic", {0: [9], 1: [20, 21]}, False),
        ("int8-dynamic", {0: [9, 10]}, False),
        ("fp32", {0: [9]}, False),
    ],
)
def test_only_a_rare_step_of_a_quantised_decoder_gets_another_text(
    precision, off, passes, tmp_path, monkeypatch
):
    def source_script(*arguments, original=script.source_script):
        made, name = original(*arguments)
        for place in off.get(arguments[-1], ()):
            made.logits[place] *= -1
        return made, name

    monkeypatch.setattr(script, "source_script", source_script)
    artifact = Artifact(saved(tmp_path), "tflite", decoder=Decoder(32, ()), precision=precision)
    verdict = artifact.verdict()
    assert verdict.passed == passes == ("is right in another text" in verdict.detail), verdict


@pytest.mark.parametrize(
    ("form", "setting", "cause"),
    [
        ({"sees_ahead": 1}, SETTING, "its mask shows later tokens"),
        (
            {"positions": "learned"},
            Decoder(80, (8,)),
            "no position .*\n.*lower the decoder's context",
        ),
    ],
    ids=["not causal", "too long"],
)
def test_what_would_be_wrong_is_refused(form, setting, cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        Artifact(saved(tmp_path, **form), "tflite", decoder=setting)


@pytest.mark.parametrize(
    "write", [merged, lambda folder: saved(folder, encoder=True)], ids=["merged", "plain"]
)
def test_an_encoders_keys_are_computed_once(write, tmp_path):
    artifact = Artifact(write(tmp_path), "tflite", decoder=SETTING)
    verdict, signatures = artifact.verdict(), Interpreter(str(artifact.path)).get_signature_list()
    assert verdict.passed and verdict.source_runtime.startswith("onnxruntime"), verdict
    assert signatures["encode"]["inputs"] == ["encoder_hidden_states"]
    assert all(
        name.startswith(("kv_", "tokens", "input_pos")) for name in signatures["decode"]["inputs"]
    )
