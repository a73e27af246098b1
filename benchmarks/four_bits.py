"""What 4 bits keep of SmolLM2-135M: ours in LiteRT, beside llama.cpp's calibrated IQ4_NL.

Run from the repository's root:
    python -m benchmarks.four_bits SMOLLM2_ONNX PYTHON_WITH_TORCH

The figure is the KL divergence from PyTorch's fp32 logits. Ours gets no samples. llama.cpp is
calibrated on other passages of the very texts that judge it. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.options import CpuOptions, Options

import poolbuild
from benchmarks.decoder import CONTEXT, llama_cpp, peers_file

HERE = Path(__file__).parent
LARGEST_FILE = 96e6


def logits_in_litert(path: Path, texts: np.ndarray):
    options = Options(HardwareAccelerator.CPU, cpu_options=CpuOptions(num_threads=1))
    model = CompiledModel.from_file(str(path), options=options)
    details = model.get_input_tensor_details("decode")
    inputs = {name: model.create_input_buffer_by_name("decode", name) for name in details}
    outputs = {name: buffer for name, buffer in inputs.items() if name.startswith("kv_cache")}
    for name, buffer in outputs.items():
        buffer.write(np.zeros(details[name]["shape"], np.float32))
    outputs["logits"] = model.create_output_buffer_by_name("decode", "logits")
    words = model.get_output_tensor_details("decode")["logits"]["shape"][-1]

    def step(place: int, token: int) -> np.ndarray:
        inputs["tokens"].write(np.array([[token]], np.int32))
        inputs["input_pos"].write(np.array([place], np.int32))
        model.run_by_name("decode", inputs, outputs)
        return outputs["logits"].read(words, np.float32)

    return (np.stack([step(*each) for each in enumerate(tokens)]) for tokens in texts)


def distances(logits, expected) -> np.ndarray:
    """For each text: the mean KL divergence, and the share of next tokens that are the same."""

    def logs(scores: np.ndarray) -> np.ndarray:
        scores = scores - scores.max(1, keepdims=True)
        return scores - np.log(np.exp(scores).sum(1, keepdims=True))

    pairs = ((logs(own), logs(exact)) for own, exact in zip(logits, expected, strict=True))
    return np.array(
        [
            [(np.exp(p) * (p - q)).sum(1).mean(), np.mean(p.argmax(1) == q.argmax(1))]
            for q, p in pairs
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("with_torch", type=Path)
    given, peer = parser.parse_args(), llama_cpp()
    halves = peers_file(peer, given.with_torch).with_name("f16.gguf")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours, theirs, scored = (folder / x for x in ("ours.tflite", "iq4_nl.gguf", "scored.npy"))
        subprocess.run([given.with_torch, HERE / "smollm2_in_torch.py", folder], check=True)
        files = halves, folder / "importance.npz", folder / "texts.npy", theirs, scored
        subprocess.run(
            [peer, HERE / "llamas_quantizer.py", *files], check=True, capture_output=True
        )
        settings = {"precision": "int4", "decoder": {"context": CONTEXT, "prefill": [64]}}
        started = time.perf_counter()
        if not (
            result := poolbuild.convert_model(given.source, ours, settings=settings, force=True)
        ).ok:
            sys.exit(result.error)
        print(f"built in {time.perf_counter() - started:.0f} s")
        kinds = json.loads((folder / "kinds.json").read_text())
        expected = np.load(folder / "logits.npy", "r")
        logits = logits_in_litert(ours, np.load(folder / "texts.npy")), np.load(scored, "r")
        own, peers = (distances(x, expected).reshape(len(kinds), -1, 2).mean(1) for x in logits)
        sizes = [file.stat().st_size for file in (ours, theirs)]
    print(f"{'':30}{'ours':>10}{'IQ4_NL':>10}{'ratio':>8}")
    rows = {"the file, MB": [size / 1e6 for size in sizes]}
    for at, figure in enumerate(("KL", "same next token")):
        rows |= {f"{figure}, {x}": (own[row, at], peers[row, at]) for row, x in enumerate(kinds)}
    for label, (a, b) in rows.items():
        print(f"{label:30}{a:10.3f}{b:10.3f}{a / b:8.2f}")
    return 0 if sizes[0] <= LARGEST_FILE and (own[:, 0] < peers[:, 0]).all() else 1


if __name__ == "__main__":
    sys.exit(main())
