"""Saves texts, SmolLM2's logits on them, and llama.cpp's importance matrix. It needs PyTorch.

python smollm2_in_torch.py FOLDER

Each kind of text gives some passages to judge by, and others that calibrate only llama.cpp.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH, PASSAGES = 512, 4
KINDS = {
    "a manual": " ".join(" ".join(topics[name] for name in sorted(topics)).split()),
    "code": Path(argparse.__file__).read_text(),
    "a licence": " ".join(Path("/usr/share/common-licenses/GPL-3").read_text().split()),
}
GGUF_NAMES = {
    **{f"self_attn.{x}_proj": f"attn_{x}" for x in "qkv"},
    "self_attn.o_proj": "attn_output",
    **{f"mlp.{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")},
}


def importance_on(passages, model):
    squares = defaultdict(float)
    for number, layer in enumerate(model.model.layers):
        for own, theirs in GGUF_NAMES.items():

            def add(_, inputs, name=f"blk.{number}.{theirs}.weight"):
                squares[name] += inputs[0][0].square().mean(0).numpy() / len(passages)

            layer.get_submodule(own).register_forward_pre_hook(add)
    for tokens in passages:
        model.model(torch.tensor([tokens]))
    return squares


@torch.no_grad()
def main(folder):
    torch.set_num_threads(1)
    tokenizer, passages = AutoTokenizer.from_pretrained(CHECKPOINT), []
    model = AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=torch.float32)
    for tokens in (tokenizer(text).input_ids for text in KINDS.values()):
        step = len(tokens) // (2 * PASSAGES)
        passages += [tokens[at * step :][:LENGTH] for at in range(2 * PASSAGES)]
    judged = passages[1::2]
    np.save(folder / "texts.npy", judged)
    np.save(folder / "logits.npy", [model(torch.tensor([x])).logits[0].numpy() for x in judged])
    np.savez(folder / "importance.npz", **importance_on(passages[::2], model))
    (folder / "kinds.json").write_text(json.dumps(list(KINDS)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
