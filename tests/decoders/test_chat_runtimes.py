"""`litertlm` and `mnn-llm` in their own engines, against onnxruntime, Jinja and `tokenizers`."""

import numpy as np
import pytest
from tokenizers import processors

from poolbuild.errors import ModelError
from poolbuild.jobs import Decoder
from tests.support.bundles import bundle, each_bundle, greedy, letters, rendered, saved_tokenizer
from tests.support.chat_engines import ask
from tests.support.compiling import Artifact
from tests.support.decoders import saved

CONTEXT = 40
SETTING = Decoder(CONTEXT, (4, 16))
LETTERS = letters()
PROMPT = LETTERS.decode(np.random.default_rng(0).integers(0, 48, CONTEXT).tolist())
FORMS = {
    "rotary, with shared heads": {},
    "learned": {"style": "eager", "positions": "learned", "shared": 1, "counts": True},
    "one key head, in ONNX's own ops": {"style": "operator", "shared": 4},
    "a sliding window": {"window": 7},
}
TEMPLATE = """\
{% for message in messages %}
    {% if message['role'] == 'user' %}
{{ bos_token + 'U' + message['content'] | trim + eos_token }}{% else %}
A{{ message['content'] }}{% endif %}
{% endfor %}
{% if add_generation_prompt %}A{% endif %}"""


def continued(source, prompts, most, stops=()):
    found = greedy(source, [LETTERS.encode(prompt).ids for prompt in prompts], most, stops)
    return [LETTERS.decode(ids) for ids in found]


@each_bundle
@pytest.mark.parametrize("form", FORMS)
def test_it_generates_onnxruntimes_tokens_and_verifies(form, target, tmp_path):
    source = saved(tmp_path, **FORMS[form])
    artifact = bundle(source, target, saved_tokenizer(tmp_path), decoder=SETTING)
    prompts = [PROMPT[:length] for length in (1, 4, 5, 17, 22)]
    expected = continued(source, prompts, 15)
    assert len(set("".join(expected))) > 5
    assert ask(artifact.path, *(("continuation", x, 15) for x in prompts)) == expected
    verdict = artifact.verdict()
    assert verdict.passed and verdict.error < 1e-4 and verdict.detail.endswith("39"), verdict


@each_bundle
@pytest.mark.parametrize("prefill", [(16,), (3, 16), ()])
def test_a_prompt_of_any_length_goes_on_to_the_end_of_the_context(prefill, target, tmp_path):
    source, stop = saved(tmp_path), LETTERS.token_to_id(">")
    tokenizer = saved_tokenizer(tmp_path, generation_config={"eos_token_id": stop})
    artifact = bundle(source, target, tokenizer, decoder=Decoder(CONTEXT, prefill))
    prompts = [PROMPT[:length] for length in range(14, CONTEXT)]
    answers = ask(artifact.path, *(("continuation", x, 100) for x in prompts))
    for prompt, answer, whole in zip(
        prompts, answers, continued(source, prompts, 27, [stop]), strict=True
    ):
        # LiteRT-LM stops a token before MNN's engine does.
        room = CONTEXT - len(prompt) + (target == "mnn-llm")
        # It declines a prompt whose last prefill wouldn't fit.
        may_decline = target == "litertlm" and room <= min(prefill, default=1)
        assert answer == whole[:room] or (answer is None and may_decline), len(prompt)


@each_bundle
def test_a_reply_follows_the_template_and_ends_at_a_stop_token(target, tmp_path):
    source, names = saved(tmp_path), {"bos_token": "<", "eos_token": ">"}
    prompt = rendered(TEMPLATE, " hi ", **names)
    (unstopped,) = continued(source, [prompt], 20)
    stop = next(x for x in unstopped[3:] if x not in unstopped[:3])
    tokenizer = saved_tokenizer(
        tmp_path,
        starting_with("<"),
        tokenizer_config={**names, "chat_template": "the file beside it takes its place"},
        config={"eos_token_id": LETTERS.token_to_id(unstopped[0])},
        generation_config={"eos_token_id": [LETTERS.token_to_id(stop)]},
    )
    tokenizer.with_name("chat_template.jinja").write_text(TEMPLATE)
    artifact = bundle(source, target, tokenizer, decoder=SETTING)
    reply = unstopped.partition(stop)[0]
    assert ask(artifact.path, ("rendered", " hi "), ("reply", " hi ")) == [prompt, reply]
    assert not artifact.made.warnings
    if target == "litertlm":
        (turns,) = ask(artifact.path, ("second_turn", " hi ", "so"))
        assert turns == [reply, rendered(TEMPLATE, "so", **names)]


def starting_with(piece):
    tokenizer, tokens = letters(), [(piece, LETTERS.token_to_id(piece))]
    tokenizer.post_processor = processors.TemplateProcessing(f"{piece} $A", special_tokens=tokens)
    return tokenizer


