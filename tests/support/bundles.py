"""Building the targets of chat runtimes, and what onnxruntime and Jinja say they should give."""

import json
import string
import sys

import numpy as np
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer, decoders, models

from poolbuild import file_roles
from poolbuild.jobs import SourceFile
from tests.support.compiling import Artifact
from tests.support.onnx_nets import onnxruntime_session

_HAS_NO_NETWORK = pytest.mark.skipif(sys.platform != "linux", reason="it is run under unshare")
each_bundle = pytest.mark.parametrize(
    "target", [pytest.param("litertlm", marks=_HAS_NO_NETWORK), "mnn-llm"]
)
TEXTS = [
    "Hello, world! It's 2024 and we'll pay $1,234.50 (or 99%) -- DON'T you think?",
    "  two  spaces,\ttabs\r\nand\n\n\nblank lines   \n",
    "def f(x):\n    return x**2  # a_b <= c[0]\n",
    "naïve café, Straße, e\u0301, İstanbul, ﬁn, Ελληνικά, русский, עברית, हिन्दी",
    "日本語のテキスト、中文。한국어 👩\u200d💻🎉 \U0001f1eb\U0001f1f7",
    "x² ½ ٣٤٥ Ⅷ a1b22c333 \u00a0nbsp\u2003em\u2028line",
    "<|im_start|>user\nhi <|im_end|> <|endoftext|><s>a</s> <|im_ <0x41>",
    " ",
]


def bundle(source, target, tokenizer, folder=None, **options):
    """`tokenizer` is the path of a tokenizer.json."""
    beside = {file_roles.named(file_roles.TOKENIZER, x.name): x for x in tokenizer.parent.iterdir()}
    paths = {file_roles.TOKENIZER: tokenizer, **beside}
    files = {role: SourceFile(path, path.name) for role, path in paths.items()}
    return Artifact(source, target, folder, files=files, **options)


def letters():
    """Each of its 50 tokens is one character, so a text shows its ids."""
    pieces = string.ascii_letters[:48] + "<>"
    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, []))
    tokenizer.decoder = decoders.Fuse()
    return tokenizer


def saved_tokenizer(folder, tokenizer=None, **configs):
    """Each of `configs` is a JSON file beside it."""
    (folder := folder / "chat").mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text((tokenizer or letters()).to_str(), "utf-8")
    for name, values in configs.items():
        (folder / f"{name}.json").write_text(json.dumps(values))
    return folder / "tokenizer.json"


def greedy(source, prompts, most, stops=()):
    """For each prompt, the ids that onnxruntime goes on with, up to one of the `stops`."""
    import onnx

    run, graph = onnxruntime_session(source), onnx.load(source, load_external_data=False).graph
    shapes = {x.name: x.type.tensor_type.shape.dim for x in graph.input}
    pasts = [name for name, shape in shapes.items() if len(shape) == 4]
    presents = [x.name for x in graph.output if x.name != "logits"]

    def continuation(prompt):
        sizes = {x: (1, shapes[x][1].dim_value, 0, shapes[x][3].dim_value) for x in pasts}
        caches, ids, seen = {x: np.zeros(sizes[x], "f") for x in pasts}, list(prompt), 0
        while len(ids) < len(prompt) + most:
            feeds = {
                "input_ids": np.array([ids[seen:]]),
                "attention_mask": np.ones((1, len(ids)), int),
                "position_ids": np.arange(seen, len(ids))[None],
            }
            results = run(caches | {name: x for name, x in feeds.items() if name in shapes})
            caches = {past: results[now] for past, now in zip(pasts, presents, strict=True)}
            seen, token = len(ids), int(results["logits"][0, -1].argmax())
            if token in stops:
                break
            ids.append(token)
        return ids[len(prompt) :]

    return [continuation(prompt) for prompt in prompts]


def rendered(template, message, **names):
    """As the transformers library renders one turn."""
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    messages = [{"role": "user", "content": message}]
    return jinja.from_string(template).render(
        messages=messages, add_generation_prompt=True, **names
    )
