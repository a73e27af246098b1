"""Times a decoder that has flexible sizes and no `decoder` setting, whose cache grows each token.

Each figure is a token's median processor time on one thread, with the app's copies of the cache.
"""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.published import from_hub
from benchmarks.runners import load_on_one_thread
from poolbuild import convert_model
from poolbuild.verify.runtimes import mnn

SIZES = {"batch": 1, "seq": "1..64", "past": "0..1023", "total": "past + seq"}
CACHES, HEADS, WIDTH = 60, 3, 64
LENGTHS, TOKENS = (64, 1000), 9
FILES = {"tflite": ("int8-dynamic", "int4", "int8"), "mnn": ("int8-dynamic", "int4")}


def feeds_at(past):
    cache = np.zeros((1, HEADS, past, WIDTH), np.float32)
    return {
        "input_ids": np.array([[5]]),
        "attention_mask": np.ones((1, past + 1), int),
        "position_ids": np.array([[past]]),
        **{f"past_{index}": cache for index in range(CACHES)},
    }


def runner(path):
    if path.suffix == ".tflite":
        signature = Interpreter(str(path), num_threads=1).get_signature_runner()
        return lambda feeds: signature(**feeds)
    module = load_on_one_thread(path, feeds_at(0), memory=2)
    return partial(mnn.forward, module, shown=module.get_info()["outputNames"])


def milliseconds(run, first):
    times = []
    for feeds in map(feeds_at, range(first, first + TOKENS)):
        began = time.process_time()
        run(feeds)
        times.append(1000 * (time.process_time() - began))
    return statistics.median(times)


def main():
    source = from_hub("smollm2")
    print("| File | 64 in the cache | 1,000 |\n|---|---|---|")
    for target, precisions in FILES.items():
        for precision in precisions:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"decoder.{target}")
                convert_model(source, path, settings={"precision": precision, "sizes": SIZES})
                run = runner(path)
                figures = " | ".join(f"{milliseconds(run, n):.0f} ms" for n in LENGTHS)
            print(f"| `{target}` in `{precision}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
