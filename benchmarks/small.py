"""Cold builds of small models, beside starting Python and importing numpy.

With the path of an earlier checkout, they also race that one's builds.
"""

import sys
from pathlib import Path

from benchmarks.processes import Command, cold_build, in_checkout, new_folders, race, ratio, shown
from tests.support.manual import heading, row
from tests.support.workspace import REPOSITORY

BUILDS = (
    ("onnx/classifier.onnx", "mlpackage"),
    ("onnx/classifier.onnx", "tflite"),
    ("onnx/classifier.onnx", "mnn"),
    ("onnx/encoder.onnx", "mlpackage"),
    ("onnx/encoder.onnx", "tflite"),
    ("onnx/keywords.onnx", "onnx"),
)
ROUNDS = 15


def main(earlier):
    others = ["Over importing numpy", *(f"Over {checkout.name}" for checkout in earlier)]
    print(heading("Small example", "Time", *others))
    for model, target in BUILDS:
        with new_folders() as new:
            build = cold_build(new(), [REPOSITORY / "models" / model], "--target", target)
            start = Command([sys.executable, "-c", "import numpy"], new(), lambda: None, REPOSITORY)
            ours, *theirs = ([in_checkout(x, build)] for x in (REPOSITORY, *earlier))
            times, *rivals = race(ours, [start], *theirs, rounds=ROUNDS)
        ratios = (f"{ratio(times, rival):.2f}" for rival in rivals)
        print(row(f"{Path(model).stem} to `{target}`", shown(times), *ratios), flush=True)


if __name__ == "__main__":
    main([Path(path).resolve() for path in sys.argv[1:]])
