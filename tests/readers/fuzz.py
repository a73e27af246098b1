"""Feed each parser mutated models. Any outcome but a model or a clear error is a finding.

python -m tests.readers.fuzz prototxt --seconds 600
"""

from __future__ import annotations

import argparse
import json
import random
import resource
import shutil
import signal
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from poolbuild.compiler.manifest.description import describe
from poolbuild.errors import ModelError
from poolbuild.jobs import ReadOptions, Source, SourceFile
from poolbuild.readers.dispatch import read_model
from poolbuild.readers.survey import identify
from poolbuild.sources import SOURCES
from tests.readers.mutations import mutate_bytes, mutate_flatbuffer, mutate_message, mutate_text
from tests.support import caffe_nets, mmdnn_cases, mmdnn_nets, op_catalogue
from tests.support.corpus import CORPUS
from tests.tflite import forms, whole_nets

ROOT = Path(__file__).resolve().parents[2]
_LARGEST_SEED = 100_000


class Parser(NamedTuple):
    format: str
    role: str
    extension: str
    mutate: Callable[[bytes, bytes, random.Random], bytes]


PARSERS = {
    "prototxt": Parser("caffe", "graph", ".prototxt", mutate_text),
    "caffemodel": Parser("caffe", "weights", ".caffemodel", mutate_message),
    "mmdnn-pb": Parser("mmdnn", "graph", ".pb", mutate_message),
    "mmdnn-json": Parser("mmdnn", "graph", ".json", mutate_text),
    "mmdnn-npy": Parser("mmdnn", "weights", ".npy", mutate_bytes),
    "onnx": Parser("onnx", "graph", ".onnx", mutate_message),
    "tflite": Parser("tflite", "graph", ".tflite", mutate_flatbuffer),
}
_WEIGHTS = {"caffe": ".caffemodel", "mmdnn": ".npy"}


class Overdue(BaseException):
    """One case used up its processor time."""


def _generated(source_format: str, folder: Path) -> Iterator[Source]:
    data = ROOT / "tests" / "data"
    if source_format == "caffe":
        texts = [path.read_text() for path in sorted(data.glob("caffe_nets/*.prototxt"))] * 10
        lines = (data / "caffe_layers.jsonl").read_text().splitlines()
        for index, text in enumerate(texts + [json.loads(line)["prototxt"] for line in lines]):
            yield caffe_nets.write_net(folder, text, f"seed{index}")
    elif source_format == "onnx":
        for name in op_catalogue.CATALOGUE:
            (folder / name).mkdir()
            op_catalogue.write(name, folder / name)
        yield from _found("onnx", folder)
    elif source_format == "tflite":
        nets = [*map(forms.net_of, forms.every_form()), *(make() for make in whole_nets.EVERY * 8)]
        for index, net in enumerate(nets):
            net.save(folder / f"seed{index}.tflite")
        yield from _found("tflite", folder)
    else:
        for index, case in enumerate(mmdnn_cases.CASES.values()):
            for extension in SOURCES["mmdnn"].graph_extensions:
                yield mmdnn_nets.write_graph(folder / f"seed{index}{extension}", case.nodes)


def _found(source_format: str, folder: Path) -> Iterator[Source]:
    for path in sorted(folder.rglob("*")):
        if path.suffix in SOURCES[source_format].graph_extensions and path.name != "shapes.json":
            paths = {"graph": path, "weights": path.with_suffix(_WEIGHTS.get(source_format, ".-"))}
            files = {role: SourceFile(p, p.name) for role, p in paths.items() if p.is_file()}
            yield Source(source_format, files)


def seeds(parser: Parser, folder: Path) -> list[Source]:
    sources = [*_generated(parser.format, folder), *_found(parser.format, ROOT / "models")]
    return [
        source
        for source in (*sources, *_found(parser.format, CORPUS / parser.format))
        if (file := source.files.get(parser.role))
        and file.path.suffix == parser.extension
        and file.path.stat().st_size <= _LARGEST_SEED
    ]


def mutants(parser: Parser, folder: Path, seed: int) -> Iterator[Source]:
    """An endless, repeatable series. Each replaces the file of the one before."""
    sources = seeds(parser, folder)
    contents = [source.files[parser.role].path.read_bytes() for source in sources]
    path = folder / f"mutant{parser.extension}"
    for case in count():
        chance = random.Random(f"{seed}/{case}")
        pick = chance.randrange(len(sources))
        data = contents[pick]
        for _ in range(chance.choice((1, 1, 1, 2, 3, 6))):
            data = parser.mutate(data, chance.choice(contents), chance)
        # Views of the last file may still be mapped.
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        files = {**sources[pick].files, parser.role: SourceFile(path, path.name)}
        yield sources[pick]._replace(files=files)


def outcome(source: Source) -> str:
    """Raises whatever the reader shouldn't have."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        if SOURCES[source.format].identifier:
            identify(source.files["graph"].path)
        try:
            describe(model := read_model(source, ReadOptions(variable_tensors="kept")))
            model.graph()
        except ModelError as error:
            if not error.remedy or not error.file:
                raise AssertionError(f"no file or no remedy: {error}") from error
            return "refused"
    return "read"


def _interrupt(*_: object) -> None:
    raise Overdue


def _timed_outcome(source: Source, seconds: float) -> str:
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return outcome(source)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _run(name: str, arguments: argparse.Namespace, folder: Path) -> Counter[str]:
    tally: Counter[str] = Counter()
    places = set()
    deadline = time.monotonic() + arguments.seconds
    for case, source in enumerate(mutants(PARSERS[name], folder, arguments.seed)):
        if time.monotonic() > deadline:
            break
        try:
            tally[_timed_outcome(source, arguments.case_seconds)] += 1
        except (Exception, Overdue) as error:
            tally["findings"] += 1
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
            place = type(error), tuple((frame.filename, frame.lineno) for frame in frames[-3:])
            if place not in places:
                places.add(place)
                kept = arguments.keep / f"{name}-{arguments.seed}-{case}"
                kept.mkdir(parents=True, exist_ok=True)
                for file in source.files.values():
                    shutil.copyfile(file.path, kept / f"model{file.path.suffix}")
                print(f"{kept}:", *traceback.format_exception(error, limit=-4), flush=True)
    return tally


def main() -> int:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("parsers", nargs="+", choices=PARSERS)
    command.add_argument("--seconds", type=float, default=600, help="for each parser")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--memory-mb", type=int, default=4096, help="cap on the address space")
    command.add_argument("--case-seconds", type=float, default=10, help="of processor time")
    command.add_argument("--keep", type=Path, default=ROOT / "build" / "fuzz", help="for findings")
    arguments = command.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (arguments.memory_mb << 20,) * 2)
    signal.signal(signal.SIGPROF, _interrupt)
    findings = 0
    for name in arguments.parsers:
        with tempfile.TemporaryDirectory() as folder:
            tally = _run(name, arguments, Path(folder))
        findings += tally["findings"]
        print(
            f"{name}: {tally.total():,} cases, {tally['read']:,} read, "
            f"{tally['refused']:,} refused, {tally['findings']:,} findings",
            flush=True,
        )
    return 1 if findings else 0


if __name__ == "__main__":
    raise SystemExit(main())
