"""The tokenizers in `litertlm` and `mnn-llm`, against the library that their files come from."""

import json
import re

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as splitters

from poolbuild.errors import ModelError
from poolbuild.jobs import Decoder
from tests.support.bundles import TEXTS, bundle, each_bundle, letters, saved_tokenizer
from tests.support.chat_engines import ask
from tests.support.decoders import saved

WORDS, SETTING = 700, Decoder(8, (2,))
QWENS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = splitters.ByteLevel(add_prefix_space=False)
SPACES = normalizers.Replace(" ", "▁")
# Each is a normaliser and a splitter.
BYTE_LEVEL = {
    "GPT-2": (None, BYTES),
    "a space first": (None, splitters.ByteLevel(add_prefix_space=True)),
    "single digits": (None, splitters.Sequence([splitters.Digits(True), BYTES])),
    "a pattern": (
        None,
        splitters.Sequence(
            [
                splitters.Split(Regex(QWENS), "isolated"),
                splitters.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        ),
    ),
}
WITH_BYTE_TOKENS = {
    "Llama 2": (normalizers.Sequence([normalizers.Prepend("▁"), SPACES]), None),
    "Gemma": (SPACES, splitters.Split(" ", "merged_with_previous")),
    "Metaspace": (None, splitters.Metaspace(prepend_scheme="always", split=False)),
}


def trained(kind):
    tokenizer = Tokenizer(models.BPE())
    normaliser, splitter = (BYTE_LEVEL | WITH_BYTE_TOKENS)[kind]
    is_byte_level = kind in BYTE_LEVEL
    # Merges that cross the places where it should split show a split that is missing.
    whole = splitters.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = whole if is_byte_level else splitters.Metaspace(split=False)
    trainer = trainers.BpeTrainer(
        vocab_size=WORDS - 10 if is_byte_level else WORDS - 266,
        initial_alphabet=splitters.ByteLevel.alphabet() if is_byte_level else [],
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS if is_byte_level else TEXTS[:4], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    ids, merges = model["vocab"], list(map(tuple, model["merges"]))
    if not is_byte_level:
        ids |= {f"<0x{byte:02X}>": len(ids) + byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=not is_byte_level))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normaliser, splitter
    spelling = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    tokenizer.decoder = decoders.ByteLevel() if is_byte_level else spelling
    stripping = AddedToken("<|im_end|>", lstrip=True, rstrip=True, normalized=False)
    tokenizer.add_special_tokens(["<|im_start|>", "<s>", "<s>a", stripping])
    return tokenizer


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("decoder"), words=WORDS)


@each_bundle
@pytest.mark.parametrize("kind", BYTE_LEVEL | WITH_BYTE_TOKENS)
def test_it_gives_the_same_ids(kind, target, source, tmp_path):
    tokenizer = trained(kind)
    texts = [*TEXTS, *(text[::-1] for text in TEXTS)]
    expected, plain = [tokenizer.encode(x).ids for x in texts], tokenizer.encode(TEXTS[0]).ids
    # A file may have been saved with these, and they aren't for prompts.
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=9)
    artifact = bundle(
        source, target, saved_tokenizer(tmp_path, tokenizer), tmp_path, decoder=SETTING
    )
    *ids, text = ask(artifact.path, *(("ids", text) for text in texts), ("text", plain))
    assert ids == expected and text == tokenizer.decode(plain)


def split_by(pattern, behavior="Isolated"):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}
    return {"pre_tokenizer": split}


def with_model(**more):
    return {"model": json.loads(letters().to_str())["model"] | more}


def changed(folder, changes):
    path = saved_tokenizer(folder)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return path


@pytest.mark.parametrize(
    ("changes", "what"),
    [
        ({"normalizer": {"type": "NFC"}}, "the normalizer NFC"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "the pre_tokenizer Whitespace"),
        ({"pre_tokenizer": {"type": "Metaspace", "prepend_scheme": "first"}}, "a Metaspace"),
        (split_by(" ", "MergedWithNext"), "a Split with the behavior MergedWithNext"),
        *((split_by(x), "the pattern") for x in (r"\p{Lu}+", "a(?=b)", "[一-龥]", r"\d", "a+?")),
        (with_model(type="WordPiece"), "a model that is WordPiece"),
        (with_model(ignore_merges=True), "ignore_merges"),
        (with_model(unk_token="a"), "a token for unknown characters"),
        ({"added_tokens": [{"id": 0, "content": "a", "single_word": True}]}, "'a' as single_word"),
    ],
)
def test_what_mnn_would_split_otherwise_is_refused(changes, what, source, tmp_path):
    message = f"^tokenizer.json: .* can't have {re.escape(what)}.*\n  choose litertlm"
    with pytest.raises(ModelError, match=message):
        bundle(source, "mnn-llm", changed(tmp_path, changes), tmp_path, decoder=SETTING)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", b'{"model": ', "truncated, or is not JSON"),
        ("tokenizer.json", b'{"model": {"vocab": 3}}', "no tokenizer's vocabulary"),
        ("tokenizer.json", b'{"version": "2.0"}', "has the version '2.0'"),
        ("tokenizer.json", b'{"model": {"vocab": {"a": 700}}}', "701 tokens.* only 700"),
        ("tokenizer.json", b'{"model": {"vocab": {"a": 1}, "type": "BPE"}}', "malformed"),
        ("config.json", b"[]", "not a table of settings"),
        ("config.json", b'{"eos_token_id": "2"}', 'eos_token_id is "2"'),
        ("generation_config.json", b'{"do_sample": true, "top_k": []}', "top_k is"),
        ("tokenizer_config.json", b'{"chat_template": [{}]}', "one named 'default'"),
        ("tokenizer_config.json", b'{"bos_token": "\\ud800"}', "is not JSON"),
        ("chat_template.jinja", b"caf\xe9", "not UTF-8"),
    ],
)
def test_a_damaged_file_is_named(name, content, cause, source, tmp_path):
    tokenizer = saved_tokenizer(tmp_path)
    tokenizer.with_name(name).write_bytes(content)
    with pytest.raises(ModelError, match=f"^{name}: .*{cause}.*\n  ."):
        bundle(source, "mnn-llm", tokenizer, tmp_path, decoder=SETTING)


@pytest.mark.parametrize("start", ["<s>", float("inf"), -1, WORDS])
def test_a_start_token_must_be_one_of_the_models(start, source, tmp_path):
    processor = {"type": "BertProcessing", "cls": ["<s>", start]}
    tokenizer = changed(tmp_path, {"post_processor": processor})
    with pytest.raises(ModelError, match=r"^tokenizer\.json: its post_processor is malformed"):
        bundle(source, "mnn-llm", tokenizer, tmp_path, decoder=SETTING)
