"""How the cost of a cold build grows with a model's layers and with its bytes.

usage: python -m benchmarks.scaling    (needs about 8 GB of free disk)
"""

from __future__ import annotations

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchmarks.processes import cold_build, floor, peak_megabytes, remove, seconds
from poolbuild.engine.inputs.digests import SETTLING_NS
from poolbuild.targets import GENERAL_TARGETS
from tests.support.environments import WORK

ROUNDS = 3


def write_chain(path: Path, blocks: int, channels: int) -> None:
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
    ports = [[helper.make_tensor_value_info(name, 1, (1, channels, 8, 8))] for name in ("x", x)]
    graph = helper.make_graph(nodes, "chain", *ports, tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), path)
    # A file this young is hashed twice, in case it is still being written.
    time.sleep(SETTLING_NS / 1e9)


def measure(
    scratch: Path, blocks: int, channels: int, targets: list[str]
) -> tuple[list[float], float]:
    """The seconds for each target and then for the floor, and the first target's private memory."""
    scratch.mkdir()
    write_chain(scratch / "chain.onnx", blocks, channels)
    builds = [cold_build(scratch / t, [scratch / "chain.onnx"], "--target", t) for t in targets]
    times = []
    for command in (*builds, floor(scratch, scratch / "chain.onnx.data")):
        times.append(statistics.median(seconds(command) for _ in range(ROUNDS)))
        command.reset()
    memory = peak_megabytes(builds[0], "RssAnon")
    remove(scratch)
    return times, memory


def main() -> None:
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        scratch, targets = Path(folder) / "model", list(GENERAL_TARGETS)
        start_up, _ = measure(scratch, 1, 8, targets)
        print("Beyond start-up, for", ", ".join(targets), "and the floor")
        for layers in (1_000, 3_000, 10_000):
            times, _ = measure(scratch, layers // 4, 8, targets)
            costs = (
                f"{(t - base) / layers * 1e6:.0f}"
                for t, base in zip(times[:-1], start_up, strict=False)
            )
            print(f"{layers:,} layers: {', '.join(costs)} microseconds per layer", flush=True)
        for blocks in (6, 18, 60, 180):
            size = blocks * 2048**2 * 4
            # The other formats end at 2 GiB.
            times, memory = measure(scratch, blocks, 2048, targets if size < 2**31 else targets[:1])
            bases = [*start_up[: len(times) - 1], start_up[-1]]
            costs = (f"{(t - base) / size * 1e9:.1f}" for t, base in zip(times, bases, strict=True))
            print(
                f"{size / 1e6:,.0f} MB: {', '.join(costs)} ms per MB; {memory:.0f} MB private",
                flush=True,
            )


if __name__ == "__main__":
    main()
