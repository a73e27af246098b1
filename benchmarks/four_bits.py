"""What 4 bits keep of SmolLM2-135M: ours in LiteRT, beside llama.cpp's calibrated IQ4_NL.

The figure is the KL divergence from PyTorch's fp32 logits. Ours gets no samples. llama.cpp is
calibrated on other passages of the very texts that judge it.
"""

from __future__ import annotations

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
from benchmarks.published import from_hub, python_with_torch
from tests.support.manual import heading, row

HERE = Path(__file__).parent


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


def main() -> None:
    source, with_torch, peer = from_hub("smollm2", "dynamo"), python_with_torch(), llama_cpp()
    halves = peers_file(peer, with_torch).with_name("f16.gguf")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours, theirs, scored = (folder / x for x in ("ours.tflite", "iq4_nl.gguf", "scored.npy"))
        subprocess.run([with_torch, HERE / "smollm2_in_torch.py", folder], check=True)
        files = halves, folder / "importance.npz", folder / "texts.npy", theirs, scored
        subprocess.run(
            [peer, HERE / "llamas_quantizer.py", *files], check=True, capture_output=True
        )
        settings = {"precision": "int4", "decoder": {"context": CONTEXT, "prefill": [64]}}
        started = time.perf_counter()
        if not (result := poolbuild.convert_model(source, ours, settings=settings, force=True)).ok:
            sys.exit(result.error)
        seconds = time.perf_counter() - started
        kinds = json.loads((folder / "kinds.json").read_text())
        expected = np.load(folder / "logits.npy", "r")
        logits = logits_in_litert(ours, np.load(folder / "texts.npy")), np.load(scored, "r")
        own, peers = (distances(x, expected).reshape(len(kinds), -1, 2).mean(1) for x in logits)
        sizes = [file.stat().st_size for file in (ours, theirs)]
    print(heading("Measure", "Ours", "IQ4_NL"))
    print(row("A cold build", f"{seconds:.0f} s", ""))
    print(row("The file", *(f"{size / 1e6:.1f} MB" for size in sizes)))
    for kind, *sides in zip(kinds, own, peers, strict=True):
        cells = (f"{divergence:.3f}, {same:.0%}" for divergence, same in sides)
        print(row(f"KL and same next token, on {kind}", *cells))


if __name__ == "__main__":
    main()
