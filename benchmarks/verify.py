"""Times `poolbuild verify` against an earlier checkout's, for `mlpackage` and `tflite`.

Run from the repository's root:
    python -m benchmarks.verify EARLIER_CHECKOUT CORPUS TRANSFORMERS [NAME...]

Each checkout verifies its own artifacts, with an empty cache. Nets without weights get seeded ones.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import Command, remove, seconds
from tests.support.caffe_nets import write_seeded_caffemodel

_HERE = Path(__file__).parents[1]


def models(corpus: Path, transformers: Path) -> dict[str, tuple[Path, str]]:
    """Each one's source and settings."""

    def published(folder: str) -> Path:
        return next(x for x in (corpus / folder).iterdir() if x.suffix in (".onnx", ".prototxt"))

    return {
        "kws": (published("apps/kws-float"), ""),
        "magika": (published("apps/magika"), ""),
        "ppocr-rec": (published("apps/ppocr-rec-en"), 'input-shapes.x = [1, 3, 48, "32..640"]'),
        "ppocr-det": (
            published("apps/ppocr-v3-det"),
            'input-shapes.x = [1, 3, "32..960:32", "32..960:32"]',
        ),
        "minilm": (
            transformers / "minilm.onnx",
            'sizes = { batch_size = 1, sequence_length = "2..256" }',
        ),
        "distilbert": (transformers / "distilbert.onnx", 'sizes.seq = "2..128"'),
        "whisper": (transformers / "whisper_encoder.onnx", ""),
        "fcn8s": (published("caffe/fcn8s"), ""),
        "pspnet": (published("caffe/pspnet-50"), ""),
    }


def verifying_time(checkout: Path, project: Path) -> float:
    cache, built = project / "cache", project / "build"
    environment = ("PYTHONPATH", str(checkout)), ("POOLBUILD_CACHE_DIR", str(cache))

    def command(name: str, *gone: Path) -> Command:
        arguments: list[str | Path] = [sys.executable, "-P", "-m", "poolbuild", name]
        return Command(arguments, project, lambda: remove(*gone), built, environment)

    seconds(command("build", cache, built))
    # A false alarm ends a run early, so its time would flatter it.
    try:
        return seconds(command("verify", cache))
    except SystemExit:
        return float("nan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("earlier", "corpus", "transformers"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*")
    given = parser.parse_args()
    print(f"{'':12}{'earlier':>10}{'this':>10}{'speed-up':>10}")
    for name, (source, settings) in models(given.corpus, given.transformers).items():
        if given.names and name not in given.names:
            continue
        with tempfile.TemporaryDirectory() as folder:
            project = Path(folder)
            (project / "models").mkdir()
            copy = Path(shutil.copyfile(source, project / "models" / f"net{source.suffix}"))
            if source.suffix == ".prototxt":
                write_seeded_caffemodel(copy, copy.with_suffix(".caffemodel"))
            targets = 'targets = ["mlpackage", "tflite"]'
            (project / "poolbuild.toml").write_text(f"{targets}\n[models.net]\n{settings}\n")
            before, after = (verifying_time(each, project) for each in (given.earlier, _HERE))
        print(f"{name:12}{before:10.2f}{after:10.2f}{before / after:10.1f}", flush=True)


if __name__ == "__main__":
    main()
