"""How the cost of a cold build grows with a model's layers, its outputs and its bytes."""

from __future__ import annotations

import statistics
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchmarks.processes import cold_build, new_folders, seconds
from poolbuild.engine.inputs.digests import SETTLING_NS
from poolbuild.targets import GENERAL_TARGETS
from tests.support.manual import heading, row

ROUNDS = 3


def write_chain(path: Path, blocks: int, channels: int, *, shows_all: bool = False) -> None:
    """Blocks of a 1x1 convolution, a ReLU, a pool and a residual sum, with external weights."""
    weights = np.random.default_rng(0).standard_normal(channels**2, np.float32).tobytes()
    nodes, tensors, x = [], [], "x"
    with open(f"{path}.data", "wb") as data:
        for block in range(blocks):
            tensor = TensorProto(
                name=f"w{block}", dims=(channels, channels, 1, 1), data_type=1, data_location=1
            )
            place = {
                "location": f"{path.name}.data",
                "offset": data.tell(),
                "length": data.write(weights),
            }
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            tensors.append(tensor)
            nodes += [
                helper.make_node("Conv", [x, tensor.name], [f"conv{block}"]),
                helper.make_node("Relu", [f"conv{block}"], [f"relu{block}"]),
                helper.make_node(
                    "MaxPool", [f"relu{block}"], [f"pool{block}"], kernel_shape=[3, 3], pads=[1] * 4
                ),
                helper.make_node("Add", [f"pool{block}", x], [x := f"sum{block}"]),
            ]
    outputs = [node.output[0] for node in nodes] if shows_all else [x]
    ports = [
        [helper.make_tensor_value_info(name, 1, (1, channels, 8, 8)) for name in names]
        for names in (["x"], outputs)
    ]
    graph = helper.make_graph(nodes, "chain", *ports, tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), path)
    # A file this young is hashed twice, in case it is still being written.
    time.sleep(SETTLING_NS / 1e9)


def measure(blocks: int, channels: int, *, shows_all: bool = False) -> list[float]:
    """The seconds for each target. A long build is run once."""
    times = []
    with new_folders() as new:
        write_chain(chain := new() / "chain.onnx", blocks, channels, shows_all=shows_all)
        for target in GENERAL_TARGETS:
            build = cold_build(new(), [chain], "--target", target)
            own = [seconds(build)]
            own += [seconds(build) for _ in range(ROUNDS - 1) if own[0] < 1]
            times.append(statistics.median(own))
            build.reset()
    return times


def main() -> None:
    start_up = measure(1, 8)

    def show(label: str, count: float, times: list[float]) -> None:
        costs = ((t - base) / count * 1e3 for t, base in zip(times, start_up, strict=True))
        print(row(label, *(f"{cost:.2f}" for cost in costs)), flush=True)

    print(heading("A chain, in ms", *(f"`{target}`" for target in GENERAL_TARGETS)))
    for layers in (1_000, 10_000):
        show(f"For each of {layers:,} layers", layers, measure(layers // 4, 8))
    for outputs in (2_000, 20_000):
        show(f"For each of {outputs:,} outputs", outputs, measure(outputs // 4, 8, shows_all=True))
    for blocks in (18, 60):
        megabytes = blocks * 2048**2 * 4 / 1e6
        show(f"For each of {megabytes:,.0f} MB", megabytes, measure(blocks, 2048))


if __name__ == "__main__":
    main()
