"""How the width of a flexible range affects a cold build, against a fixed size in the same run."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.processes import cold_build, new_folders, race, ratio, shown
from tests.support.manual import heading, row

SIZES = (256, "32..8192", "32..1000000")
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
    print(heading("A flexible image", "At one size", *(f"`{x}`, as a ratio" for x in SIZES[1:])))
    for target in TARGETS:
        with new_folders() as new:
            write_resizes(model := new() / "resizes.onnx")
            settings = (f"sizes = {{ H = {size!r}, W = {size!r} }}" for size in SIZES)
            builds = (
                [cold_build(new(), [model], "--target", target, settings=x)] for x in settings
            )
            fixed, *flexible = race(*builds)
        print(row(f"`{target}`", shown(fixed), *(f"{ratio(x, fixed):.2f}" for x in flexible)))


if __name__ == "__main__":
    main()
