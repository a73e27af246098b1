"""How fast Piper's .tflite runs against onnxruntime, and how fast it builds against the floor.

The two runtimes take turns on one thread, in processor time, and the length changes at every call.
"""

from functools import partial

from ai_edge_litert.interpreter import Interpreter

from benchmarks.processes import cold_build, floor, new_folders, race, ratio, shown
from benchmarks.published import from_hub
from benchmarks.runners import cpu_seconds
from tests.support.manual import heading, row
from tests.support.onnx_nets import onnxruntime_session
from tests.support.voices import PIPER_SIZES, piper_feeds

PHONEMES, TURNS = (10, 30, 80), 12


def run_times(runs, phonemes):
    turns = (piper_feeds(phonemes + turn % 2) for turn in range(TURNS + 1))
    pairs = [[cpu_seconds(partial(run, feeds)) for run in runs] for feeds in turns]
    return zip(*pairs[1:], strict=True)


def main():
    source = from_hub("piper_ljspeech")
    print(heading("Piper's `.tflite`", "Time", "Against", "Ratio"))
    with new_folders() as new:
        sizes = "\n".join(f"sizes.{name} = {size!r}" for name, size in PIPER_SIZES.items())
        build = cold_build(new(), [source], "--target", "tflite", settings=sizes)
        times, floors = race([build], [floor(new(), source)])
        print(row("A cold build", shown(times), "The floor", f"{ratio(times, floors):.1f}"))
        built = build.product / f"{source.stem}.tflite"
        litert = Interpreter(str(built), num_threads=1).get_signature_runner()
        runs = lambda feeds: litert(**feeds), onnxruntime_session(source, optimises=True)
        for phonemes in PHONEMES:
            ours, theirs = run_times(runs, phonemes)
            against = "The source in onnxruntime", f"{ratio(ours, theirs):.2f}"
            print(row(f"{phonemes} phonemes", shown(ours), *against))


if __name__ == "__main__":
    main()
