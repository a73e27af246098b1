"""Published language models in LiteRT-LM and MNN's LLM engine: `make test-zoo`."""

import json
import os
import shutil
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from poolbuild.jobs import Decoder
from tests.support.bundles import TEXTS, bundle, each_bundle, greedy, rendered
from tests.support.chat_engines import ask

pytestmark = pytest.mark.zoo
FOLDER = Path(os.environ.get("POOLBUILD_TRANSFORMERS", ".work/transformers"))
# Each with the id that ends its texts.
MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", 2),
    "distilgpt2": ("distilbert/distilgpt2", 50256),
}
PROMPT = (
    "The history of the bicycle begins in 1817, when Karl von Drais built a wooden machine with "
    "two wheels and no pedals. It was called the"
)
QUESTION = "What is the capital of France?"


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    shutil.rmtree(tmp_path)


def hub_folder(name):
    files = ["tokenizer.json", "tokenizer_config.json", "generation_config.json", "config.json"]
    return Path(snapshot_download(MODELS[name][0], allow_patterns=files))


@each_bundle
@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
@pytest.mark.parametrize("name", MODELS)
def test_it_gives_onnxruntimes_tokens_and_the_hubs_ids(name, exporter, target, tmp_path):
    stop, source, hub = MODELS[name][1], FOLDER / exporter / f"{name}.onnx", hub_folder(name)
    tokenizer = Tokenizer.from_file(str(hub / "tokenizer.json"))
    template = json.loads((hub / "tokenizer_config.json").read_text()).get("chat_template")
    turn = rendered(template, QUESTION) if template else QUESTION
    ids, reply = greedy(source, [tokenizer.encode(x).ids for x in (PROMPT, turn)], 50, [stop])
    assert len(ids) == 50

    path = bundle(
        source, target, hub / "tokenizer.json", tmp_path, decoder=Decoder(128, (16,))
    ).path
    texts = [*TEXTS, *(x.read_text("utf-8") for x in sorted(Path("docs").glob("*.md")))]
    questions = ("continuation", PROMPT, 50), ("rendered", QUESTION), ("reply", QUESTION)
    continuation, *rest = ask(path, *questions, *(("ids", text) for text in texts))
    assert continuation == tokenizer.decode(ids)
    assert rest[0] == turn
    assert rest[1] == tokenizer.decode(reply) or len(reply) == 50
    assert rest[1].startswith(tokenizer.decode(reply))
    assert rest[2:] == [tokenizer.encode(text).ids for text in texts]


@each_bundle
@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
def test_it_still_answers_with_narrow_weights(precision, target, tmp_path):
    source, tokenizer = FOLDER / "legacy/smollm2.onnx", hub_folder("smollm2") / "tokenizer.json"
    setting = Decoder(64, (16,))
    artifact = bundle(source, target, tokenizer, tmp_path, decoder=setting, precision=precision)
    assert ask(artifact.path, ("reply", QUESTION))[0].startswith("The capital of France is Paris")
    assert artifact.verdict().passed
