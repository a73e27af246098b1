"""Saves real inputs for measuring quantised models. It runs in an environment of its own.

    python scripts/save_real_inputs.py FOLDER

The pictures are seeded crops of the photographs that come with scikit-image. The sentences are from
Python's reference manual. No photograph or paragraph is used both to calibrate and to judge.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from skimage import data, transform
from tokenizers import Tokenizer

PHOTOGRAPHS = {
    "calibration": ("astronaut", "coffee", "immunohistochemistry", "camera", "brick"),
    "trial": ("chelsea", "rocket", "stereo_motorcycle", "coins", "grass"),
}
COUNTS = {"calibration": 40, "trial": 200}
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def crops(names, count):
    random, photographs = np.random.default_rng(0), [getattr(data, name)() for name in names]
    for index in range(count):
        whole = photographs[index % len(names)]
        whole = whole[0] if isinstance(whole, tuple) else whole
        whole = np.dstack([whole] * 3) if whole.ndim == 2 else whole
        side = int(min(whole.shape[:2]) * random.uniform(0.5, 1))
        top, left = (random.integers(size - side + 1) for size in whole.shape[:2])
        picture = transform.resize(whole[top : top + side, left : left + side], (224, 224))
        yield {"input": ((picture - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype("f")}


def token_rows(model, length):
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    texts = dict.fromkeys(" ".join(topics[name].split()) for name in sorted(topics))
    rows = (tokenizer.encode(text).ids for text in texts)
    return [np.array([row]) for row in rows if len(row) == length]


def save(folder, inputs):
    folder.mkdir(parents=True, exist_ok=True)
    for index, arrays in enumerate(inputs):
        np.savez(folder / f"{index:03}.npz", **arrays)


def main(folder):
    sentences = [
        {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        for ids in token_rows("Xenova/all-MiniLM-L6-v2", 128)
    ]
    for part, (use, names) in enumerate(PHOTOGRAPHS.items()):
        save(folder / "pictures" / use, crops(names, COUNTS[use]))
        save(folder / "sentences" / use, sentences[part::2])
    passages = token_rows("HuggingFaceTB/SmolLM2-135M-Instruct", 64)[:16]
    save(folder / "passages", ({"input_ids": ids} for ids in passages))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