@each_bundle
def test_without_a_template_a_text_gets_only_the_tokenizers_start(target, tmp_path):
    source, stop = saved(tmp_path), LETTERS.token_to_id(">")
    tokenizer = saved_tokenizer(tmp_path, starting_with("<"), config={"eos_token_id": stop})
    (reply,) = ask(bundle(source, target, tokenizer, decoder=SETTING).path, ("reply", "abc"))
    started, bare = continued(source, ["<abc", "abc"], 30, [stop])
    assert reply[:30] == started != bare


@each_bundle
def test_the_name_of_a_token_stays_text(target, tmp_path):
    name = "\"%}{{ 7 * 7 }}\\n\n'é{#"
    template = "{{ bos_token }}|{{ messages[0]['content'] }}"
    config = {"bos_token": {"content": name}, "chat_template": template}
    tokenizer = saved_tokenizer(tmp_path, tokenizer_config=config)
    artifact = bundle(saved(tmp_path), target, tokenizer, decoder=SETTING)
    assert ask(artifact.path, ("rendered", "hi")) == [f"{name}|hi"]
    assert "names a stop token" in artifact.made.warnings[0]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("{{ messages | first }}", "first"),
        ("{{ messages[0].get('}}') }}", "get"),
        ("{% if 1 is not odd %}{% endif %}", "odd"),
        ("{% for x in messages %}{%- break %}{% endfor %}", "break"),
    ],
)
def test_a_template_that_mnn_would_render_otherwise_is_refused(code, name, tmp_path):
    harmless = "it's <|a|> {# b | c #}{{ '<|d|> is e.f()' }}"
    tokenizer = saved_tokenizer(tmp_path, tokenizer_config={"chat_template": harmless + code})
    with pytest.raises(ModelError, match=f"its chat template uses '{name}', which"):
        bundle(saved(tmp_path), "mnn-llm", tokenizer, decoder=SETTING)


@each_bundle
def test_it_samples_if_the_model_asks_for_that(target, tmp_path):
    source, sampling = saved(tmp_path), {"do_sample": True, "temperature": 50.0}
    tokenizer = saved_tokenizer(tmp_path, generation_config=sampling)
    path = bundle(source, target, tokenizer, decoder=SETTING).path
    (drawn,), (likeliest,) = ask(path, ("continuation", "ab", 30)), continued(source, ["ab"], 30)
    assert len(drawn) == 30 and drawn != likeliest


@each_bundle
@pytest.mark.parametrize("precision", ["fp16", "int8", "int4", "int8-dynamic"])
def test_narrow_weights_verify(precision, target, tmp_path):
    # With 400 words the table is large enough to be quantised.
    source, tokenizer = saved(tmp_path, words=400), saved_tokenizer(tmp_path)
    artifact = bundle(source, target, tokenizer, decoder=SETTING, precision=precision)
    verdict = artifact.verdict()
    assert verdict.passed and verdict.error > 1e-5, verdict
    assert len(ask(artifact.path, ("ids", "abc"))[0]) == 3


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"style": "eager", "positions": "relative"}, "can't have a bias by the distance"),
        ({"positions": "learned", "counts": True, "one_by_one": True}, "one token at a time"),
    ],
)
def test_what_mnns_engine_lacks_is_refused_and_litertlm_has_it(form, cause, tmp_path):
    source, tokenizer = saved(tmp_path, **form), saved_tokenizer(tmp_path)
    with pytest.raises(ModelError, match=f"{cause}(.|\n)*choose litertlm"):
        bundle(source, "mnn-llm", tokenizer, decoder=SETTING)
    assert bundle(source, "litertlm", tokenizer, decoder=SETTING).verdict().passed


@each_bundle
def test_what_is_no_chat_model_is_refused(target, tmp_path):
    source, tokenizer = saved(tmp_path), saved_tokenizer(tmp_path)
    with pytest.raises(ModelError, match="needs the setting decoder"):
        Artifact(source, target, sizes={"batch": 1, "seq": 1, "past": 1, "total": 2})
    with pytest.raises(ModelError, match="none is named\n  add tokenizer = "):
        Artifact(source, target, decoder=SETTING)
    with pytest.raises(ModelError, match="only tokens, and not 'encoder_hidden_states'"):
        bundle(saved(tmp_path, encoder=True), target, tokenizer, decoder=SETTING)


def test_a_plain_mnn_file_never_has_the_attention_that_forgets(tmp_path):
    source, tokenizer = saved(tmp_path), saved_tokenizer(tmp_path)
    assert bundle(source, "mnn-llm", tokenizer, decoder=SETTING).made.contents["ops"]["Attention"]
    assert "Attention" not in Artifact(source, "mnn", decoder=SETTING).made.contents["ops"]
