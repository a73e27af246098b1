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
from benchmarks.processes import Command, cold_build, floor, peak_megabytes, seconds
from poolbuild.targets import GENERAL_TARGETS
from tests.support.environments import WORK

MODELS = ("resnet50", "densenet121", "squeezenet1_1")
# Each peer gets an export that it can convert.
DINOV2, DINOV2_FOR_MNN, SMOLLM2 = "dynamo/dinov2_224", "legacy/dinov2", "legacy/smollm2"


class Bench:
    def __init__(self, zoo: Path, transformers: Path, scratch: Path, rounds: int) -> None:
        self.zoo, self._transformers, self.rounds = zoo, transformers, rounds
        self._folders = (scratch / str(number) for number in itertools.count())

    def source(self, model: str) -> Path:
        return (self.zoo if model in MODELS else self._transformers) / f"{model}.onnx"

    def folder(self) -> Path:
        folder = next(self._folders)
        folder.mkdir()
        return folder

    def ours(self, model: str, *targets: str, settings: str = "") -> Command:
        settings = f"targets = {list(targets)}\n{settings}"
        return cold_build(self.folder(), [self.source(model)], settings=settings)

    def race(self, *sides: Sequence[Command]) -> list[list[float]]:
        """Each side's seconds in each round, after one round that warms the page cache."""
        rounds = [[sum(map(seconds, side)) for side in sides] for _ in range(self.rounds + 1)]
        return [list(times) for times in zip(*rounds[1:], strict=True)]

    def against(self, label: str, model: str, peer: Command, *ours: Command) -> None:
        """Several builds of ours run one after another."""
        our_times, their_times, floor_times = self.race(
            ours, [peer], [floor(self.folder(), self.source(model))]
        )
        times = " | ".join(f"{statistics.median(t):.2f} s" for t in (our_times, their_times))
        memory = f"{max(map(peak_megabytes, ours)):.0f} MB | {peak_megabytes(peer):.0f} MB"
        row(
            f"{model} to {label}",
            times,
            f"{ratio(their_times, our_times):.1f}",
            f"{ratio(our_times, floor_times):.1f}",
            memory,
        )


def ratio(slow: Sequence[float], fast: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(slow, fast, strict=True))


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def mlpackage(bench: Bench) -> None:
    for model in (*MODELS, DINOV2):
        peer = peers.onnx2coreml(bench.source(model), bench.folder())
        bench.against("mlpackage (onnx2coreml)", model, peer, bench.ours(model, "mlpackage"))


def tflite(bench: Bench) -> None:
    """onnx2tf always writes an fp32 and an fp16 file, so it races two builds."""
    for model in ("resnet50", "squeezenet1_1"):
        builds = [
            bench.ours(model, "tflite", settings=f'precision = "{x}"') for x in ("fp32", "fp16")
        ]
        peer = peers.onnx2tf(bench.source(model), bench.folder())
        bench.against("tflite, fp32 and fp16 (onnx2tf)", model, peer, *builds)


def mnn(bench: Bench) -> None:
    for model in ("resnet50", DINOV2_FOR_MNN, "squeezenet1_1"):
        peer = peers.mnn_converter(bench.source(model), bench.folder())
        bench.against("mnn (MNN's converter)", model, peer, bench.ours(model, "mnn"))


def aimodel(bench: Bench) -> None:
    for model in ("resnet50", DINOV2):
        peer = peers.coreai_onnx(bench.source(model), bench.folder())
        bench.against("aimodel (coreai-onnx)", model, peer, bench.ours(model, "aimodel"))


def language_model(bench: Bench) -> None:
    """No peer converts it, so it races the floor."""
    sizes = 'sizes = { seq = "1..64", past = "1..1023", total = "past + seq" }'
    ours = bench.ours(SMOLLM2, "mlpackage", settings=sizes)
    times, floor_times = bench.race([ours], [floor(bench.folder(), bench.source(SMOLLM2))])
    print(
        f"smollm2 to mlpackage takes {statistics.median(times):.2f} s, which is "
        f"{ratio(times, floor_times):.1f} times the floor, "
        f"in {peak_megabytes(ours, 'RssAnon'):.0f} MB of private memory",
        flush=True,
    )


def sharing(bench: Bench) -> None:
    for model in MODELS:
        apart = [bench.ours(model, target) for target in GENERAL_TARGETS]
        share = ratio(*bench.race([bench.ours(model, *GENERAL_TARGETS)], apart))
        print(
            f"{model} to every target takes {share:.2f} of the time of a build for each", flush=True
        )
    sources = sorted(bench.zoo.glob("*.onnx"))
    one, two = (cold_build(bench.folder(), sources, "--jobs", jobs) for jobs in "12")
    gain = ratio(*bench.race([one], [two]))
    print(f"{len(sources)} models build {gain:.2f} times as fast with two jobs as with one")


def main() -> None:
    every = (mlpackage, tflite, mnn, aimodel, language_model, sharing)
    sections = {section.__name__: section for section in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("transformers", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=sections, action="append")
    arguments = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    row(
        "Cold build",
        "Ours",
        "Peer",
        "Times as fast",
        "Over the floor",
        "Our memory",
        "Peer's memory",
    )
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
