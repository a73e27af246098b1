"""Cold builds against other converters, as whole processes, taking turns in one run.

usage: python -m benchmarks.convert ZOO TRANSFORMERS [--rounds N] [--only SECTION]
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import peers
from benchmarks.processes import (
    WORK,
    Command,
    cold_build,
    floor,
    link_model,
    peak_megabytes,
    seconds,
)
from poolbuild.targets import TARGETS

MODELS = ("resnet50", "densenet121", "squeezenet1_1")


class Bench:
    def __init__(self, zoo: Path, transformers: Path, scratch: Path, rounds: int) -> None:
        self.zoo, self._transformers, self.rounds = zoo, transformers, rounds
        self._folders = (scratch / str(number) for number in itertools.count())

    def source(self, model: str) -> Path:
        path = self.zoo / f"{model}.onnx"
        return path if path.exists() else self._transformers / path.name

    def folder(self) -> Path:
        folder = next(self._folders)
        folder.mkdir()
        return folder

    def ours(self, model: str, *targets: str) -> Command:
        settings = f"targets = {list(targets)}"
        return cold_build(self.folder(), [self.source(model)], settings=settings)

    def race(self, *sides: Sequence[Command]) -> list[list[float]]:
        """Each side's seconds in each round, after one round that warms the page cache."""
        rounds = [[sum(map(seconds, side)) for side in sides] for _ in range(self.rounds + 1)]
        return [list(times) for times in zip(*rounds[1:], strict=True)]

    def against(self, label: str, model: str, ours: Command, peer: Command) -> None:
        our_times, their_times, floor_times = self.race(
            [ours], [peer], [floor(self.folder(), self.source(model))]
        )
        times = " | ".join(f"{statistics.median(t):.2f} s" for t in (our_times, their_times))
        memory = f"{peak_megabytes(ours):.0f} MB | {peak_megabytes(peer):.0f} MB"
        row(
            f"{model} to {label}",
            times,
            f"{ratio(their_times, our_times):.1f}",
            f"{statistics.median(floor_times):.2f} s",
            memory,
        )


def ratio(slow: Sequence[float], fast: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(slow, fast, strict=True))


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def mlpackage(bench: Bench) -> None:
    for model in MODELS:
        peer = peers.onnx2coreml(bench.source(model), bench.folder())
        bench.against("mlpackage (onnx2coreml)", model, bench.ours(model, "mlpackage"), peer)


def tflite(bench: Bench) -> None:
    for model in MODELS:
        source = bench.source(model)
        # onnx2tf writes both files in one run. So does a build that has the model under two names.
        settings = 'targets = ["tflite"]\n[models."half/*"]\nprecision = "fp16"'
        both = cold_build(bench.folder(), [source], settings=settings)
        link_model(source, both.folder / "models" / "half")
        peer = peers.onnx2tf(source, bench.folder())
        bench.against("tflite, fp32 and fp16 (onnx2tf)", model, both, peer)


def mnn(bench: Bench) -> None:
    for model in ("resnet50", "squeezenet1_1"):
        peer = peers.mnn_converter(bench.source(model), bench.folder())
        bench.against("mnn (MNN's converter)", model, bench.ours(model, "mnn"), peer)


def aimodel(bench: Bench) -> None:
    for model in ("resnet50", "dinov2"):
        peer = peers.coreai_onnx(bench.source(model), bench.folder())
        bench.against("aimodel (coreai-onnx)", model, bench.ours(model, "aimodel"), peer)


def sharing(bench: Bench) -> None:
    for model in MODELS:
        apart = [bench.ours(model, target) for target in TARGETS]
        share = ratio(*bench.race([bench.ours(model, *TARGETS)], apart))
        print(f"{model} to all six targets takes {share:.2f} of the time of six builds", flush=True)
    sources = sorted(bench.zoo.glob("*.onnx"))
    one, two = (cold_build(bench.folder(), sources, "--jobs", jobs) for jobs in "12")
    gain = ratio(*bench.race([one], [two]))
    print(f"{len(sources)} models build {gain:.2f} times as fast with two jobs as with one")


def main() -> None:
    sections = {section.__name__: section for section in (mlpackage, tflite, mnn, aimodel, sharing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("transformers", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=sections, action="append")
    arguments = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    row("Cold build", "Ours", "Peer", "Times as fast", "Floor", "Our memory", "Peer's memory")
    row(*["---"] * 7)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        bench = Bench(
            arguments.zoo.resolve(),
            arguments.transformers.resolve(),
            Path(scratch),
            arguments.rounds,
        )
        for name in arguments.only or sections:
            sections[name](bench)


if __name__ == "__main__":
    main()
