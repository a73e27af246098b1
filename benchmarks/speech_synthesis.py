"""How fast Piper's .tflite runs against onnxruntime, and how fast it builds against the floor.

    python -m benchmarks.speech_synthesis PIPER.onnx

The two runtimes take turns on one thread, in CPU time, and the length changes at every call.
Exits with 1 if LiteRT takes over 1.1 times as long, or the build over 10 times the floor.
"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from benchmarks.convert import ratio
from benchmarks.processes import cold_build, floor, seconds
from benchmarks.runtime_mnn import cpu_seconds
from tests.support.environments import WORK
from tests.support.onnx_nets import onnxruntime_session
from tests.support.voices import PIPER_SIZES, piper_feeds

SLOWEST_RUN, SLOWEST_BUILD = 1.1, 10
PHONEMES, ROUNDS, TURNS = (10, 30, 80), 5, 16


def build_ratio(source, folder):
    sizes = "\n".join(f"sizes.{name} = {size!r}" for name, size in PIPER_SIZES.items())
    build = cold_build(folder, [source], settings=f'targets = ["tflite"]\n{sizes}')
    rounds = [(seconds(build), seconds(floor(folder, source))) for _ in range(ROUNDS + 1)]
    ours, floors = zip(*rounds[1:], strict=True)
    found = ratio(ours, floors)
    print(f"It builds in {statistics.median(ours):.2f} s, which is {found:.1f} times the floor")
    return found


def run_ratio(litert, onnxruntime, phonemes):
    pairs = []
    for turn in range(TURNS + 1):
        feeds = piper_feeds(phonemes + turn % 2)
        pairs.append(
            [cpu_seconds(x) for x in (partial(litert, **feeds), partial(onnxruntime, feeds))]
        )
    ours, theirs = zip(*pairs[1:], strict=True)
    found, time = ratio(ours, theirs), 1000 * statistics.median(theirs)
    print(f"{phonemes} phonemes take {time:.0f} ms in onnxruntime, and {found:.2f} of it in LiteRT")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("piper", type=Path)
    source = parser.parse_args().piper.absolute()
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        build = build_ratio(source, Path(folder))
        built = Path(folder, "build", f"{source.stem}.tflite")
        litert = Interpreter(str(built), num_threads=1).get_signature_runner()
        onnxruntime = onnxruntime_session(source, optimises=True)
        runs = [run_ratio(litert, onnxruntime, phonemes) for phonemes in PHONEMES]
    return int(build > SLOWEST_BUILD or max(runs) > SLOWEST_RUN)


if __name__ == "__main__":
    sys.exit(main())
