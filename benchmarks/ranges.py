"""How the width of a flexible range affects a cold build, against a fixed size in the same run.

usage: python -m benchmarks.ranges
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.processes import cold_build, seconds
from tests.support.environments import WORK

ROUNDS = 9
SIZES = ("256", "32..64", "32..8192", "32..1000000")
TARGETS = ("mlpackage", "tflite", "mnn", "onnx")


def write_resizes(path: Path) -> None:
    """A pool that rounds up, then a bilinear resize by a factor and another back to the input."""
    scales = numpy_helper.from_array(np.array([1, 1, 2, 2], np.float32), "scales")
    nodes = [
        helper.make_node("MaxPool", ["x"], ["a"], kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        helper.make_node("Resize", ["a", "", "scales"], ["b"], mode="linear"),
        helper.make_node("Shape", ["x"], ["sizes"]),
        helper.make_node("Resize", ["b", "", "", "sizes"], ["y"], mode="linear"),
    ]
    ports = [[helper.make_tensor_value_info(name, 1, (1, 3, "H", "W"))] for name in "xy"]
    graph = helper.make_graph(nodes, "resizes", *ports, [scales])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), path)


def main() -> None:
    WORK.mkdir(exist_ok=True)
    for target in TARGETS:
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            model, builds = Path(folder, "resizes.onnx"), []
            write_resizes(model)
            for index, size in enumerate(SIZES):
                value = f'"{size}"' if ".." in size else size
                settings = f'targets = ["{target}"]\nsizes = {{ H = {value}, W = {value} }}'
                builds.append(cold_build(Path(folder, str(index)), [model], settings=settings))
            times = np.array([[seconds(build) for build in builds] for _ in range(ROUNDS)])
        ratios = np.median(times[:, 1:] / times[:, :1], axis=0)
        shown = (f"{size}: {ratio:.2f}" for size, ratio in zip(SIZES[1:], ratios, strict=True))
        print(
            f"{target}: fixed {statistics.median(times[:, 0]):.2f} s; as ratios, {', '.join(shown)}"
        )


if __name__ == "__main__":
    main()
